//! Runs the examples in `config/direct` and `config/sftp-cloud`. `DBMS_CLOUD` is the test double in
//! `tests/lab/sources/dbms_cloud.sql`.

use std::fs;

use crate::s3::Bucket;
use crate::support::proxy::Failure;
use crate::support::{Site, assert_has, wait_until};
use crate::{Proxy, lab, open_folder, port, s3, sftp};

const HEADER: &str = "Call ID,Started at,Note,Cost\n";
const QUICK: (&str, &str) = ("inbox = \"drop\"", "inbox = 'drop'\nquiet_period = '0s'");

fn direct() -> Site {
    Site::with_example("direct", &[QUICK])
}

/// Creates a site from `config/sftp-cloud`. `name` is both its SFTP folder and its prefix in the bucket.
fn cloud(name: &str, store_port: u16) -> Site {
    open_folder(&lab("sftp").join(name));
    let site = Site::with_example(
        "sftp-cloud",
        &[
            ("\"sftp.example.com\"", &format!("'127.0.0.1'\nport = {}", port(sftp::SERVER))),
            ("\"60s\"", "'0s'"),
            ("\"outgoing\"", &format!("'{name}'")),
            ("\"dropload\"", &format!("'{name}'\nca_file = {:?}", lab("ca.pem"))),
            (
                "objectstorage.eu-frankfurt-1.oraclecloud.com/n/NAMESPACE/b/staging/o",
                &format!("127.0.0.1:{}/drops", port(s3::SERVER)),
            ),
            ("NAMESPACE.compat.objectstorage.eu-frankfurt-1.oraclecloud.com", &format!("127.0.0.1:{store_port}")),
            ("eu-frankfurt-1", "us-east-1"),
            ("\"staging\"", "'drops'"),
            ("ACCESS_KEY_ID", "partner"),
        ],
    );
    for (name, from) in [("secrets/sftp", "secret"), ("secrets/object-store", "secret"), ("known_hosts", "known_hosts")]
    {
        site.write(name, fs::read(lab(from)).unwrap());
    }
    site
}

fn drop_calls(site: &Site, ids: &[usize]) {
    let lines = String::from_iter(ids.iter().map(|id| format!("{id},,,\n")));
    site.drop_zip("calls.zip", &[(&format!("{}.csv", fastrand::u32(..)), &format!("{HEADER}{lines}"))]);
}

#[track_caller]
fn assert_nothing_is_left(site: &Site, prefix: &str) {
    let filed = site.archived().into_iter().chain(site.failed());
    let ids = Vec::from_iter(filed.map(|filed| filed.field("delivery").replace('-', "_").to_uppercase()));
    let mut names = site.rows("SELECT TABLE_NAME FROM USER_TABLES");
    if !prefix.is_empty() {
        names.extend(site.rows("SELECT TABLE_NAME FROM USER_LOAD_OPERATIONS"));
        assert_eq!(Bucket::open().keys(prefix), [""; 0]);
    }
    assert_eq!(Vec::from_iter(names.iter().filter(|name| ids.iter().any(|id| name.contains(id)))), [""; 0]);
}

/// Loads a file with every kind of value and one record that the reader rejects, and checks the rows.
fn assert_loads_exactly(site: &Site, deliver: impl Fn(&str)) {
    let lines = "1,2024-01-31 19:00:00.125,\" a,\"\"b\"\"\nä \",12345678901234567890123456789012345678\n2,2024-02-29,\\.,-0.001\nx,,,\n3,,,\n";
    deliver(&format!("{HEADER}{lines}"));
    let run = site.once().exits(2);
    assert!(!run.stderr.contains("by array insert"), "{}", run.stderr);
    let rows = [
        "1|2024-01-31 19:00:00.125| a,\"b\"\nä |12345678901234567890123456789012345678",
        "2|2024-02-29 00:00:00|\\.|-0.001",
        "3|||",
    ];
    assert_eq!(site.rows("SELECT CALL_ID, STARTED_AT, NOTE, COST FROM T0_CALLS ORDER BY 1"), rows);
    site.run(&["verify"]).exits(0);
}

/// Crashes the process at each failpoint in turn, and asserts that the next run loads the file once.
fn assert_survives(site: &mut Site, points: &[&str]) {
    for (id, point) in points.iter().enumerate() {
        drop_calls(site, &[id]);
        site.env = vec![("DROPLOAD_FAILPOINT".into(), (*point).into())];
        assert_eq!(site.once().code, None, "{point}");
        site.env.clear();
        site.once().exits(0);
        assert_eq!((site.count("T0_CALLS"), site.archived().len()), (id + 1, id + 1), "{point}");
    }
}

/// Cuts the connection at each step from `cue` on, and asserts that the agent loads each file once.
fn assert_survives_cuts(site: &Site, proxy: &Proxy, cue: Option<&str>) {
    let agent = site.start();
    for step in 0.. {
        let is_filed = || agent.metric("dropload_deliveries_total") as usize > step;
        proxy.fail_at(Failure::Cut, cue, step);
        drop_calls(site, &[step]);
        wait_until("it is cut, or filed", || proxy.has_failed() || is_filed());
        let was_cut = proxy.mend();
        wait_until("it is filed", is_filed);
        assert_eq!(site.count("T0_CALLS"), step + 1);
        if !was_cut {
            return assert!(step > 4);
        }
    }
}

#[test]
fn direct_loads_exact_values() {
    let site = direct();
    assert_loads_exactly(&site, |text| site.drop_zip("a.zip", &[("a.csv", text)]));
    assert_nothing_is_left(&site, "");
}

#[test]
fn a_row_that_the_table_refuses_is_found_by_array_insert() {
    let site = direct();
    drop_calls(&site, &[1, 2, 1, 3]);
    site.once().exits(2).says("loading by array insert instead");
    assert_eq!(site.rows("SELECT CALL_ID FROM T0_CALLS ORDER BY 1"), ["1", "2", "3"]);
    let filed = &site.archived()[0];
    let log = filed.text(filed.names().iter().find(|name| name.ends_with(".log")).unwrap());
    assert_eq!(log.matches("Record 3: Rejected").count(), 1, "{log}");
    assert_nothing_is_left(&site, "");
}

/// Loads with `method = "direct"`, and returns the DELETE and INSERT statements for the table that the proxy saw.
fn changes_by_direct(mode: &str) -> Vec<String> {
    let site = Site::new();
    site.sql("CREATE TABLE T0_A (N NUMBER(9), M VARCHAR2(9), D NUMBER(9) DEFAULT 7)");
    let into = |condition: &str, fields: &str| format!("INTO TABLE T0_A WHEN (1) {condition} '1' ({fields})");
    let second = "N POSITION(1:1), M POSITION(2:2) \":M || :N\", D EXPRESSION \"DEFAULT\"";
    site.write_text("a.ctl", &format!("LOAD DATA {mode} {} {}", into("=", "N POSITION(1:1)"), into("!=", second)));
    site.feed("method = 'direct'", "control = 'a.ctl'");
    let proxy = site.connect_through_proxy();
    proxy.listen_in();
    site.drop_zip("a.zip", &[("a.txt", "1\n25\n"), ("b.txt", "35\n")]);
    site.once().exits(0);
    assert_eq!(site.rows("SELECT * FROM T0_A ORDER BY 1"), ["1||7", "2|52|7", "3|53|7"]);
    let statement = regex::Regex::new(r"(DELETE FROM|INSERT (/\*\+ APPEND \*/ )?INTO) T0_A").unwrap();
    statement.find_iter(&site.disown(&proxy.heard())).map(|found| found.as_str().to_owned()).collect()
}

#[test]
fn no_statement_follows_a_direct_path_insert_into_its_table() {
    let statements = changes_by_direct("APPEND");
    assert_eq!(statements[statements.len() - 2..], ["INSERT INTO T0_A", "INSERT /*+ APPEND */ INTO T0_A"]);
}

#[test]
fn a_table_that_is_replaced_reuses_the_space_of_its_old_rows() {
    let statements = changes_by_direct("REPLACE");
    assert_eq!(statements[statements.len() - 3..], ["DELETE FROM T0_A", "INSERT INTO T0_A", "INSERT INTO T0_A"]);
}

#[test]
fn direct_survives_a_crash_at_each_step() {
    let mut site = direct();
    assert_survives(&mut site, &["stage_made", "staged", "published", "committed", "filed"]);
    assert_nothing_is_left(&site, "");
}

#[test]
fn cloud_loads_exact_values_from_sftp() {
    let site = cloud("calls", port(s3::SERVER));
    site.run(&["check"]).exits(0).says("ok    feed feed0: object store");
    assert_loads_exactly(&site, |text| fs::write(lab("sftp/calls/a.csv"), text).unwrap());
    assert!(lab("sftp/calls/done/a.csv").exists());
    assert_nothing_is_left(&site, "calls");
}

#[test]
fn cloud_survives_a_crash_at_each_step() {
    let mut site = cloud("calls-crash", port(s3::SERVER));
    assert_survives(&mut site, &["stage_made", "uploaded", "staged", "published", "committed", "filed"]);
    assert_nothing_is_left(&site, "calls-crash");
}

#[test]
fn cloud_survives_a_cut_at_each_step_of_the_store() {
    let proxy = Proxy::start(0, port(s3::SERVER));
    let site = cloud("calls-cut", proxy.port);
    assert_survives_cuts(&site, &proxy, None);
    assert_nothing_is_left(&site, "calls-cut");
}

#[test]
fn direct_survives_a_cut_at_each_step_of_the_database() {
    let site = direct();
    assert_survives_cuts(&site, &site.connect_through_proxy(), Some("CREATE TABLE DROPLOAD_STAGE"));
    assert_nothing_is_left(&site, "");
}

#[test]
fn cloud_pauses_on_a_missing_credential_and_keeps_the_file() {
    let site = cloud("calls-paused", port(s3::SERVER));
    let config = fs::read_to_string(site.path("dropload.toml")).unwrap();
    site.write("dropload.toml", config.replace("OBJECT_STORE", "ABSENT"));
    drop_calls(&site, &[1]);
    assert_has(&site.once().exits(1).stderr, "Credential \"ABSENT\" does not exist");
    assert_eq!((site.failed().len(), Bucket::open().keys("calls-paused").len()), (0, 0));
    site.write("dropload.toml", config);
    site.once().exits(0);
    assert_nothing_is_left(&site, "calls-paused");
}
