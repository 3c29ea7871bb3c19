//! The page's parts. Reports hold no field values, so neither does the page.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Query;
use super::html::{Html, html};
use crate::config::Config;
use crate::ledger::{Entry, RejectReason};
use crate::model::{DeliveryId, MemberReport, Name, Outcome, Report, VERSION, ago, without_figures};
use crate::observe::health::{Concern, Health};
use crate::operate::{Detail, Sighting};

const OUTCOMES: [Outcome; 6] =
    [Outcome::Loaded, Outcome::Failed, Outcome::Held, Outcome::Duplicate, Outcome::Undone, Outcome::Adopted];

pub fn document(config: &Config, query: &Query, body: Html) -> Html {
    let option = |value: &str, chosen: &str| html!("<option{}>{}", (value == chosen).then_some(" selected"), value);
    html!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>dropload</title><link rel=icon href=data:,><style>{}</style><header><h1><a href=.>dropload</a></h1>\
         <form role=search><input type=search name=q value='{}' aria-label=Search placeholder='Did my file load? Type its name'>\
         <select name=feed aria-label=Feed><option value=''>all feeds{}</select>\
         <select name=outcome aria-label=Outcome><option value=''>any outcome{}</select><button>Search</button></form></header>\
         <main>{}</main><footer>dropload {}, as of {}. Times are in UTC.</footer></html>",
        Html::trusted(include_str!("style.css")),
        &query.text,
        Html::from_iter(config.feeds.iter().map(|feed| option(&feed.name, &query.feed))),
        Html::from_iter(OUTCOMES.map(|outcome| option(outcome.as_str(), &query.outcome))),
        body,
        VERSION,
        time(Timestamp::now()),
    )
}

pub fn section(title: &str, body: Html) -> Html {
    html!("<section><h2>{}</h2>{}</section>", title, body)
}

pub fn problem(message: &str) -> Html {
    html!("<p class=bad role=alert>{}</p>", message)
}

fn time(at: Timestamp) -> Html {
    html!("<time title='{}'>{}</time>", ago(at), at.strftime("%Y-%m-%d %H:%M:%S").to_string())
}

fn link(id: &DeliveryId, text: &str) -> Html {
    html!("<a href='?delivery={}'>{}</a>", id.as_str(), text)
}

fn badge(outcome: Outcome, rejected: u64) -> Html {
    let class = match outcome {
        Outcome::Loaded if rejected == 0 => "good",
        Outcome::Loaded | Outcome::Held => "warn",
        Outcome::Failed => "bad",
        _ => "dim",
    };
    html!("<b class={}>{}</b>", class, outcome.as_str())
}

/// `last_loaded` lacks the feeds that the ledger could not be asked about.
pub fn feeds(feeds: &[Health], last_loaded: &BTreeMap<String, Option<Timestamp>>) -> Html {
    let concern = |it: &Concern| {
        let class = if it.state.needs_a_person() { "bad" } else { "dim" };
        html!("<p><b class={}>{}</b> {} {}", class, it.state.to_string(), it.reason.as_ref(), it.advice.as_ref())
    };
    let row = |health: &Health| {
        html!(
            "<tr><td><a href='?feed={}'>{}</a><td>{}{}<td class=n>{}<td>{}",
            &health.feed,
            &health.feed,
            health.concerns.is_empty().then(|| html!("<b class=good>working</b>")),
            Html::from_iter(health.concerns.iter().map(concern)),
            health.waiting as u64,
            last_loaded.get(&health.feed).map(|at| at.map_or("never".into(), ago)),
        )
    };
    Html::table(&["Feed", "State", "#Waiting", "Last loaded"], feeds.iter().map(row))
}

pub fn sightings(seen: &[Sighting]) -> Html {
    let row = |seen: &Sighting| html!("<tr><td>{}<td>{}<td>{}", &seen.feed, &seen.file, &seen.state);
    Html::table(&["Feed", "File in the inbox", "State"], seen.iter().map(row))
}

pub fn deliveries(entries: &[Entry]) -> Html {
    let row = |Entry { report, .. }: &Entry| {
        html!(
            "<tr><td>{}<td>{}<td>{}<td>{}<td class=n>{}<td class=n>{}<td>{}",
            time(report.finished_at.unwrap_or(report.started_at)),
            &report.feed,
            link(&report.delivery, &report.file),
            badge(report.outcome, report.counts.rejected),
            report.counts.loaded,
            report.counts.rejected,
            report.reason.as_deref().map(without_figures),
        )
    };
    Html::table(&["Time", "Feed", "File", "Outcome", "#Loaded", "#Rejected", "Reason"], entries.iter().map(row))
}

pub fn reject_reasons(reasons: &[RejectReason]) -> Html {
    let row = |reason: &RejectReason| {
        let (column, latest) = (reason.column.as_ref().map(Name::as_str), link(&reason.latest, reason.latest.as_str()));
        html!("<tr><td>{}<td>{}<td>{}<td class=n>{}<td>{}", &reason.feed, column, &reason.cause, reason.records, latest)
    };
    Html::table(&["Feed", "Column", "Cause", "#Records", "Latest delivery"], reasons.iter().map(row))
}

pub fn detail(Detail { report, folder, history }: &Detail) -> Html {
    let fact = |(name, value): (&str, Option<Html>)| value.map(|value| html!("<dt>{}<dd>{}", name, value));
    let facts = [
        ("Outcome", Some(badge(report.outcome, report.counts.rejected))),
        ("Reason", report.reason.as_deref().map(without_figures).map(Html::from)),
        ("Warning", report.grew.then(|| "The file changed after its verdict, and what changed was not loaded.".into())),
        ("What to do", report.next_step().map(Html::from)),
        ("Delivery", Some(html!("{} of feed {}", report.delivery.as_str(), &report.feed))),
        ("Size", Some(html!("{} bytes", report.bytes))),
        ("Began", Some(time(report.started_at))),
        ("Ended", report.finished_at.map(time)),
        ("Folder", folder.as_ref().map(|folder| folder.display().to_string().into())),
    ];
    let action = |done: &crate::ledger::Action| {
        html!(
            "<tr><td>{}<td>{}<td>{}<td>{}",
            time(done.at),
            &done.action,
            &done.by,
            done.detail.as_deref().map(without_figures)
        )
    };
    Html::from_iter([
        section(&report.file, html!("<dl>{}</dl>", Html::from_iter(facts.into_iter().filter_map(fact)))),
        section("Members", members(report).or("None was read.")),
        section("Rejects by column", rejects(report).or("No record was rejected.")),
        section(
            "History",
            Html::table(&["Time", "Action", "By", "Detail"], history.iter().map(action))
                .or("Nothing since its verdict."),
        ),
    ])
}

fn members(report: &Report) -> Html {
    let row = |member: &MemberReport| {
        let tables: Vec<String> = member.tables.iter().map(|table| table.table.to_string()).collect();
        html!(
            "<tr><td>{}<td>{}<td>{}<td class=n>{}<td class=n>{}<td class=n>{}<td class=n>{}<td>{}",
            &member.name,
            badge(member.outcome, member.counts.rejected),
            tables.join(", "),
            member.counts.read,
            member.counts.loaded,
            member.counts.rejected,
            member.counts.discarded,
            member.reason.as_ref().filter(|own| report.reason.as_ref() != Some(own)).map(|own| without_figures(own)),
        )
    };
    let headings = ["Member", "Outcome", "Tables", "#Read", "#Loaded", "#Rejected", "#Discarded", "Reason"];
    Html::table(&headings, report.members.iter().map(row))
}

fn rejects(report: &Report) -> Html {
    let rows = report.members.iter().flat_map(|member| {
        member.rejects.iter().map(|kind| {
            let column = kind.column.as_ref().map(Name::as_str);
            html!(
                "<tr><td>{}<td>{}<td>{}<td class=n>{}<td class=n>{}",
                &member.name,
                column,
                &kind.cause,
                kind.count,
                kind.first_record
            )
        })
    });
    Html::table(&["Member", "Column", "Cause", "#Records", "#First record"], rows)
}
