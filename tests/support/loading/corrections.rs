//! A corrected file is not added to its original, and a snapshot that shrinks is held.

use crate::support::{Filed, ITEMS_RULE, Site, assert_has, items};

const ORIGINAL: &str = "1,a\n2,b\n3,c\n4,typo\n";
const CORRECTED: &str = "1,a\n2,b\n3,c\n4,d\n";

fn held_correction(rule: &str) -> (Site, Filed) {
    let site = Site::with_keyless_items("");
    site.feed("pattern = '*.csv'", rule);
    site.send_to("drop", "daily.csv", ORIGINAL);
    let correction = site.send_to("drop", "daily.csv", CORRECTED);
    site.assert_ends(&correction, "held", "a b c typo");
    assert_has(correction.field("reason"), "looks like a correction");
    (site, correction)
}

#[test]
fn a_correction_is_held_and_replace_swaps_it_in() {
    let (site, held) = held_correction(ITEMS_RULE);
    site.assert_ends(&site.send_to("drop", "daily.csv", "5,e\n"), "loaded", "a b c e typo");
    site.assert_ends(&site.take_way_out(&held, "in the place"), "loaded", "a b c d e");
    site.assert_ends(&site.send_to("drop", "daily.csv", CORRECTED), "duplicate", "a b c d e");
}

#[test]
fn undo_says_that_the_original_stays_deleted_and_names_a_delivery_that_relied_on_the_rows() {
    let (site, held) = held_correction(ITEMS_RULE);
    site.take_way_out(&held, "in the place");
    let undo = || site.run(&["undo", held.field("delivery")]).exits(0).says("rows that were replaced do not come back");
    site.send_to("drop", "daily.csv", "5,e\n");
    site.send_to("drop", "daily.csv", "5,e\n");
    assert!(!undo().stdout.contains("duplicate"));

    let copy = site.send_to("drop", "daily.csv", CORRECTED);
    undo().says(&format!("delivery {} sent daily.csv again and was skipped", copy.field("delivery")));
}

#[test]
fn a_unique_key_does_not_make_rejects_of_a_held_corrections_rows() {
    // The correction stays within the first error limit, and exceeds the second.
    for errors in [10, 1] {
        let site = Site::with_items("");
        site.feed("pattern = '*.csv'\nrejects_table = 'T0_REJECTS'", &format!("{ITEMS_RULE}\nerrors = {errors}"));
        site.add_rejects_table();
        site.send_to("drop", "daily.csv", ORIGINAL);
        site.drop_file("daily.csv", CORRECTED);
        site.once().exits(1).says("looks like a correction").says("0 loaded, 0 rejected");

        let held = site.failed().remove(0);
        assert_eq!(held.names(), ["daily.csv", "daily.csv.log", "report.json"]);
        assert!(!held.text("daily.csv.log").contains("ORA-00001"));
        assert_eq!(site.count("T0_REJECTS"), 0);
        site.assert_ends(&site.take_way_out(&held, "in the place"), "loaded", "a b c d");
    }
}

#[test]
fn a_correction_is_added_only_by_force() {
    let (site, held) = held_correction(ITEMS_RULE);
    site.run(&["retry", held.field("delivery")]).exits(0);
    let again = site.verdict("drop", |_| true);
    site.assert_ends(&again, "held", "a b c typo");
    site.assert_ends(&site.take_way_out(&again, "--force"), "loaded", "a a b b c c d typo");
}

#[test]
fn a_correction_of_rows_that_no_column_marks_is_swapped_in_by_hand() {
    let (site, held) = held_correction("control = 'items.ctl'");
    site.sql("DELETE FROM T0_ITEMS");
    site.assert_ends(&site.take_way_out(&held, "by hand"), "loaded", "a b c d");
}

#[test]
fn half_of_the_rows_may_repeat_and_on_resend_load_allows_any() {
    let site = Site::with_keyless_items("");
    site.send("1.zip", &[("a.txt", ORIGINAL)]);
    site.assert_ends(&site.send("2.zip", &[("a.txt", "1,a\n2,b\n5,e\n6,f\n")]), "loaded", "a a b b c e f typo");
    site.feed("on_resend = 'load'", ITEMS_RULE);
    site.assert_ends(&site.send("3.zip", &[("a.txt", CORRECTED)]), "loaded", "a a a b b b c c d e f typo");
}

#[test]
fn a_resend_that_the_feed_rejects_can_be_swapped_in_or_added() {
    let site = Site::with_keyless_items("on_resend = 'reject'");
    site.send("a.zip", &[("a.txt", "1,a\n")]);
    for (text, way_out, names) in [("2,b\n", "--replace", "b"), ("3,c\n", "--force", "b c")] {
        let held = site.send("a.zip", &[("a.txt", text)]);
        assert_eq!(held.field("outcome"), "held");
        site.assert_ends(&site.take_way_out(&held, way_out), "loaded", names);
    }
}

#[test]
fn check_foresees_that_a_correction_would_be_held() {
    let site = Site::with_keyless_items("pattern = '*.csv'");
    site.send_to("drop", "daily.csv", ORIGINAL);
    site.write("daily.csv", CORRECTED);
    site.run(&["check", "daily.csv"]).says("looks like a correction").exits(1);
}

#[test]
fn of_an_original_and_its_correction_dropped_together_only_one_loads() {
    let site = Site::with_keyless_items("");
    site.drop_zip("1.zip", &[("a.txt", ORIGINAL)]);
    site.drop_zip("2.zip", &[("a.txt", CORRECTED)]);
    let run = site.once();
    assert_eq!(site.count("T0_ITEMS"), 4);
    run.exits(1).says("1 held, 1 loaded");
    site.run(&["verify"]).exits(0);
}

fn snapshots(feed: &str) -> Site {
    let site = Site::with_keyless_items(feed);
    site.write_text("items.ctl", &site.read("snapshot.ctl"));
    site
}

/// Sends a series of files under one name. Each step gives the rows to send, the expected outcome, and the rows that
/// the table must then hold. Returns the last delivery.
#[track_caller]
fn send_sizes(site: &Site, steps: &[(usize, &str, usize)]) -> Filed {
    let mut last = None;
    for &(rows, outcome, left) in steps {
        let filed = site.send("a.zip", &[("a.txt", &items(0..rows))]);
        assert_eq!((filed.field("outcome"), site.count("T0_ITEMS")), (outcome, left), "with {rows} rows");
        last = Some(filed);
    }
    site.run(&["verify"]).exits(0);
    last.unwrap()
}

#[test]
fn a_hundred_rows_are_not_replaced_by_fewer_than_half_without_force() {
    for site in [snapshots(""), Site::with_keyless_items("on_resend = 'replace'")] {
        let held = send_sizes(&site, &[(100, "loaded", 100), (49, "held", 100)]);
        assert_has(held.field("reason"), "shrinks them by more than 50%");
        assert_has(held.field("reason"), "--force`, which overrides any later delivery too");
        assert_eq!(site.take_way_out(&held, "all the same").field("outcome"), "loaded");
        assert_eq!(site.count("T0_ITEMS"), 49);
        send_sizes(&site, &[(100, "loaded", 100), (50, "loaded", 50), (99, "loaded", 99), (1, "loaded", 1)]);
    }
}

#[test]
fn hold_if_sets_how_far_a_snapshot_may_shrink() {
    let strict = snapshots("hold_if = { shrinks_by = '10%' }");
    send_sizes(&strict, &[(100, "loaded", 100), (89, "held", 100), (90, "loaded", 90)]);
    let lax = snapshots("hold_if = { shrinks_by = '100%' }");
    let empty = send_sizes(&lax, &[(100, "loaded", 100), (1, "loaded", 1), (0, "held", 1)]);
    lax.assert_ends(&lax.take_way_out(&empty, "--force"), "loaded", "");
}

#[test]
fn hold_if_sets_the_fewest_rows_that_a_delivery_may_have() {
    let site = snapshots("hold_if = { rows_below = 3 }");
    let held = send_sizes(&site, &[(3, "loaded", 3), (2, "held", 3)]);
    site.assert_ends(&site.take_way_out(&held, "all the same"), "loaded", "n0 n1");

    let site = Site::with_keyless_items("hold_if = { rows_below = 3 }");
    site.assert_ends(&site.send("1.zip", &[("a.txt", "1,a\n"), ("b.txt", "2,b\n")]), "held", "");
    site.assert_ends(&site.send("2.zip", &[("a.txt", "1,a\n"), ("b.txt", "2,b\n3,c\n")]), "loaded", "a b c");
}

#[test]
fn replace_takes_the_delivery_with_most_rows_in_common_however_few() {
    let site = Site::with_items("");
    site.send("1.zip", &[("a.txt", "1,a\n2,typo\n")]);
    site.send("2.zip", &[("a.txt", "3,c\n")]);
    let failed = site.send("3.zip", &[("a.txt", "1,a\n2,b\n")]);
    site.assert_ends(&failed, "failed", "a c typo");
    site.run(&["retry", failed.field("delivery"), "--replace"]).exits(0);
    site.assert_ends(&site.verdict("drop", |filed| filed.field("file") == "3.zip"), "loaded", "a b c");
}

#[test]
fn rows_for_an_emptied_table_do_not_hide_a_file_that_shrinks_in_another_table() {
    let site = Site::with_keyless_items("");
    site.add_keyless_table("T0_COPIES");
    let into = |mode, table| format!("INTO TABLE {table} {mode} FIELDS TERMINATED BY ',' (ID POSITION(1), NAME)");
    site.write_text("items.ctl", &format!("LOAD DATA {} {}", into("APPEND", "T0_ITEMS"), into("APPEND", "T0_COPIES")));
    site.write_text("snapshot.ctl", &format!("LOAD DATA {}", into("REPLACE", "T0_COPIES")));
    let snapshot = ITEMS_RULE.replace("items.ctl", "snapshot.ctl");
    let rules = format!("members = 'a*'\n{ITEMS_RULE}\n[[feeds.feed0.load]]\n{snapshot}");
    site.feed("on_resend = 'replace'", &rules);
    let rows = |count: usize| String::from_iter((0..count).map(|id| format!("{id},n\n")));
    for (count, others, outcome) in [(100, 1, "loaded"), (40, 60, "held")] {
        let sent = site.send("1.zip", &[("a.txt", &rows(count)), ("b.txt", &rows(others))]);
        assert_eq!((sent.field("outcome"), site.count("T0_ITEMS")), (outcome, 100), "{}", sent.field("reason"));
    }
}
