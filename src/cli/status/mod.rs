//! `dropload status`.

mod feeds;

use clap::Args;
use jiff::{Timestamp, ZonedDateTime};

use super::text::{counted, outcome_line, printable};
use super::{Reporting, Status, print_json};
use crate::config::Config;
use crate::ledger::{Action, Filter};
use crate::model::{Counts, Fault, Outcome, Result, ago};
use crate::operate::{Detail, past_time, sightings};

const USUAL_LIMIT: u32 = 10;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    reporting: Reporting,
    /// Show this in detail: a delivery's id, or all or part of the name of a file or member
    #[arg(value_name = "DELIVERY|FILE")]
    subject: Option<String>,
    /// Only this feed
    #[arg(long, value_name = "NAME")]
    feed: Option<String>,
    /// All deliveries since then: "7d", "06:00", "2027-03-01" or "2027-03-01T06:00Z". With no zone, it is this host's
    #[arg(long, value_name = "TIME", value_parser = |text: &str| past_time(text, &ZonedDateTime::now()))]
    since: Option<Timestamp>,
    /// How many deliveries to show, for each feed [default: 10, or all with --since]
    #[arg(long, value_name = "COUNT")]
    limit: Option<u32>,
}

impl Arguments {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(if self.since.is_some() { u32::MAX } else { USUAL_LIMIT }) as usize
    }
}

pub fn main(arguments: &Arguments) -> Result<Status> {
    let config = arguments.reporting.config.load()?;
    let mut names = Vec::from_iter(config.feed_names());
    if let Some(wanted) = &arguments.feed {
        names.retain(|name| name == wanted);
        if names.is_empty() {
            config.feed(wanted)?;
        }
    }
    names.sort_unstable();
    match &arguments.subject {
        Some(subject) => show_subject(arguments, &config, &names, subject),
        None => feeds::show(arguments, &config, &names),
    }
}

fn show_subject(arguments: &Arguments, config: &Config, names: &[&str], subject: &str) -> Result<Status> {
    let feeds = names.iter().filter_map(|name| config.feed(name).ok());
    let in_inboxes: Vec<_> = feeds.flat_map(|feed| sightings(feed, subject)).flatten().collect();
    let details: Vec<Detail> = super::with_books(config, |books| {
        let feeds = Vec::from_iter(arguments.feed.as_deref());
        let scope = Filter { feeds, since: arguments.since, ..Filter::default() };
        books.search(subject, &scope, arguments.limit())?.into_iter().map(|entry| books.detail(entry)).collect()
    })?;
    if arguments.reporting.json {
        print_json(&serde_json::json!({ "deliveries": details, "in_inbox": in_inboxes }));
    } else {
        for seen in &in_inboxes {
            say!("{}\n", printable(&format!("{} (feed {}): {}", seen.file, seen.feed, seen.state)));
        }
        details.iter().for_each(print_detail);
        let is_waiting_in = |feed: &&str| {
            let is_loading = |detail: &Detail| detail.report.outcome == Outcome::Loading && detail.report.feed == *feed;
            details.iter().any(is_loading) || in_inboxes.iter().any(|seen| seen.feed == *feed)
        };
        feeds::show_states(config, &Vec::from_iter(names.iter().copied().filter(is_waiting_in)));
    }
    if details.is_empty() && in_inboxes.is_empty() {
        return Err(Fault::setup(format!("neither the ledger nor an inbox has {subject}")));
    }
    Ok(Status::Success)
}

fn print_detail(Detail { report, folder, history }: &Detail) {
    let mut lines = vec![format!("delivery {} of feed {}, {} bytes", report.delivery, report.feed, report.bytes)];
    let ended = report.finished_at.map_or(String::new(), |at| format!(", ended {at:.0} ({})", ago(at)));
    lines.push(format!("began {:.0}{ended}", report.started_at));
    lines.extend(folder.as_ref().map(|folder| format!("in {}", folder.display())));
    lines.extend(report.grew.then(|| "the file changed after its verdict, and what changed was not loaded".into()));
    for member in &report.members {
        let Counts { read, loaded, rejected, discarded, .. } = member.counts;
        let counts = format!("{read} read, {loaded} loaded, {rejected} rejected, {discarded} discarded");
        lines.push(format!("{}: {}, {counts}", member.name, member.outcome));
        lines.extend(
            member.reason.iter().filter(|own| report.reason.as_ref() != Some(own)).map(|reason| format!("  {reason}")),
        );
        lines.extend(member.tables.iter().map(|table| format!("  {}: {}", table.table, counted(table.loaded, "row"))));
        for kind in &member.rejects {
            let column = kind.column.as_ref().map_or(String::new(), |column| format!("column {column}: "));
            lines
                .push(format!("  {} rejected, first record {}: {column}{}", kind.count, kind.first_record, kind.cause));
        }
    }
    lines.extend(history.iter().map(action_line));
    lines.extend(report.next_step());
    say!("{}", outcome_line(report));
    lines.iter().for_each(|line| say!("  {}", printable(line)));
    say!();
}

fn action_line(Action { at, by, action, detail }: &Action) -> String {
    format!("{at:.0} {action} by {by}: {}", detail.as_deref().unwrap_or_default())
}
