//! Sums over recent deliveries, by the time of their verdicts. The index on states and times finds them.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::Ledger;
use super::listing::{VERDICTS, of_feeds, quoted};
use super::sql::LedgerSql;
use crate::db::{Param, Session};
use crate::model::{DeliveryId, Name, Result};

pub const HOURS: usize = 24;
/// Reasons are summed over this many of the latest members with rejects.
const MEMBERS_SUMMED: usize = 1000;
/// The states whose records count. Those of an undone delivery are gone, and another loader loaded an adopted one's.
const HAS_RECORDS: &str = "IN ('loaded', 'failed', 'held')";
const TROUBLES: &str = "SUM(CASE WHEN STATE = 'failed' THEN 1 ELSE 0 END), SUM(CASE WHEN STATE = 'held' THEN 1 ELSE 0 END), \
    SUM(CASE WHEN STATE IN ('loaded', 'duplicate') THEN GREW ELSE 0 END)";

/// Some deliveries, and their records.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub deliveries: u64,
    pub failed: u64,
    pub held: u64,
    pub incomplete: u64,
    pub loaded: u64,
    pub rejected: u64,
}

impl Tally {
    pub fn troubles(&self) -> u64 {
        self.failed + self.held + self.incomplete
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, more| Self {
            deliveries: sum.deliveries + more.deliveries,
            failed: sum.failed + more.failed,
            held: sum.held + more.held,
            incomplete: sum.incomplete + more.incomplete,
            loaded: sum.loaded + more.loaded,
            rejected: sum.rejected + more.rejected,
        })
    }
}

/// A tally for each hour, the oldest first.
pub type Day = [Tally; HOURS];

#[derive(Debug, Clone)]
pub struct RejectReason {
    pub feed: String,
    pub column: Option<Name>,
    pub cause: String,
    pub records: u64,
    pub latest: DeliveryId,
}

/// Of several feeds, all are summed and the caller picks: that is quicker than testing each row against a long list.
fn of_one_or_all(feeds: &[&str]) -> (String, Vec<Param>) {
    of_feeds(if feeds.len() == 1 { feeds } else { &[] })
}

impl Ledger {
    /// Each feed's day that starts at `first`, which is a whole hour. A feed that had no delivery is left out.
    pub fn days(&self, session: &mut Session, first: Timestamp, feeds: &[&str]) -> Result<HashMap<String, Day>> {
        let (condition, mut params) = of_one_or_all(feeds);
        params.push(first.into());
        let hour =
            if self.is_sqlite { "SUBSTR(FINISHED_AT, 1, 13)" } else { "TO_CHAR(FINISHED_AT, 'YYYY-MM-DD HH24')" };
        let records = |column| format!("SUM(CASE WHEN STATE {HAS_RECORDS} THEN {column} ELSE 0 END)");
        let sql = format!(
            "SELECT FEED, {hour}, COUNT(*), {TROUBLES}, {}, {} FROM {} WHERE {condition} AND STATE IN ({}) \
             AND FINISHED_AT >= ? GROUP BY FEED, {hour}",
            records("RECORDS_LOADED"),
            records("RECORDS_REJECTED"),
            self.table("DELIVERIES"),
            quoted(&VERDICTS)
        );
        let name = |index| (first + SignedDuration::from_hours(index as i64)).strftime("%Y-%m-%d %H").to_string();
        let names: [String; HOURS] = std::array::from_fn(name);
        let mut days = HashMap::<_, Day>::new();
        for mut row in session.select(&sql, &params)? {
            let (feed, hour) = (row.text(), row.text());
            let tally = Tally {
                deliveries: row.number()?,
                failed: row.number()?,
                held: row.number()?,
                incomplete: row.number()?,
                loaded: row.number()?,
                rejected: row.number()?,
            };
            // A replica whose clock is ahead may have begun the next hour.
            let slot = &mut days.entry(feed).or_default()[names.binary_search(&hour).unwrap_or(HOURS - 1)];
            *slot = [*slot, tally].into_iter().sum();
        }
        Ok(feeds.iter().filter_map(|feed| days.remove_entry(*feed)).collect())
    }

    /// How many deliveries stand as failed, held or incomplete, of those since that time; and as failed or held, of the older ones.
    pub fn troubles(&self, session: &mut Session, since: Timestamp, feeds: &[&str]) -> Result<[Tally; 2]> {
        let (condition, mut params) = of_feeds(feeds);
        params.push(since.into());
        let mut count = |test: &str| -> Result<Tally> {
            let table = self.table("DELIVERIES");
            let sql = format!("SELECT {TROUBLES} FROM {table} WHERE {condition} AND {test}");
            let Some(mut row) = session.select(&sql, &params)?.pop() else { return Ok(Tally::default()) };
            Ok(Tally { failed: row.number()?, held: row.number()?, incomplete: row.number()?, ..Tally::default() })
        };
        let recent = "STATE IN ('failed', 'held', 'loaded', 'duplicate') AND FINISHED_AT >= ? \
            AND (GREW = 1 OR STATE || '' IN ('failed', 'held'))";
        Ok([count(recent)?, count("STATE IN ('failed', 'held') AND FINISHED_AT < ?")?])
    }

    /// The commonest first.
    pub fn reject_reasons(&self, session: &mut Session, since: Timestamp, feeds: &[&str]) -> Result<Vec<RejectReason>> {
        let (condition, mut params) = of_feeds(feeds);
        params.push(since.into());
        let sql = format!(
            "SELECT D.ID, D.FEED, M.REJECTS FROM {} D JOIN {} M ON M.DELIVERY_ID = D.ID WHERE {condition} \
             AND D.STATE {HAS_RECORDS} AND D.FINISHED_AT >= ? AND D.RECORDS_REJECTED > 0 AND M.REJECTS IS NOT NULL \
             ORDER BY D.FINISHED_AT DESC",
            self.table("DELIVERIES"),
            self.table("MEMBERS")
        );
        let mut sums = BTreeMap::new();
        for mut row in session.select_first(MEMBERS_SUMMED, &sql, &params)? {
            let (id, feed) = (row.id(), row.text());
            for kind in row.rejects()? {
                sums.entry((feed.clone(), kind.column, kind.cause)).or_insert((0, id.clone())).0 += kind.count;
            }
        }
        let reason = |((feed, column, cause), (records, latest))| RejectReason { feed, column, cause, records, latest };
        let mut reasons: Vec<RejectReason> = sums.into_iter().map(reason).collect();
        reasons.sort_by_key(|reason| std::cmp::Reverse(reason.records));
        Ok(reasons)
    }
}
