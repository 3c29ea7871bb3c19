//! The status page. It has no script and no outside asset, and only reads.

mod chart;
mod html;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Semaphore;

use super::{Observer, Setup, blocking, within};
use crate::config::Config;
use crate::ledger::Filter;
use crate::model::{Outcome, Result};
use crate::operate::{Books, sightings};
use html::{Html, html};

const LISTED: usize = 50;
/// After this the page goes without what has not answered.
const PATIENCE: Duration = Duration::from_secs(5);

/// A hung mount keeps one thread, however often the page is asked for.
static INBOX_READERS: Semaphore = Semaphore::const_new(1);

#[derive(Default, Clone)]
struct Query {
    text: String,
    feed: String,
    outcome: String,
    before: String,
    delivery: String,
}

impl Query {
    fn parse(text: &str) -> Self {
        let mut pairs: BTreeMap<_, _> = form_urlencoded::parse(text.as_bytes()).collect();
        let [text, feed, outcome, before, delivery] = ["q", "feed", "outcome", "before", "delivery"]
            .map(|key| pairs.remove(key).unwrap_or_default().trim().replace('\0', ""));
        Self { text, feed, outcome, before, delivery }
    }

    fn is_overview(&self) -> bool {
        [&self.text, &self.outcome, &self.before, &self.delivery].iter().all(|value| value.is_empty())
    }
}

fn given(value: &str) -> Option<&str> {
    Some(value).filter(|value| !value.is_empty())
}

#[derive(Default)]
struct FromLedger {
    last_loaded: BTreeMap<String, Option<Timestamp>>,
    sections: Html,
}

pub async fn render(observer: &Observer, query: &str) -> String {
    let (setup, query) = (observer.setup(), Query::parse(query));
    let (ledger, inboxes) = tokio::join!(
        within(PATIENCE, "the database", ask_ledger(&setup, query.clone())),
        within(PATIENCE, "an inbox", look_in_inboxes(setup.config.clone(), query.clone()))
    );
    let ledger = ledger.unwrap_or_else(|fault| FromLedger {
        sections: views::problem(&format!("The ledger cannot be read: {fault}")),
        ..FromLedger::default()
    });
    let feeds = query
        .delivery
        .is_empty()
        .then(|| views::section("Feeds", views::feeds(&observer.health(), &ledger.last_loaded)));
    let inboxes = inboxes.unwrap_or_else(|fault| views::problem(&format!("The inboxes cannot be searched: {fault}")));
    views::document(&setup.config, &query, html!("{}{}{}", feeds, inboxes, ledger.sections)).to_string()
}

async fn look_in_inboxes(config: Arc<Config>, query: Query) -> Result<Html> {
    if query.text.is_empty() {
        return Ok(Html::default());
    }
    let turn = INBOX_READERS.acquire().await;
    blocking(move || {
        let _turn = turn;
        let mut seen = Vec::new();
        for feed in config.feeds.iter().filter(|feed| given(&query.feed).is_none_or(|name| name == feed.name)) {
            seen.extend(sightings(feed, &query.text)?);
        }
        Ok((!seen.is_empty()).then(|| views::section("Not loaded yet", views::sightings(&seen))).into())
    })
    .await
}

async fn ask_ledger(setup: &Setup, query: Query) -> Result<FromLedger> {
    let (config, (lease, mut session)) = (setup.config.clone(), setup.page_pool.get().await?);
    blocking(move || {
        let read = Books::open(&config, &mut session).and_then(|mut books| read_ledger(&mut books, &config, &query));
        session.rollback();
        lease.give_back(session);
        read
    })
    .await
}

fn read_ledger(books: &mut Books, config: &Config, query: &Query) -> Result<FromLedger> {
    if let Some(id) = given(&query.delivery) {
        let entry = books.deliveries(&Filter { id: Some(id), ..Filter::default() }, 1)?.pop();
        let detail = entry.map(|entry| books.detail(entry)).transpose()?;
        let sections = Html::from(detail.as_ref().map(views::detail)).or("The ledger has no such delivery.");
        return Ok(FromLedger { sections, ..FromLedger::default() });
    }
    let last_loaded = config.feeds.iter().map(|feed| Ok((feed.name.clone(), books.last_loaded(&feed.name)?)));
    let last_loaded = last_loaded.collect::<Result<_>>()?;
    let mut sections = Vec::new();
    if query.is_overview() {
        let this_hour =
            Timestamp::now().round(jiff::TimestampRound::new().smallest(jiff::Unit::Hour).mode(jiff::RoundMode::Floor));
        let first = this_hour.unwrap_or_default() - SignedDuration::from_hours(chart::HOURS - 1);
        let (hours, reasons) = books.activity(first, given(&query.feed))?;
        sections.push(views::section("The last 24 hours", chart::chart(first, &hours)));
        let reasons =
            views::reject_reasons(&reasons[..reasons.len().min(LISTED)]).or("No record was rejected in that time.");
        sections.push(views::section("Rejects by column", reasons));
    }
    sections.push(views::section("Deliveries", listing(books, query)?));
    Ok(FromLedger { last_loaded, sections: Html::from_iter(sections) })
}

fn listing(books: &mut Books, query: &Query) -> Result<Html> {
    let (feeds, before, outcome) =
        (Vec::from_iter(given(&query.feed)), given(&query.before), Outcome::parse(&query.outcome));
    let scope = Filter { feeds, before, outcome, ..Filter::default() };
    let entries = match given(&query.text) {
        Some(text) => books.search(text, &scope, LISTED)?,
        None => books.deliveries(&scope, LISTED)?,
    };
    let older = entries.get(LISTED - 1).map(|last| {
        let pairs = [
            ("q", &*query.text),
            ("feed", &query.feed),
            ("outcome", &query.outcome),
            ("before", last.report.delivery.as_str()),
        ];
        html!(
            "<p><a href='?{}'>Older</a></p>",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
        )
    });
    Ok(html!("{}{}", views::deliveries(&entries).or("The ledger has none that match."), older))
}
