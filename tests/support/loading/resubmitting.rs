//! The rejects table, and `resubmit`.

use std::fs;

use crate::support::{ITEMS_CONTROL, ITEMS_RULE, Site, assert_has};

#[test]
fn a_bad_file_is_resubmitted_as_it_stands_and_each_record_loads_once() {
    let site = Site::with_keyless_items("");
    site.write_text("items.ctl", &format!("OPTIONS (SKIP=1) {}", ITEMS_CONTROL.replace("APPEND", "REPLACE")));
    site.feed("pattern = '*.txt'", &ITEMS_RULE.replace("'{file}'", "'{record}'"));
    let filed = site.send_to("drop", "a.txt", "id,name\n1,a\nx,b\n3,c\ny,d\n");
    let mend = |text: &str| fs::write(filed.path.join("a.txt.bad"), text).unwrap();
    mend("x,b\r\n4,d");
    site.run(&["resubmit", "a.txt"]).exits(2).says("1 record would load").says("record 2, column ID");
    assert_eq!(site.count("T0_ITEMS"), 2);
    for said in ["Loaded 1 mended record", "No record was loaded"] {
        site.run(&["resubmit", "a.txt", "--yes", "--reason", "a typing mistake"]).exits(2).says(said);
    }
    mend("04,d\n");
    site.run(&["resubmit", "a.txt", "--yes"]).exits(1).says("may be record 4 of the file, which has loaded already");
    mend("2,b\n04,d\n");
    site.run(&["resubmit", "a.txt", "--yes"]).exits(0).says("record 4: it was changed after it had loaded");
    site.run(&["resubmit", "a.txt", "--yes"]).exits(0).says("has no rejected records left");
    assert_eq!(site.rows("SELECT NAME, SOURCE FROM T0_ITEMS ORDER BY ID"), ["a|2", "b|3", "c|4", "d|5"]);
    site.run(&["verify", "--values"]).exits(0);
    site.run(&["undo", "a.txt"]).exits(0).says("4 rows");

    let replaced = site.send_to("drop", "b.txt", "id,name\n1,e\nx,f\n");
    site.send_to("drop", "c.txt", "id,name\n1,g\n");
    fs::write(replaced.path.join("b.txt.bad"), "2,f\n").unwrap();
    site.run(&["resubmit", "b.txt", "--yes"]).exits(1).says("its other rows have been replaced since");
}

#[test]
fn rejects_are_mended_in_their_table() {
    let site = Site::with_items("");
    site.feed(
        "pattern = '*.csv'\nrejects_table = 'T0_REJECTS'",
        "table = 'T0_ITEMS'\nerrors = 2\nset = { DELIVERY = '{delivery}' }",
    );
    site.run(&["check"]).exits(1).says("`dropload schema` prints the statement that creates it");
    site.add_rejects_table();
    let rejects = |file: &str| {
        let columns = "RECORD_NO, COLUMN_NAME, RECORD_TEXT, CASE WHEN RESUBMITTED_AT IS NULL THEN 'waits' END";
        site.rows(&format!("SELECT {columns} FROM T0_REJECTS WHERE FILE_NAME = '{file}' ORDER BY 1"))
    };
    site.send_to("drop", "a.csv", "id;name\n1;a\nx;\"b;é\"\n1;c\n");
    assert_eq!(rejects("a.csv"), ["2|ID|x;\"b;é\"|waits", "3||1;c|waits"]);
    site.sql("UPDATE T0_REJECTS SET RECORD_TEXT = '2;\"b;é\"' WHERE RECORD_NO = 2");
    for from in ["table", "bad"] {
        site.run(&["resubmit", "a.csv", "--yes", "--from", from]).exits(2).says("ORA-00001");
    }
    site.sql("UPDATE T0_REJECTS SET RECORD_TEXT = '3;c' WHERE RECORD_NO = 3");
    site.run(&["resubmit", "a.csv", "--yes"]).exits(0).says("from the rejects table");
    assert_eq!(rejects("a.csv"), ["2|ID|2;\"b;é\"|", "3||3;c|"]);
    site.assert_ends(&site.archived()[0], "loaded", "a b;é c");

    // The table also holds a failed delivery's rejects, until a retry replaces them with its own.
    let failed = site.send_to("drop", "b.csv", "id;name\nx;d\ny;e\nz;f\n");
    assert_eq!(rejects("b.csv").len(), 3);
    assert_has(&site.run(&["resubmit", "b.csv"]).exits(1).stderr, "mend its file and run `dropload retry`");
    fs::write(failed.path.join("b.csv"), "id;name\n4;d\n5;e\nz;f\n").unwrap();
    site.run(&["retry", "--feed", "feed0", "--all"]).exits(0).says("queued");
    site.once().exits(2);
    assert_eq!(rejects("b.csv"), ["3|ID|z;f|waits"]);
}
