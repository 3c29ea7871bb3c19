//! `replay` after a restore, and the versions of settings that the ledger keeps.

use crate::support::{ITEMS_CONTROL, ITEMS_RULE, Site, assert_has};

/// Takes the ledger and the table back to before the feed's first delivery.
fn restore(site: &Site) {
    let own = "DELIVERY_ID IN (SELECT ID FROM DROPLOAD_DELIVERIES WHERE FEED = 'feed0')";
    for table in ["TABLES", "MEMBERS", "RESUBMITTED", "HISTORY"] {
        site.sql(&format!("DELETE FROM DROPLOAD_{table} WHERE {own}"));
    }
    site.sql("DELETE FROM DROPLOAD_DELIVERIES WHERE FEED = 'feed0';\nDELETE FROM T0_ITEMS");
}

#[test]
fn replay_brings_back_the_same_rows_under_the_same_ids() {
    let site = Site::with_keyless_items("pattern = '*.txt'");
    let first = site.send_to("drop", "a.txt", "1,a\nx,b\n");
    std::fs::write(first.path.join("a.txt.bad"), "2,b\n").unwrap();
    site.run(&["resubmit", "a.txt", "--yes"]).exits(0);
    site.send_to("drop", "c.txt", "3,c\n");
    let copy = site.send_to("drop", "copy.txt", "3,c\n");
    site.take_way_out(&copy, "add its rows all the same");
    site.send_to("drop", "undone.txt", "4,d\n");
    site.run(&["undo", "undone.txt", "--yes"]).exits(0);
    site.send_to("drop", "failed.txt", "x,e\n");
    let before = site.rows("SELECT * FROM T0_ITEMS ORDER BY ID, DELIVERY");

    restore(&site);
    site.run(&["verify"]).exits(1).says("is not in the ledger");
    site.run(&["replay"]).exits(0).says("load      a.txt").says("add --yes");
    assert_eq!(site.count("T0_ITEMS"), 0);
    site.run(&["replay", "--yes", "--reason", "restored"]).exits(0).says("Replayed 6 steps, of which 0");
    assert_eq!(site.rows("SELECT * FROM T0_ITEMS ORDER BY ID, DELIVERY"), before);
    site.run(&["verify"]).exits(0);
    site.run(&["replay", "--yes"]).exits(0).says("The ledger has everything");
}

#[test]
fn a_replayed_snapshot_never_replaces_one_that_came_after_the_restore() {
    let site = Site::with_keyless_items("");
    let control = format!("-- sqlldr app/tiger@db\n{}", ITEMS_CONTROL.replace("APPEND", "REPLACE"));
    site.write_text("items.ctl", &control);
    site.feed("pattern = '*.txt'", ITEMS_RULE);
    site.send_to("drop", "1.txt", "1,old\n");
    restore(&site);
    site.send_to("drop", "2.txt", "1,new\n");
    site.run(&["replay", "--yes"]).exits(1).says("it is held this time");
    assert_eq!(site.names_in_table("T0_ITEMS"), "new");

    let kept = site.rows(
        "SELECT S.TEXT, C.TEXT FROM DROPLOAD_DELIVERIES D JOIN DROPLOAD_MEMBERS M ON M.DELIVERY_ID = D.ID \
         JOIN DROPLOAD_SETTINGS S ON S.HASH = D.SETTINGS_HASH JOIN DROPLOAD_SETTINGS C ON C.HASH = M.CONTROL_HASH \
         WHERE D.FEED = 'feed0' AND D.STATE = 'loaded'",
    );
    assert_has(&kept[0], "*.txt");
    assert_has(&kept[0], &control.replace("tiger@db", "(secret)"));
}

#[test]
fn mended_records_are_replayed_at_their_own_time_between_merges() {
    let site = Site::with_items("");
    site.feed("pattern = '*.txt'", "control = 'items.ctl'\nmerge = ['ID']");
    let first = site.send_to("drop", "1.txt", "1,a\nx,b\n");
    std::fs::write(first.path.join("1.txt.bad"), "2,b\n").unwrap();
    site.run(&["resubmit", "1.txt", "--yes"]).exits(0);
    site.send_to("drop", "2.txt", "2,newer\n");
    for _ in 0..2 {
        restore(&site);
        site.run(&["replay", "--yes"]).exits(0).says("Replayed 3 steps");
        assert_eq!(site.names_in_table("T0_ITEMS"), "a newer");
    }
}

/// The archive has only the retry of the second snapshot, so the third is replayed straight after the much larger first.
#[test]
fn a_snapshot_that_loaded_is_not_held_on_replay_because_the_one_before_it_was_retried_later() {
    let site = Site::with_keyless_items("");
    site.write_text("items.ctl", &ITEMS_CONTROL.replace("APPEND", "REPLACE"));
    site.feed("pattern = '*.txt'", ITEMS_RULE);
    let rows = |count: u32, name: &str| String::from_iter((1..=count).map(|id| format!("{id},{name}\n")));
    site.send_to("drop", "1.txt", rows(200, "first"));
    site.send_to("drop", "2.txt", rows(120, "second"));
    site.run(&["undo", "2.txt", "--yes"]).exits(0);
    site.send_to("drop", "3.txt", rows(70, "third"));
    site.run(&["retry", "2.txt", "--force"]).exits(0);
    site.once().exits(0);
    assert_eq!(site.count("T0_ITEMS"), 120);

    restore(&site);
    site.run(&["replay", "--yes"]).exits(0).says("Replayed 3 steps, of which 0");
    assert_eq!(site.count("T0_ITEMS"), 120);
    site.run(&["verify"]).exits(0);
}

#[test]
fn a_replayed_snapshot_is_held_if_today_s_control_file_loads_less_of_it() {
    let site = Site::with_keyless_items("");
    let control = ITEMS_CONTROL.replace("APPEND", "REPLACE");
    site.write_text("items.ctl", &control);
    site.feed("pattern = '*.txt'", ITEMS_RULE);
    site.send_to("drop", "1.txt", "1,kept\n");
    site.send_to("drop", "2.txt", "2,other\n");
    restore(&site);
    site.write_text("items.ctl", &control.replace("FIELDS", "WHEN NAME = 'kept' FIELDS"));
    site.run(&["replay", "--yes"]).exits(1).says("it is held this time");
    assert_eq!(site.names_in_table("T0_ITEMS"), "kept");
}

#[test]
fn the_undo_of_an_adopted_file_is_replayed_before_the_load_that_took_its_place() {
    let site = Site::with_keyless_items("pattern = '*.txt'");
    // The ledger's unique guard on content spans all feeds. If another test loaded the same bytes meanwhile, the saved
    // ledger rows could not be put back, so the record has this site's number in it.
    let name = site.own("feed0").replace("feed", "");
    let record = format!("1,{name}\n");
    let insert_by_hand = || site.sql(&format!("INSERT INTO T0_ITEMS (ID, NAME, SOURCE) VALUES (1, '{name}', 'a.txt')"));
    site.write("old/a.txt", &record);
    insert_by_hand();
    site.run(&["adopt", "old"]).exits(0);
    let tables = [("DELIVERIES", "ID"), ("MEMBERS", "DELIVERY_ID"), ("TABLES", "DELIVERY_ID")];
    for (table, id) in tables {
        let own = format!("{id} IN (SELECT ID FROM DROPLOAD_DELIVERIES WHERE FEED = 'feed0')");
        site.sql(&format!("CREATE TABLE T0_SAVED_{table} AS SELECT * FROM DROPLOAD_{table} WHERE {own}"));
    }
    site.run(&["undo", "a.txt", "--yes"]).exits(0);
    site.send_to("drop", "a.txt", &record);

    restore(&site);
    insert_by_hand();
    for (table, _) in tables {
        site.sql(&format!("INSERT INTO DROPLOAD_{table} SELECT * FROM T0_SAVED_{table}"));
    }
    site.run(&["replay", "--yes"]).exits(0).says("Replayed 2 steps, of which 0");
    assert_eq!(site.rows("SELECT COUNT(*), COUNT(DELIVERY) FROM T0_ITEMS"), ["1|1"]);
    site.run(&["verify"]).exits(0);
    site.run(&["replay", "--yes"]).exits(0).says("The ledger has everything");
}
