//! The status page and `status`.

use serde_json::Value;

use crate::support::{Agent, ITEMS_RULE, Site, assert_has, wait_until};

fn feed_status(site: &Site, arguments: &[&str]) -> Value {
    site.run(&[&["status", "--json"], arguments].concat()).exits(0).json()["feeds"][0].clone()
}

/// Lets `status` find the agent, which chose its own port.
fn point_at(site: &Site, agent: &Agent) {
    site.write("dropload.toml", site.read("dropload.toml").replace("127.0.0.1:0", &agent.address));
}

#[test]
fn status_shows_a_pause_a_gap_and_the_feeds_history_with_no_agent() {
    let site = Site::with_items("name_pattern = '(?<seq>\\d+)'\norder = '{seq}'\ngapless = true");
    site.drop_zip("1.zip", &[("1.txt", "1,a\n")]);
    site.once().exits(0);
    site.drop_zip("3.zip", &[("3.txt", "3,c\n")]);
    site.run(&["pause", "feed0", "--reason", "month end"]).exits(0);
    site.run(&["status"])
        .exits(0)
        .says("Feed feed0: gap (number 2 has not come")
        .says("dropload pass-over feed0 2")
        .says("also suspended (paused by")
        .says("dropload resume feed0")
        .says("until it is resumed: month end");
    let feed = feed_status(&site, &[]);
    assert_eq!([&feed["state"], &feed["suspension"]["reason"]], ["gap", "month end"]);
    assert_eq!((&feed["gaps"][0]["missing"], &feed["history"][0]["action"]), (&2.into(), &"pause".into()));
}

#[test]
fn status_since_lists_every_delivery_from_that_time_on() {
    let site = Site::with_items("");
    (0..12).for_each(|id| site.drop_zip(&format!("{id}.zip"), &[(&format!("{id}.txt"), &format!("{id},a\n"))]));
    site.once().exits(0);
    site.sql("UPDATE DROPLOAD_DELIVERIES SET FINISHED_AT = '2020-02-03 04:05:06' WHERE FILE_NAME = '0.zip'");
    let listed = |arguments: &[&str]| feed_status(&site, arguments)["recent"].as_array().unwrap().len();
    assert_eq!([listed(&[]), listed(&["--since", "7d"]), listed(&["--since", "2020-02-01"])], [10, 11, 12]);
    assert_eq!([listed(&["--since", "2020-02-03T04:05:07Z"]), listed(&["--since", "1h", "--limit", "3"])], [11, 3]);
    site.run(&["status", "--since", "yesterday"]).exits(1).says("write a time such as 7d");
}

#[test]
fn a_failing_source_and_a_late_delivery_are_not_called_working() {
    let site = Site::with_items("");
    let source = "[[feeds.feed0.source]]\ntype = 'folder'\npath = 'absent'\ninterval = '1s'";
    site.feed("expect = { every = '1ms' }", &format!("{ITEMS_RULE}\n{source}"));
    let agent = site.start();
    let is_in = |state: &str| agent.metric(&format!("dropload_feed_state{{feed=\"feed0\",state=\"{state}\"}}")) == 1.0;
    wait_until("both show", || is_in("source_failing") && is_in("overdue") && agent.get("/readyz").0 == 200);
    assert!(!is_in("working"));
    let page = agent.get("/").1;
    ["source failing", "is expected every 1ms"].iter().for_each(|text| assert_has(&page, text));
    point_at(&site, &agent);
    site.run(&["status"]).exits(0).says("Feed feed0: source failing (its folder source").says("also overdue");

    let other = Site::with_items("");
    point_at(&other, &agent);
    other.run(&["status"]).exits(0).says("Feed feed0: unknown (the agent at").says("does not run this feed");
}
