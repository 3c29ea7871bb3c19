//! `dropload selftest` on other kinds of database, and on broken ones.

/// The stand-in has separate tables for each character set, so these runs do not interfere with other tests.
mod standin {
    use crate::support::{Run, Site, assert_has, oracle_url};

    #[track_caller]
    fn line<'a>(run: &'a Run, check: &str) -> &'a str {
        let is_its = |line: &&str| line.get(8..).is_some_and(|rest| rest.starts_with(check));
        run.stdout.lines().find(is_its).unwrap_or_else(|| panic!("no {check} in:\n{}", run.stdout))
    }

    #[test]
    fn loads_pass_on_autonomous_with_a_single_byte_character_set() {
        let run = Site::on_profile("we8mswin1252.autonomous.high").run(&["selftest"]).exits(0);
        assert_has(&run.stdout, "Character set WE8MSWIN1252, national AL16UTF16");
        assert_has(line(&run, "column VARCHAR2"), "2 more rejected for characters that WE8MSWIN1252 lacks");
        assert!(line(&run, "column NVARCHAR2").ends_with("6 values"));
    }

    #[test]
    fn it_fails_where_savepoints_undo_nothing() {
        let run = Site::on_profile("we8iso8859p1.no_savepoints").run(&["selftest"]).exits(1).says("Do not load");
        assert!(line(&run, "savepoints").starts_with("FAILED"));
        assert!(line(&run, "commit and rollback").starts_with("ok"));
    }

    #[test]
    fn it_fails_where_every_statement_commits() {
        let run = Site::on_profile("us7ascii.autocommit").run(&["selftest"]).exits(1);
        assert!(line(&run, "commit and rollback").starts_with("FAILED"));
        assert_has(line(&run, "remove the scratch tables"), "those of other runs are left alone");
    }

    #[test]
    fn it_fails_where_rows_cannot_be_locked() {
        let run = Site::on_profile("us7ascii.no_row_locks").run(&["selftest"]).exits(1);
        assert_has(line(&run, "NOWAIT"), "two sessions locked one row at once");
        assert!(line(&run, "a session cut in mid-load").starts_with("skipped"));
        assert!(line(&run, "savepoints").starts_with("ok"));
    }

    /// The driver repeats the service's name when the listener refuses it, and here that name is also the password.
    #[test]
    fn its_report_holds_no_password_and_no_connect_string() {
        let address = oracle_url().split_once('@').unwrap().1.to_owned();
        for mut site in [Site::new(), Site::on_profile("hunter2")] {
            site.env.push(("DROPLOAD_PASSWORD".into(), "hunter2".into()));
            for arguments in [&["selftest"][..], &["selftest", "--json"]] {
                let run = site.run(arguments).exits(1).says("cannot log in as app@***");
                let output = run.stdout + &run.stderr;
                assert!(!output.contains("hunter2") && !output.contains(&address), "{output}");
            }
        }
    }
}
