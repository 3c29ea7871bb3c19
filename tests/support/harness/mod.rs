//! Runs the real binary in a scratch folder, on SQLite or on the Oracle that `DROPLOAD_TEST_URL` names.
//!
//! On Oracle, all tests share one schema and one ledger. To keep them apart, tests start table names with `T0_` and
//! feed names with `feed0`. Each [`Site`] replaces the 0 with a number of its own in what it sends to dropload, and
//! changes it back in what it returns.

#![allow(dead_code, reason = "each suite uses a part")]

mod agent;
mod example;
pub mod http;
pub mod mail;
pub mod oauth;
pub mod proxy;
pub mod receiver;
pub mod services;
pub mod sqlldr;
pub mod verdicts;
pub mod workbook;

use std::fs;
use std::io::{Cursor, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

#[allow(unused_imports, reason = "each suite uses a part")]
pub use agent::Agent;
use dropload::config::Config;
use dropload::db::{Connector, Session};
use dropload::model::Name;
use serde_json::Value;
use zip::write::{SimpleFileOptions, ZipWriter};

/// How long a test waits before it fails. A test that passes never waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub const ITEMS_TABLE: &str = "CREATE TABLE T0_ITEMS (ID NUMBER(9) NOT NULL PRIMARY KEY, NAME VARCHAR2(10), SOURCE VARCHAR2(100), DELIVERY VARCHAR2(26))";
pub const ITEMS_CONTROL: &str =
    "LOAD DATA APPEND INTO TABLE T0_ITEMS FIELDS TERMINATED BY ',' TRAILING NULLCOLS (ID, NAME)";
pub const ITEMS_RULE: &str = "control = 'items.ctl'\nset = { SOURCE = '{file}', DELIVERY = '{delivery}' }";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Oracle,
}

/// One installation of dropload for a test: a scratch folder with a configuration, an inbox and a database.
pub struct Site {
    folder: tempfile::TempDir,
    number: u64,
    /// The lines of the `[database]` table.
    pub database: String,
    /// Environment variables for every command that the site runs.
    pub env: Vec<(String, String)>,
    /// A limit on the heap and stacks of each command, in bytes.
    pub memory_cap: Option<u64>,
    /// The user and group id that the commands run as. `None` means the user who runs the tests.
    pub user: Option<u32>,
    /// On Oracle, the test's own SQL reuses one session, because a login costs far more than a query.
    idle_session: Mutex<Option<Session>>,
}

/// The result of a command that has finished.
#[derive(Debug)]
pub struct Run {
    /// The exit code, or `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard output or standard error contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in:\n{}\n{}", self.stdout, self.stderr))
    }
}

/// A delivery's folder in the archive or error folder.
#[derive(Debug)]
pub struct Filed {
    pub path: PathBuf,
    pub report: Value,
}

impl Filed {
    /// Returns a text field of `report.json`, or "" if there is none.
    pub fn field(&self, name: &str) -> &str {
        self.report[name].as_str().unwrap_or_default()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path.join(name)).unwrap_or_else(|error| panic!("{name}: {error}")))
            .into_owned()
    }

    pub fn names(&self) -> Vec<String> {
        names_in(&self.path)
    }
}

/// Drops the site's tables, because many tables make the stand-in's data dictionary slow. A test that fails keeps its
/// tables, so that you can inspect them.
impl Drop for Site {
    fn drop(&mut self) {
        let tables = self.own("SELECT TABLE_NAME FROM USER_TABLES WHERE TABLE_NAME LIKE 'T0_%'");
        if let Ok(Some(session)) = self.idle_session.get_mut()
            && !std::thread::panicking()
        {
            let mut tables = session.query(&tables, &[]).unwrap().concat();
            // It takes two passes, because a parent table can be dropped only after its child. A table that a killed
            // agent still has locked is left behind.
            for _pass in 0..2 {
                tables
                    .retain(|table| session.execute(&format!("DROP TABLE {} PURGE", Name::exact(table)), &[]).is_err());
            }
        }
    }
}

impl Site {
    /// Creates a site on the suite's database, with an empty inbox named `drop`.
    pub fn new() -> Self {
        Self::on(crate::BACKEND)
    }

    pub fn on(backend: Backend) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("drop")).unwrap();
        let (number, database) = match backend {
            Backend::Sqlite => {
                fs::write(folder.path().join("loads.db"), "").unwrap();
                (0, "url = 'sqlite:loads.db'".to_owned())
            }
            Backend::Oracle => {
                let driver = std::env::var("DROPLOAD_TEST_DRIVER").unwrap_or("thin".into());
                (fastrand::u64(1_000_000_000..10_000_000_000), format!("url = '{}'\ndriver = '{driver}'", oracle_url()))
            }
        };
        let site = Self {
            folder,
            number,
            database,
            env: Vec::new(),
            memory_cap: None,
            user: None,
            idle_session: Mutex::default(),
        };
        site.feed("", "table = 'NONE'");
        fs::copy(site.path("dropload.toml"), site.path(".direct.toml")).unwrap();
        site
    }

    /// Creates a site whose feed loads lines such as `1,Anvil` into `T0_ITEMS`. `feed` holds more feed settings.
    pub fn with_items(feed: &str) -> Self {
        let site = Self::new();
        site.sql(ITEMS_TABLE);
        site.write_text("items.ctl", ITEMS_CONTROL);
        site.feed(feed, ITEMS_RULE);
        site
    }

    /// Replaces `T0_` and `feed0` in the text with this site's unique names.
    pub fn own(&self, text: &str) -> String {
        text.replace("T0_", &format!("T{}_", self.number)).replace("feed0", &format!("feed{}", self.number))
    }

    /// Reverses [`own`](Self::own), so that assertions can use `T0_` and `feed0`.
    pub fn disown(&self, text: &str) -> String {
        text.replace(&format!("T{}_", self.number), "T0_").replace(&format!("feed{}", self.number), "feed0")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Writes a file with this site's unique table and feed names in it.
    pub fn write_text(&self, name: &str, text: &str) {
        self.write(name, self.own(text));
    }

    pub fn read(&self, name: &str) -> String {
        self.disown(&String::from_utf8_lossy(
            &fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}")),
        ))
    }

    /// Writes `dropload.toml` with this text, the `[database]` table and an HTTP listener on a free port.
    pub fn configure(&self, text: &str) {
        self.write_text(
            "dropload.toml",
            &format!("{text}\n[database]\n{}\n[http]\nlisten = '127.0.0.1:0'\n", self.database),
        );
    }

    /// Configures one feed, `feed0`, with the settings in `feed` and one load entry, `rule`. Unless `feed` says
    /// otherwise, it has no quiet period and polls every 50 ms.
    pub fn feed(&self, feed: &str, rule: &str) {
        let defaults = [("quiet_period", "'0s'"), ("poll_interval", "'50ms'")];
        let defaults: Vec<String> = defaults
            .iter()
            .filter(|(key, _)| !feed.contains(key))
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect();
        self.configure(&format!(
            "[feeds.feed0]\ninbox = 'drop'\n{}{feed}\n[[feeds.feed0.load]]\n{rule}\n",
            defaults.concat()
        ));
    }

    /// Renames a complete file into the inbox, so that the agent never sees a part of it.
    pub fn drop_file(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.write("drop/.upload", bytes);
        fs::rename(self.path("drop/.upload"), self.path("drop").join(name)).unwrap();
    }

    /// Drops a file and returns a hard link to it. Writing to the link imitates a stalled writer on another host: the
    /// bytes reach the file wherever it has been moved, and dropload cannot see that the writer is there.
    pub fn drop_with_stalled_writer(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let link = self.path(&format!("writing-{name}"));
        fs::write(&link, bytes).unwrap();
        fs::hard_link(&link, self.path("drop").join(name)).unwrap();
        link
    }

    pub fn drop_zip(&self, name: &str, members: &[(&str, &str)]) {
        self.drop_file(name, zip(members));
    }

    /// Opens a direct connection to the database, even if the test has changed [`database`](Self::database), for
    /// example to go through a proxy.
    pub fn session(&self) -> Session {
        Connector::new(&Config::load(&self.path(".direct.toml")).unwrap().database, None).unwrap().connect().unwrap()
    }

    fn in_session<T>(&self, work: impl FnOnce(&mut Session) -> T) -> T {
        let idle = self.idle_session.lock().unwrap().take();
        let mut session = idle.unwrap_or_else(|| self.session());
        let result = work(&mut session);
        session.commit().unwrap();
        *self.idle_session.lock().unwrap() = (self.number > 0).then_some(session);
        result
    }

    /// Runs the statements and commits. They are separated by `;` and a newline.
    pub fn sql(&self, statements: &str) {
        self.in_session(|session| {
            for statement in self.own(statements).split(";\n").filter(|statement| !statement.trim().is_empty()) {
                session.execute(statement.trim(), &[]).unwrap_or_else(|fault| panic!("{statement}: {fault}"));
            }
        });
    }

    /// Runs a query and returns each row as its values joined by `|`. NULL is an empty string.
    pub fn rows(&self, query: &str) -> Vec<String> {
        let rows = self.in_session(|session| session.query(&self.own(query), &[]));
        rows.unwrap_or_else(|fault| panic!("{query}: {fault}")).iter().map(|row| self.disown(&row.join("|"))).collect()
    }

    pub fn count(&self, table: &str) -> usize {
        self.rows(&format!("SELECT COUNT(*) FROM {table}"))[0].parse().unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let program = env!("CARGO_BIN_EXE_dropload");
        let mut command = Command::new(if self.memory_cap.is_some() { "sh" } else { program });
        if let Some(bytes) = self.memory_cap {
            command.args(["-c", &format!("ulimit -d {} && exec \"$0\" \"$@\"", bytes >> 10), program]);
        }
        command.args(arguments.iter().map(|argument| self.own(argument))).current_dir(self.folder.path());
        command.env_remove("NLS_LANG").env_remove("RUST_BACKTRACE").envs(self.env.iter().cloned()).stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Runs the command to its end and collects its output.
    pub fn finish(&self, command: &mut Command) -> Run {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| self.disown(&String::from_utf8_lossy(&bytes)));
        Run { code: output.status.code(), stdout, stderr }
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        self.finish(&mut self.command(arguments))
    }

    /// Runs `dropload run --once`.
    pub fn once(&self) -> Run {
        self.run(&["run", "--once"])
    }

    /// Starts `dropload run`, and waits for its listener.
    pub fn start(&self) -> Agent {
        Agent::start(self)
    }

    /// Returns the deliveries that are filed under a folder, in the order in which they were claimed.
    pub fn filed(&self, folder: &str) -> Vec<Filed> {
        let (mut folders, mut filed) = (vec![self.path(folder)], Vec::new());
        while let Some(path) = folders.pop() {
            match fs::read_to_string(path.join("report.json")) {
                Ok(text) => filed.push(Filed { path, report: serde_json::from_str(&self.disown(&text)).unwrap() }),
                Err(_) => folders.extend(names_in(&path).iter().map(|name| path.join(name))),
            }
        }
        filed.sort_by_key(|filed| filed.field("delivery").to_owned());
        filed
    }

    pub fn archived(&self) -> Vec<Filed> {
        self.filed("drop/archive")
    }

    pub fn failed(&self) -> Vec<Filed> {
        self.filed("drop/error")
    }

    /// Asserts that the error folder holds exactly one delivery, deletes it, and returns why it failed.
    #[track_caller]
    pub fn take_failure(&self) -> String {
        let failed = self.failed();
        assert_eq!(failed.len(), 1, "{failed:?}");
        fs::remove_dir_all(&failed[0].path).unwrap();
        failed[0].field("reason").to_owned()
    }

    /// The files still in the inbox.
    pub fn inbox(&self) -> Vec<String> {
        names_in(&self.path("drop")).into_iter().filter(|name| self.path("drop").join(name).is_file()).collect()
    }
}

pub fn oracle_url() -> String {
    std::env::var("DROPLOAD_TEST_URL").expect("this suite needs DROPLOAD_TEST_URL: run it with tests/lab/run")
}

/// The `HOST:PORT` in the test database's URL.
pub fn oracle_server() -> String {
    oracle_url().split(['@', '/']).nth(3).unwrap().to_owned()
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<String> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

pub fn zip(members: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    zip_with(SimpleFileOptions::default(), members)
}

pub fn zip_with(options: zip::write::FileOptions<'_, '_, ()>, members: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(*name, options).unwrap();
        writer.write_all(bytes.as_ref()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

pub fn tar(members: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.as_ref().len() as u64);
        builder.append_data(&mut header, name, bytes.as_ref()).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::File::options().append(true).open(path).unwrap().write_all(bytes.as_ref()).unwrap();
}

/// Returns one line of data for `T0_ITEMS` for each id, such as `7,n7`.
pub fn items(ids: std::ops::Range<usize>) -> String {
    ids.flat_map(|id| [id.to_string(), format!(",n{id}\n")]).collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
