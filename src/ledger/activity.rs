//! Sums over recent deliveries. Ids start with their time, so these read only a range of the key.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Ledger;
use super::listing::of_feeds;
use super::sql::{LedgerSql, Values};
use crate::db::{Param, Session};
use crate::model::{DeliveryId, Name, Result};

/// Reasons are summed over this many of the latest members with rejects.
const MEMBERS_SUMMED: usize = 1000;

/// The deliveries claimed in one hour.
#[derive(Debug, Clone, Copy, Default)]
pub struct Hour {
    pub start: Timestamp,
    pub deliveries: u64,
    pub in_error: u64,
    pub loaded: u64,
    pub rejected: u64,
}

#[derive(Debug, Clone)]
pub struct RejectReason {
    pub feed: String,
    pub column: Option<Name>,
    pub cause: String,
    pub records: u64,
    pub latest: DeliveryId,
}

fn recent(since: Timestamp, feeds: &[&str]) -> (String, Vec<Param>) {
    let (condition, mut params) = of_feeds(feeds);
    params.push(DeliveryId::first_at(since).as_str().into());
    (format!("{condition} AND D.ID >= ?"), params)
}

impl Ledger {
    /// Oldest first, and only those with deliveries.
    pub fn hours(&self, session: &mut Session, since: Timestamp, feeds: &[&str]) -> Result<Vec<Hour>> {
        let (condition, params) = recent(since, feeds);
        let sql = format!(
            "SELECT SUBSTR(D.ID, 1, 11), COUNT(*), SUM(CASE WHEN D.STATE IN ('failed', 'held') THEN 1 ELSE 0 END), \
             SUM(D.RECORDS_LOADED), SUM(D.RECORDS_REJECTED) FROM {} D WHERE {condition} AND D.STATE <> 'adopted' \
             GROUP BY SUBSTR(D.ID, 1, 11) ORDER BY 1",
            self.table("DELIVERIES")
        );
        let hour = |mut row: Values| {
            Ok(Hour {
                start: row.required("a delivery's id", |hour| {
                    Timestamp::strptime("%Y%m%d-%H%z", format!("{hour}+0000")).ok()
                })?,
                deliveries: row.number()?,
                in_error: row.number()?,
                loaded: row.number()?,
                rejected: row.number()?,
            })
        };
        session.select(&sql, &params)?.into_iter().map(hour).collect()
    }

    /// The commonest first.
    pub fn reject_reasons(&self, session: &mut Session, since: Timestamp, feeds: &[&str]) -> Result<Vec<RejectReason>> {
        let (condition, params) = recent(since, feeds);
        let sql = format!(
            "SELECT D.ID, D.FEED, M.REJECTS FROM {} D JOIN {} M ON M.DELIVERY_ID = D.ID \
             WHERE {condition} AND D.RECORDS_REJECTED > 0 AND D.STATE <> 'adopted' AND M.REJECTS IS NOT NULL ORDER BY D.ID DESC",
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
