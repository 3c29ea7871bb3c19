//! What a delivery and its refused rows cost, counted on the wire.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::support::{ITEMS_RULE, Site, assert_has, oracle_server};

/// Sends the site's commands through a relay, which counts the times that the server answers a client.
fn count_round_trips(site: &mut Site) -> Arc<AtomicUsize> {
    let server = oracle_server();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    site.database = site.database.replace(&server, &listener.local_addr().unwrap().to_string());
    let trips = Arc::new(AtomicUsize::new(0));
    let counter = trips.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (ends, is_asking) = ([client, TcpStream::connect(&server).unwrap()], Arc::new(AtomicBool::new(false)));
            for (is_client, from, to) in [(true, 0, 1), (false, 1, 0)] {
                let [mut from, mut to] = [from, to].map(|end| ends[end].try_clone().unwrap());
                let (trips, is_asking) = (counter.clone(), is_asking.clone());
                std::thread::spawn(move || {
                    _ = to.set_nodelay(true);
                    let mut buffer = [0; 16 << 10];
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        trips.fetch_add(usize::from(is_asking.swap(is_client, SeqCst) && !is_client), SeqCst);
                        _ = to.write_all(&buffer[..length]);
                    }
                    _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
    trips
}

/// With `dropload sqlldr`, which has no ledger, so that other tests' work cannot change the count.
fn trips_to_load(control: &str, lines: impl Iterator<Item = String>, exit_code: i32) -> (Site, usize) {
    let mut site = Site::with_items("");
    site.sql("CREATE TABLE T0_NOTES (NAME VARCHAR2(10) UNIQUE)");
    site.write_text("items.ctl", control);
    site.write("items.dat", String::from_iter(lines));
    let trips = count_round_trips(&mut site);
    let relay = site.database.split(['@', '\'']).nth(2).unwrap();
    let userid = format!("userid={}@{relay}", site.userid().rsplit_once('@').unwrap().0);
    site.finish(site.command_named_sqlldr().args([&userid, "control=items", "errors=1000"])).exits(exit_code);
    let trips = trips.load(SeqCst);
    (site, trips)
}

#[test]
fn one_row_in_a_hundred_refused_takes_a_few_more_round_trips_than_none() {
    let lines = |every: usize| (1..=10_000).map(move |id| format!("{},n{id}\n", if id % every == 0 { 1 } else { id }));
    let (_, clean) = trips_to_load(crate::support::ITEMS_CONTROL, lines(usize::MAX), 0);
    let (site, refused) = trips_to_load(crate::support::ITEMS_CONTROL, lines(100), 2);
    println!("round trips: {clean} for the clean file, {refused} with 1% refused");
    assert!(refused <= clean + 5 && refused <= 2 * clean, "{refused} against {clean}");
    assert_eq!(site.count("T0_ITEMS"), 9900);
    assert_eq!(site.read("items.bad"), String::from_iter(lines(100).skip(99).step_by(100)));
    assert_eq!(site.read("items.log").matches("Rejected - Error on table T0_ITEMS.\nORA-00001").count(), 100);
}

#[test]
fn more_refusals_in_two_tables_take_about_as_many_round_trips() {
    let control = "LOAD DATA APPEND INTO TABLE T0_ITEMS FIELDS TERMINATED BY ',' (ID) \
        INTO TABLE T0_NOTES FIELDS TERMINATED BY ',' (NAME)";
    let [few, many] = [100, 10].map(|every: usize| {
        let line = |id: usize| match id % every {
            0 => format!("1,n{id}\n"),
            5 => format!("{id},n1\n"),
            _ => format!("{id},n{id}\n"),
        };
        let (site, trips) = trips_to_load(control, (1..=300).map(line), 2);
        assert_eq!([site.count("T0_ITEMS"), site.count("T0_NOTES")], [300 - 600 / every; 2]);
        trips
    });
    assert!(many <= few + 2, "{many} for 60 refusals, against {few} for 6");
}

#[test]
fn each_refusal_in_a_batch_has_its_own_error() {
    let site = Site::with_items("");
    site.sql(
        "CREATE TRIGGER T0_PICKY BEFORE INSERT ON T0_ITEMS FOR EACH ROW BEGIN \
        IF :NEW.ID > 90 THEN RAISE_APPLICATION_ERROR(-20001, 'no room for ' || :NEW.ID); END IF; END;",
    );
    site.feed("", ITEMS_RULE);
    site.drop_zip("a.zip", &[("a.txt", "1,a\n91,b\n1,c\n,d\n92,e\n,f\n2,g\n")]);
    site.once().exits(2);
    assert_eq!(site.rows("SELECT NAME FROM T0_ITEMS ORDER BY ID"), ["a", "g"]);
    let log = site.disown(&site.archived()[0].text("a.txt.log"));
    for (record, error) in [
        (2, ".\nORA-20001: no room for 91"),
        (3, ".\nORA-00001"),
        (4, ", column ID.\nORA-01400"),
        (5, ".\nORA-20001: no room for 92"),
        (6, ", column ID.\nORA-01400"),
    ] {
        assert_has(&log, &format!("Record {record}: Rejected - Error on table T0_ITEMS{error}"));
    }
}

/// More records than one batch takes, with a refused one at each of these lines.
fn several_batches(first_id: usize, refused_lines: &[usize]) -> String {
    let padding = " ".repeat(240);
    let id = |line: usize| first_id + if refused_lines.contains(&line) { 1 } else { line };
    (1..=5000).map(|line| format!("{padding}{},n\n", id(line))).collect()
}

/// The agent's own look-ups go on beside the load, so this counts the load's statements and not all the round trips.
#[test]
fn a_clean_delivery_sends_the_ledger_three_blocks_and_no_savepoint_of_its_own() {
    let site = Site::with_items("");
    site.send("first.zip", &[("first.txt", "0,a\n")]);
    let proxy = site.connect_through_proxy();
    proxy.listen_in();
    site.send("a.zip", &[("a.txt", &several_batches(0, &[]))]);
    assert_eq!(site.count("T0_ITEMS"), 5001);
    let heard = proxy.heard();
    assert_eq!(
        ["COMMIT WRITE WAIT", "SAVEPOINT DROPLOAD_BATCH; END;", "SAVEPOINT"].map(|text| heard.matches(text).count()),
        [2, 1, 1]
    );
    assert_eq!(heard.matches("FOR UPDATE NOWAIT").count(), heard.matches("FOR UPDATE NOWAIT; END;").count());
}

#[test]
fn a_refusal_in_a_batch_with_no_savepoint_loses_and_doubles_nothing() {
    for settings in ["", "transaction = 'member'"] {
        let site = Site::with_items(settings);
        let filed = site.send("a.zip", &[("a.txt", &several_batches(0, &[4900])), ("b.txt", "9001,a\n9001,b\n")]);
        assert_eq!((filed.field("outcome"), site.count("T0_ITEMS")), ("loaded", 5000));
        assert_eq!(filed.text("a.txt.bad").trim(), "1,n");
        assert_eq!(filed.text("a.txt.log").matches("Record 4900: Rejected").count(), 1);
        assert_eq!(filed.text("b.txt.bad"), "9001,b\n");
        site.run(&["verify"]).exits(0);
    }
}
