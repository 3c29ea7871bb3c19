//! Tests what happens when a file name or its content is sent again.

use crate::support::{ITEMS_CONTROL, ITEMS_RULE, Site, assert_has};

fn send(site: &Site, member: &str, text: &str, code: i32) {
    site.drop_zip(&format!("{}.zip", fastrand::u32(..)), &[(member, text)]);
    site.once().exits(code);
}

fn ids(site: &Site) -> Vec<String> {
    site.rows("SELECT ID FROM T0_ITEMS ORDER BY ID")
}

#[test]
fn the_defaults_for_each_kind_of_resend() {
    let site = Site::with_items("");
    send(&site, "a.txt", "1,a\n", 0);
    send(&site, "folder/a.txt", "1,a\n", 0);
    send(&site, "a.txt", "2,b\n", 0);
    send(&site, "b.txt", "1,a\n", 1);
    send(&site, "empty.txt", "\n", 0);
    send(&site, "also-empty.txt", "\n", 0);
    let archived = site.archived();
    assert_eq!(
        archived.iter().map(|filed| filed.field("outcome")).collect::<Vec<_>>(),
        ["loaded", "duplicate", "loaded", "loaded", "loaded"]
    );
    assert!(!archived[1].text("a.txt.log").contains("successfully loaded"));
    assert_eq!(site.failed()[0].field("outcome"), "held");
    let (first, held) = (archived[0].field("delivery"), site.failed()[0].field("delivery").to_owned());
    let reason = site.take_failure();
    assert_has(&reason, &format!("b.txt: it has the same content as a.txt, which delivery {first} loaded"));
    assert_has(&reason, &format!("`dropload retry {held} --force`"));
    assert_eq!(ids(&site), ["1", "2"]);
}

#[test]
fn only_the_new_members_of_a_zip_load() {
    let site = Site::with_items("");
    send(&site, "a.txt", "1,a\n", 0);
    site.drop_zip("both.zip", &[("a.txt", "1,a\n"), ("b.txt", "2,b\n")]);
    site.once().exits(0);
    assert_eq!(ids(&site), ["1", "2"]);
}

#[test]
fn identical_files_dropped_together_load_once() {
    let site = Site::with_items("");
    for copy in 0..6 {
        site.drop_zip(&format!("{copy}.zip"), &[("a.txt", &crate::support::items(0..300))]);
    }
    site.once().exits(0).says("5 duplicate, 1 loaded");
    assert_eq!(site.count("T0_ITEMS"), 300);
}

#[test]
fn same_content_load_accepts_the_same_content_under_a_new_name() {
    let site = Site::new();
    site.sql("CREATE TABLE T0_ITEMS (ID NUMBER(9), NAME VARCHAR2(9))");
    site.write_text("items.ctl", ITEMS_CONTROL);
    site.feed("same_content = 'load'", "control = 'items.ctl'");
    ["a.txt", "b.txt", "a.txt"].iter().for_each(|name| send(&site, name, "1,a\n", 0));
    assert_eq!(ids(&site), ["1", "1"]);
}

#[test]
fn a_resend_may_replace_or_be_held() {
    let site = Site::with_items("on_resend = 'replace'");
    send(&site, "other.txt", "9,z\n", 0);
    for (text, expected) in
        [("1,a\n2,b\n", &["1", "2", "9"][..]), ("2,c\n", &["2", "9"]), ("1,a\n2,b\n", &["1", "2", "9"])]
    {
        send(&site, "a.txt", text, 0);
        assert_eq!(ids(&site), expected);
    }
    send(&site, "a.txt", "", 1);
    assert_has(&site.take_failure(), "no data records");
    site.sql("DELETE FROM T0_ITEMS WHERE ID = 1");
    send(&site, "a.txt", "5,e\n", 1);
    assert_has(&site.take_failure(), "finds 1 rows, and the ledger has 2");

    site.feed("on_resend = 'reject'", ITEMS_RULE);
    send(&site, "a.txt", "6,f\n", 1);
    assert_has(&site.take_failure(), "on_resend is \"reject\"");
    assert_eq!(ids(&site), ["2", "9"]);
}

#[test]
fn a_replacing_feed_ends_with_its_last_good_delivery() {
    for mode in ["REPLACE", "TRUNCATE"] {
        let site = Site::with_items("order = 'name'");
        site.write_text("items.ctl", &ITEMS_CONTROL.replace("APPEND", mode));
        let (a, b): (&[_], &[_]) = (&[("a.txt", "1,a\n"), ("b.txt", "2,b\n")], &[("a.txt", "3,c\n")]);
        for (name, members) in [
            ("5.zip", &[("a.txt", "")][..]),
            ("4.zip", &[("a.txt", "x,y\n")]),
            ("3.zip", a),
            ("2.zip", b),
            ("1.zip", a),
        ] {
            site.drop_zip(name, members);
        }
        site.once().exits(1).says("1 failed, 1 held, 3 loaded");
        assert_eq!(ids(&site), ["1", "2"]);
        assert_eq!(site.rows("SELECT SUM(ROWS_LOADED) FROM DROPLOAD_TABLES WHERE STILL_IN = 'T0_ITEMS'"), ["2"]);
    }
}

#[test]
fn members_that_commit_singly_load_once_each() {
    let site = Site::with_items("transaction = 'member'");
    let texts: Vec<(String, String)> =
        (0..8).map(|n| (format!("{n}.txt"), crate::support::items(n * 50..n * 50 + 50))).collect();
    let mut members: Vec<(&str, &str)> = texts.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    let sound = std::mem::replace(&mut members[3].1, "x,y\n");
    site.drop_zip("a.zip", &members);
    site.once().exits(1);
    assert_eq!(site.count("T0_ITEMS"), 350);
    assert_has(&site.failed()[0].text("7.txt.log"), "50 Rows successfully loaded");
    assert_has(&site.take_failure(), "3.txt: every record was rejected");

    members[3].1 = sound;
    site.drop_zip("a.zip", &members);
    site.once().exits(0).says("50 loaded");
    assert_eq!(site.count("T0_ITEMS"), 400);
}

#[test]
fn a_retried_delivery_whose_committed_member_was_replaced_is_not_called_a_duplicate() {
    let site = Site::with_items("transaction = 'member'\non_resend = 'replace'");
    site.sql("INSERT INTO T0_ITEMS (ID) VALUES (9)");
    site.drop_zip("1.zip", &[("a.txt", "1,a\n"), ("b.txt", "9,b\n")]);
    site.once().exits(1);
    site.sql("DELETE FROM T0_ITEMS WHERE ID = 9");
    site.drop_zip("2.zip", &[("a.txt", "2,a\n"), ("b.txt", "9,b\n")]);
    site.once().exits(0);
    site.run(&["retry", site.failed()[0].field("delivery")]).exits(0);
    site.once().exits(0);
    assert_eq!(site.rows("SELECT STATE FROM DROPLOAD_DELIVERIES WHERE FEED = 'feed0'"), ["loaded", "loaded"]);
    assert_eq!(ids(&site), ["2", "9"]);
}

#[test]
fn a_file_that_failed_loads_when_it_is_sent_again_unchanged() {
    let site = Site::with_items("");
    site.sql("INSERT INTO T0_ITEMS (ID) VALUES (1)");
    send(&site, "a.txt", "1,a\n", 1);
    site.sql("DELETE FROM T0_ITEMS");
    send(&site, "a.txt", "1,a\n", 0);
    assert_eq!(site.rows("SELECT NAME FROM T0_ITEMS"), ["a"]);
}

#[test]
fn a_correction_is_held_after_its_feed_is_renamed() {
    for settings in ["", "on_resend = 'replace'"] {
        let site = Site::with_items(settings);
        send(&site, "a.txt", &crate::support::items(0..10), 0);
        site.write_text("dropload.toml", &site.read("dropload.toml").replace("feed0", "feed0b"));
        send(&site, "a.txt", &crate::support::items(0..10).replace("n9", "mended"), 1);
        site.run(&["retry", site.failed()[0].field("delivery"), "--replace"]).exits(0);
        site.once().exits(0);
        assert_eq!(site.rows("SELECT COUNT(*), MAX(ID), MIN(NAME) FROM T0_ITEMS"), ["10|9|mended"]);
    }
}

#[test]
fn replacing_a_corrected_member_leaves_another_days_rows_of_its_sibling() {
    let site = Site::with_items("");
    let list = crate::support::items(100..120);
    site.drop_zip("1.zip", &[("list.txt", &list), ("orders.txt", "1,a\n")]);
    site.once().exits(0);
    site.drop_zip("2.zip", &[("list.txt", &(list + "120,new\n")), ("orders.txt", "2,b\n")]);
    site.once().exits(1);
    site.run(&["retry", site.failed()[0].field("delivery"), "--replace"]).exits(0);
    site.once().exits(0);
    assert_eq!((&ids(&site)[..2], site.count("T0_ITEMS")), (&["1", "2"].map(String::from)[..], 23));
}

#[test]
fn the_whole_of_a_file_that_grew_is_not_added_to_its_first_part() {
    let site = Site::with_items("pattern = '*.txt'");
    site.feed("pattern = '*.txt'", "control = 'items.ctl'");
    let whole = crate::support::items(0..20);
    let writer = site.drop_with_stalled_writer("a.txt", &whole[..13]);
    site.once().exits(0);
    crate::support::append(&writer, &whole[13..]);
    site.once().exits(1).says("cannot be mended");
    site.drop_file("a.txt", whole);
    site.once().exits(1).says("1 held");
    assert_eq!(ids(&site), ["0", "1", "2"]);
}

#[test]
fn an_upload_that_died_early_and_is_made_again_is_held_and_can_take_its_place() {
    let site = Site::with_items("");
    let whole = crate::support::items(0..1000);
    send(&site, "a.txt", &whole[..18], 0);
    send(&site, "a.txt", "5000,other\n", 0);
    send(&site, "a.txt", &whole, 1);
    assert_has(site.failed()[0].field("reason"), "it starts with the whole of the file");
    site.run(&["retry", site.failed()[0].field("delivery"), "--replace"]).exits(0);
    site.once().exits(0);
    assert_eq!(site.rows("SELECT COUNT(*), MAX(ID) FROM T0_ITEMS"), ["1001|5000"]);
}

#[test]
fn a_short_first_part_counts_only_if_it_ends_in_the_middle_of_a_line() {
    let site = Site::with_keyless_items("");
    send(&site, "a.txt", "1,a\n", 0);
    send(&site, "a.txt", "1,a\n2,b\n3,c\n", 0);
    send(&site, "b.txt", "4,d\n5,e", 0);
    send(&site, "b.txt", "4,d\n5,ef\n6,g\n", 1);
    assert_has(site.failed()[0].field("reason"), "it starts with the whole of the file");
}

/// The ledger stores a sketch of each member's rows, which is used to detect corrections. Any change to how rows are
/// hashed would make the stored sketches useless.
#[test]
fn a_sketch_is_the_same_in_every_release() {
    let site = Site::with_items("");
    send(&site, "a.txt", "1,a\n2,\n", 0);
    let sketch = "SELECT M.SKETCH FROM DROPLOAD_MEMBERS M JOIN DROPLOAD_DELIVERIES D ON D.ID = M.DELIVERY_ID WHERE D.FEED = 'feed0'";
    assert_eq!(site.rows(sketch), ["oj1VbdS8nK4"]);
}
