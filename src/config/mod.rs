//! TOML to checked settings.

mod alerts;
mod companion;
mod database;
mod estate;
mod feed;
mod grouping;
mod notify;
mod oauth;
mod pgp;
mod resend;
mod rule;
mod senders;
mod sftp;
mod source;
mod store;
mod values;
mod webhook;
mod window;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

pub use alerts::*;
pub use companion::CompanionName;
pub use database::{Database, Driver, Target};
pub use estate::Estate;
pub use feed::{Feed, Limits, Method, Positions, Transaction};
pub use grouping::Order;
pub use notify::*;
pub use oauth::OAuth;
pub use pgp::Pgp;
pub use resend::{HoldIf, OnDuplicate, OnResend, SameContent};
pub use rule::*;
pub use senders::AuthenticatedBy;
pub use sftp::{Proxy, ProxyType, Sftp, SshLogin};
pub use source::{Afterwards, Folder, Imap, Maildir, Server, Source, Tls};
pub use store::{Cloud, Store};
pub use values::{Expression, Patterns, Secret, SecretFile, duration, optional_duration, size};
pub use webhook::{Webhook, WebhookFormat};
pub use window::Window;

use crate::model::{Fault, Result};

#[derive(Debug)]
pub struct Config {
    pub path: PathBuf,
    pub database: Database,
    pub alerts: Alerts,
    pub http: Http,
    pub log: Log,
    pub shutdown_timeout: Duration,
    pub feeds: Vec<Feed>,
    /// The feeds whose settings or control files have errors. They are paused while the others run.
    pub broken_feeds: Vec<BrokenFeed>,
}

#[derive(Debug, Clone)]
pub struct BrokenFeed {
    pub name: String,
    /// Each names its file and line.
    pub faults: Vec<Fault>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    database: Spanned<Database>,
    alerts: Option<Spanned<Alerts>>,
    #[serde(default)]
    http: Http,
    #[serde(default)]
    log: Log,
    #[serde(default = "values::seconds::<25>", deserialize_with = "duration")]
    shutdown_timeout: Duration,
    feeds: BTreeMap<Spanned<String>, Feed>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Http {
    pub listen: SocketAddr,
}

impl Default for Http {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 9464).into() }
    }
}

#[derive(Debug, Default, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Default, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// The file that settings came from: what paths are relative to, and what errors point into.
pub struct Origin<'a> {
    path: &'a Path,
    folder: PathBuf,
    text: &'a str,
    /// Those of all the feeds.
    inboxes: Vec<PathBuf>,
}

impl Origin<'_> {
    /// Makes a path from the file absolute.
    pub fn resolve(&self, path: &mut PathBuf) {
        *path = self.folder.join(&*path).components().collect();
    }

    pub fn place(&self, span: &Range<usize>) -> String {
        let before = &self.text.as_bytes()[..span.start.min(self.text.len())];
        format!("{}, line {}", self.path.display(), memchr::memchr_iter(b'\n', before).count() + 1)
    }

    /// The line is named but never quoted, since someone may have typed a password on it.
    pub fn error(&self, span: &Range<usize>, message: impl Into<String>) -> Fault {
        Fault::setup(message).about(self.place(span))
    }
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Fault::setup(format!("cannot read {}: {error}", path.display())))
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read(path)?, path)
    }

    /// Reads no other key, since a running agent goes on after a bad edit.
    pub fn listen_address(path: &Path) -> Result<SocketAddr> {
        #[derive(Deserialize)]
        struct Listener {
            #[serde(default)]
            http: Http,
        }
        let listener = toml::from_str::<Listener>(&read(path)?);
        listener.map(|listener| listener.http.listen).or_else(|_| Ok(Self::load(path)?.http.listen))
    }

    pub fn feed(&self, name: &str) -> Result<&Feed> {
        let found = self.feeds.iter().find(|feed| feed.name == name);
        found.ok_or_else(|| Fault::setup(format!("{} has no feed {name}", self.path.display())))
    }

    /// Those of the broken feeds too.
    pub fn feed_names(&self) -> impl Iterator<Item = &str> {
        let broken = self.broken_feeds.iter().map(|feed| feed.name.as_str());
        self.feeds.iter().map(|feed| feed.name.as_str()).chain(broken)
    }

    /// That one, or else all.
    pub fn feeds_named(&self, name: Option<&str>) -> Result<Vec<&Feed>> {
        name.map_or_else(|| Ok(self.feeds.iter().collect()), |name| Ok(vec![self.feed(name)?]))
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        let mut origin = Origin { path, folder, text, inboxes: Vec::new() };
        let document: Document =
            toml::from_str(text).map_err(|error| origin.error(&error.span().unwrap_or(0..0), error.message()))?;
        origin.inboxes = document.feeds.values().map(|feed| origin.folder.join(&feed.inbox)).collect();

        let span = document.database.span();
        let mut database = document.database.into_inner();
        database.finish(&origin).map_err(|message| origin.error(&span, message))?;

        let mut alerts = Alerts::default();
        if let Some(given) = document.alerts {
            let span = given.span();
            alerts = given.into_inner();
            alerts.finish(&origin).map_err(|fault| origin.error(&span, fault.message))?;
        }

        let mut feeds: Vec<Feed> = Vec::new();
        for (name, mut feed) in document.feeds {
            feed.finish(&name, &origin)?;
            feed.alert_channels = alerts.channels();
            for mut entry in std::mem::take(&mut feed.notify) {
                entry.get_mut().finish(&feed, &alerts, &origin).map_err(|why| origin.error(&entry.span(), why))?;
                feed.notify.push(entry);
            }
            feeds.push(feed);
        }
        if feeds.is_empty() {
            return Err(origin.error(&(0..0), "there is no feed: add a [feeds.NAME] table"));
        }
        Estate::introduce(&mut feeds, std::iter::empty());
        let Document { http, log, shutdown_timeout, .. } = document;
        Ok(Self {
            path: path.to_owned(),
            database,
            alerts,
            http,
            log,
            shutdown_timeout,
            feeds,
            broken_feeds: Vec::new(),
        })
    }
}
