//! Lists of deliveries, for people and for the commands that go through many.

mod names;
mod standing;
mod timeline;

use std::collections::HashMap;

use jiff::Timestamp;

pub use names::folded;
pub use standing::Standing;
pub use timeline::{Listed, Mark, Selection};
pub(super) use timeline::{VERDICTS, quoted};

use super::deliveries::entry;
use super::sql::{LIST_SIZE, LedgerSql, padded_list, placeholders};
use super::{Entry, Ledger};
use crate::db::{Param, Session};
use crate::model::{Outcome, Result};

/// So many feeds are asked about in one statement.
const FEEDS_AT_ONCE: usize = 64;

/// Which deliveries to list. They come by their ids, the newest first.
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
    /// Only those before this id, to page on.
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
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
        let has_member = format!("ID IN (SELECT DELIVERY_ID FROM {} WHERE NAME = ?)", self.table("MEMBERS"));
        let tests = [
            ("ID = ?", filter.id),
            ("STATE = ?", filter.outcome.map(Outcome::as_str)),
            ("FILE_NAME = ?", filter.file),
            (&has_member, filter.member),
            ("ID < ?", filter.before),
            ("ID > ?", filter.after),
        ];
        let (mut condition, mut params) = of_feeds(&filter.feeds);
        for (test, value) in tests.into_iter().filter_map(|(test, value)| Some((test, value?))) {
            condition = format!("{condition} AND {test}");
            params.push(value.into());
        }
        let sql = self.select_deliveries(&format!("{condition} ORDER BY ID DESC"));
        session.select_first(most, &sql, &params)?.into_iter().map(entry).collect()
    }

    /// When the feed's latest loaded delivery was committed.
    pub fn last_loaded(&self, session: &mut Session, feed: &str) -> Result<Option<Timestamp>> {
        Ok(self.last_loads(session, &[feed])?.remove(feed))
    }

    /// The same for many feeds. Those that have loaded nothing are left out.
    pub fn last_loads(&self, session: &mut Session, feeds: &[&str]) -> Result<HashMap<String, Timestamp>> {
        let (table, one) = (self.table("DELIVERIES"), self.first_rows(1));
        let latest = format!(
            "SELECT * FROM (SELECT FEED, FINISHED_AT FROM {table} WHERE FEED = ? AND STATE || '' = 'loaded' \
             AND FINISHED_AT IS NOT NULL ORDER BY FINISHED_AT DESC {one}) L"
        );
        let mut times = HashMap::new();
        for names in feeds.chunks(FEEDS_AT_ONCE).map(padded_list) {
            for mut row in session.select(&vec![latest.as_str(); names.len()].join(" UNION ALL "), &names)? {
                times.insert(row.text(), row.time()?);
            }
        }
        Ok(times)
    }

    /// The end of a subquery that gives only so many rows.
    fn first_rows(&self, count: usize) -> String {
        if self.is_sqlite { format!("LIMIT {count}") } else { format!("FETCH FIRST {count} ROWS ONLY") }
    }
}
