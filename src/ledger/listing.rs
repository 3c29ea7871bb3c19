//! Lists of deliveries, for people and for the commands that go through many.

use jiff::Timestamp;

use super::deliveries::entry;
use super::sql::{LIST_SIZE, LedgerSql, placeholders};
use super::{Entry, Ledger};
use crate::db::{Param, Session};
use crate::model::{Outcome, Result};

/// Which deliveries to list. They come newest first.
#[derive(Debug, Clone, Default)]
pub struct Filter<'a> {
    pub id: Option<&'a str>,
    /// None means any.
    pub feeds: Vec<&'a str>,
    pub outcome: Option<Outcome>,
    /// The whole name of the dropped file.
    pub file: Option<&'a str>,
    /// The whole name of one of its members.
    pub member: Option<&'a str>,
    /// Part of the dropped file's name, in any letter case.
    pub containing: Option<&'a str>,
    /// Only those before this id, to page on.
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
    /// Only those whose verdict came at this time or later, or is still to come.
    pub since: Option<Timestamp>,
}

/// The index on feeds serves one feed's deliveries in order. For several, the key's own order is quicker.
pub(super) fn of_feeds(feeds: &[&str]) -> (String, Vec<Param>) {
    let condition = match feeds.len() {
        0 => "1 = 1".into(),
        1 => "FEED = ?".into(),
        // Oracle takes at most 1,000 values in one list.
        _ => {
            let lists = feeds.chunks(LIST_SIZE).map(|names| format!("FEED || '' IN ({})", placeholders(names.len())));
            format!("({})", Vec::from_iter(lists).join(" OR "))
        }
    };
    (condition, feeds.iter().map(|feed| (*feed).into()).collect())
}

impl Ledger {
    pub fn deliveries(&self, session: &mut Session, filter: &Filter, most: usize) -> Result<Vec<Entry>> {
        let like = filter
            .containing
            .map(|part| format!("%{}%", part.replace('!', "!!").replace('%', "!%").replace('_', "!_")));
        let has_member = format!("ID IN (SELECT DELIVERY_ID FROM {} WHERE NAME = ?)", self.table("MEMBERS"));
        let tests = [
            ("ID = ?", filter.id),
            ("STATE = ?", filter.outcome.map(Outcome::as_str)),
            ("FILE_NAME = ?", filter.file),
            (&has_member, filter.member),
            ("UPPER(FILE_NAME) LIKE UPPER(?) ESCAPE '!'", like.as_deref()),
            ("ID < ?", filter.before),
            ("ID > ?", filter.after),
        ];
        let (mut condition, mut params) = of_feeds(&filter.feeds);
        for (test, value) in tests.into_iter().filter_map(|(test, value)| Some((test, value?))) {
            condition = format!("{condition} AND {test}");
            params.push(value.into());
        }
        if let Some(since) = filter.since {
            condition += " AND (FINISHED_AT >= ? OR STATE = 'loading')";
            params.push(since.into());
        }
        let sql = self.select_deliveries(&format!("{condition} ORDER BY ID DESC"));
        session.select_first(most, &sql, &params)?.into_iter().map(entry).collect()
    }

    /// When the feed's latest loaded delivery was committed.
    pub fn last_loaded(&self, session: &mut Session, feed: &str) -> Result<Option<Timestamp>> {
        let filter = Filter { feeds: vec![feed], outcome: Some(Outcome::Loaded), ..Filter::default() };
        Ok(self.deliveries(session, &filter, 1)?.pop().and_then(|entry| entry.report.finished_at))
    }
}
