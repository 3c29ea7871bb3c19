//! Deliveries as people look through them: by the time of their verdicts, so that a retried one comes to the top.
//!
//! Each state is read by a query of its own, which the index on states and times serves in order, and the answers are
//! merged. So a page costs the same however large the ledger is.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{Standing, of_feeds};
use crate::db::{Param, Session};
use crate::ledger::deliveries::entry;
use crate::ledger::sql::{LIST_SIZE, LedgerSql, padded_list, placeholders};
use crate::ledger::{Entry, Ledger};
use crate::model::{DeliveryId, Outcome, Report, Result};

pub(in crate::ledger) const VERDICTS: [Outcome; 6] =
    [Outcome::Loaded, Outcome::Duplicate, Outcome::Held, Outcome::Failed, Outcome::Undone, Outcome::Adopted];

/// A member's path, after the name of the dropped file that it came in if that is one of a set.
const MEMBER_NAMES: &str = "COALESCE(M.FILE_NAME, ' ') || ' ' || COALESCE(M.MEMBER_PATH, M.NAME)";

/// A delivery's place in the timeline. Those with no verdict are the newest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Finished(Timestamp, DeliveryId),
    Loading(DeliveryId),
}

impl Mark {
    pub fn of(report: &Report) -> Self {
        match report.finished_at.filter(|_| report.outcome != Outcome::Loading) {
            Some(time) => Self::Finished(time, report.delivery.clone()),
            None => Self::Loading(report.delivery.clone()),
        }
    }
}

/// Which deliveries a person wants to see.
#[derive(Debug, Clone, Default)]
pub struct Selection<'a> {
    /// None means any.
    pub feeds: Vec<&'a str>,
    /// Some take in more than those that have this standing: see [`states_and_test`](Ledger::states_and_test).
    pub standing: Option<Standing>,
    /// Part of the name of the dropped file, or of one of its members.
    pub name: Option<&'a str>,
    /// Part of the sender's name.
    pub sender: Option<&'a str>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Where to go on from.
    pub mark: Option<&'a Mark>,
    /// Whether to go from the mark towards the newer ones.
    pub goes_forward: bool,
}

impl Selection<'_> {
    /// Whether each delivery in the time has to be looked at, since no index can find those that are wanted.
    pub fn needs_a_scan(&self) -> bool {
        self.name.is_some() || self.sender.is_some() || self.standing == Some(Standing::Replaced)
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Listed {
    #[serde(flatten, serialize_with = "report_of")]
    pub entry: Entry,
    pub standing: Standing,
    pub sender: Option<String>,
}

fn report_of<S: serde::Serializer>(entry: &Entry, serializer: S) -> Result<S::Ok, S::Error> {
    entry.report.serialize(serializer)
}

#[derive(Clone)]
struct Condition(String, Vec<Param>);

impl Condition {
    fn and(mut self, test: &str, params: impl IntoIterator<Item = Param>) -> Self {
        self.0 = format!("{} AND {test}", self.0);
        self.1.extend(params);
        self
    }
}

impl Ledger {
    fn with_member(&self, test: &str) -> String {
        format!("EXISTS (SELECT 1 FROM {} M WHERE M.DELIVERY_ID = ID AND {test})", self.table("MEMBERS"))
    }

    /// `Loaded` takes in those with rejects and those since replaced, and `Rejects` the failed and held ones that have any.
    fn states_and_test(&self, standing: Option<Standing>) -> (Vec<Outcome>, String) {
        let only = |outcome| (vec![outcome], "1 = 1".into());
        match standing {
            None => ([&VERDICTS[..], &[Outcome::Loading]].concat(), "1 = 1".into()),
            Some(Standing::Loaded) => (vec![Outcome::Loaded], "GREW = 0".into()),
            Some(Standing::Duplicate) => (vec![Outcome::Duplicate], "GREW = 0".into()),
            Some(Standing::Incomplete) => (vec![Outcome::Loaded, Outcome::Duplicate], "GREW = 1".into()),
            Some(Standing::Rejects) => {
                (vec![Outcome::Loaded, Outcome::Failed, Outcome::Held], "RECORDS_REJECTED > 0".into())
            }
            Some(Standing::Replaced | Standing::PartlyReplaced) => {
                (vec![Outcome::Loaded, Outcome::Adopted], self.with_member("M.STATE = 'replaced'"))
            }
            Some(Standing::Loading) => only(Outcome::Loading),
            Some(Standing::Held) => only(Outcome::Held),
            Some(Standing::Failed) => only(Outcome::Failed),
            Some(Standing::Undone) => only(Outcome::Undone),
            Some(Standing::Adopted) => only(Outcome::Adopted),
        }
    }

    /// The `most` deliveries that are nearest to the mark, the newest first.
    /// Before `scan_from` it finds only those that have the whole of the selection's name, which an index can do.
    pub fn timeline(
        &self,
        session: &mut Session,
        selection: &Selection,
        scan_from: Option<Timestamp>,
        most: usize,
    ) -> Result<Vec<Listed>> {
        let (mut states, test) = self.states_and_test(selection.standing);
        let has_loading = states.pop_if(|state| *state == Outcome::Loading).is_some();
        let (feeds, params) = of_feeds(&selection.feeds);
        let mut wanted = Condition(feeds, params).and(&test, []);
        if let Some(sender) = selection.sender {
            let (test, params) = self.containing("M.SENDER", sender);
            wanted = wanted.and(&self.with_member(&test), params);
        }
        let named = selection.name.map_or(wanted.clone(), |part| {
            let (in_file, mut params) = self.containing("FILE_NAME", part);
            let (in_member, more) = self.containing(MEMBER_NAMES, part);
            params.extend(more);
            wanted.clone().and(&format!("({in_file} OR {})", self.with_member(&in_member)), params)
        });

        let mut found = Vec::new();
        if has_loading {
            found.extend(self.loading(session, selection, named.clone(), most)?);
        }
        // In one feed, its own index serves all the states at once.
        let any_state = format!("STATE || '' IN ({})", quoted(&states));
        let by_state = match selection.feeds.len() == 1 && selection.standing.is_none() {
            true => vec![any_state.clone()],
            false => states.iter().map(|state| format!("STATE = '{state}'")).collect(),
        };
        let recent = Selection { since: selection.since.max(scan_from), ..selection.clone() };
        for state in by_state {
            found.extend(self.finished(session, &recent, named.clone().and(&state, []), most)?);
        }
        if let Some((name, scan_from)) = selection.name.zip(scan_from)
            && !states.is_empty()
            && (selection.goes_forward || found.len() < most)
        {
            let older = Selection {
                until: Some(selection.until.map_or(scan_from, |it| it.min(scan_from))),
                ..selection.clone()
            };
            let by_member = format!("ID IN (SELECT DELIVERY_ID FROM {} WHERE NAME = ?)", self.table("MEMBERS"));
            for test in ["FILE_NAME = ?", &by_member] {
                let condition = wanted.clone().and(&any_state, []).and(test, [name.into()]);
                found.extend(self.finished(session, &older, condition, most)?);
            }
        }

        found.sort_by_cached_key(|entry| std::cmp::Reverse(Mark::of(&entry.report)));
        found.dedup_by(|one, other| one.report.delivery == other.report.delivery);
        if selection.goes_forward {
            found.drain(..found.len().saturating_sub(most));
        }
        found.truncate(most);
        self.listed(session, found)
    }

    fn loading(&self, session: &mut Session, selection: &Selection, of: Condition, most: usize) -> Result<Vec<Entry>> {
        let (beyond, order) = direction(selection);
        let Condition(sql, params) = match selection.mark {
            _ if selection.until.is_some_and(|until| until <= Timestamp::now()) => return Ok(Vec::new()),
            Some(Mark::Finished(..)) if !selection.goes_forward => return Ok(Vec::new()),
            Some(Mark::Loading(id)) => of.and(&format!("ID {beyond} ?"), [id.as_str().into()]),
            _ => of,
        };
        let sql = self.select_deliveries(&format!("{sql} AND STATE = 'loading' ORDER BY ID {order}"));
        session.select_first(most, &sql, &params)?.into_iter().map(entry).collect()
    }

    fn finished(&self, session: &mut Session, selection: &Selection, of: Condition, most: usize) -> Result<Vec<Entry>> {
        let (beyond, order) = direction(selection);
        let mut of = match selection.mark {
            Some(Mark::Loading(_)) if selection.goes_forward => return Ok(Vec::new()),
            Some(Mark::Finished(time, id)) => of.and(
                &format!("FINISHED_AT {beyond}= ? AND (FINISHED_AT {beyond} ? OR ID {beyond} ?)"),
                [(*time).into(), (*time).into(), id.as_str().into()],
            ),
            _ => of,
        };
        for (test, time) in [("FINISHED_AT >= ?", selection.since), ("FINISHED_AT < ?", selection.until)] {
            if let Some(time) = time {
                of = of.and(test, [time.into()]);
            }
        }
        let sql = self.select_deliveries(&format!("{} ORDER BY FINISHED_AT {order}, ID {order}", of.0));
        session.select_first(most, &sql, &of.1)?.into_iter().map(entry).collect()
    }

    /// When the loaded delivery that has `count` newer ones was committed. `None` if there are not so many.
    pub fn time_of_latest(
        &self,
        session: &mut Session,
        selection: &Selection,
        count: usize,
    ) -> Result<Option<Timestamp>> {
        let mut of = match selection.feeds[..] {
            [feed] => Condition("FEED = ? AND STATE || '' = 'loaded'".into(), vec![feed.into()]),
            _ => Condition("STATE = 'loaded'".into(), Vec::new()),
        };
        if let Some(until) = selection.until {
            of = of.and("FINISHED_AT < ?", [until.into()]);
        }
        let (table, first) = (self.table("DELIVERIES"), self.first_rows(count + 1));
        let latest = format!("SELECT FINISHED_AT FROM {table} WHERE {} ORDER BY FINISHED_AT DESC {first}", of.0);
        let sql = format!("SELECT COUNT(*), MIN(FINISHED_AT) FROM ({latest}) L");
        let Some(mut row) = session.select(&sql, &of.1)?.pop() else { return Ok(None) };
        if row.number::<usize>()? > count { row.optional_time() } else { Ok(None) }
    }

    /// Adds what the deliveries' members tell.
    pub fn listed(&self, session: &mut Session, entries: Vec<Entry>) -> Result<Vec<Listed>> {
        let mut members = HashMap::<DeliveryId, (Vec<Outcome>, Option<String>)>::new();
        for some in entries.chunks(LIST_SIZE) {
            let ids = padded_list(&Vec::from_iter(some.iter().map(|entry| entry.report.delivery.as_str())));
            let sql = format!(
                "SELECT DELIVERY_ID, STATE, MIN(SENDER) FROM {} WHERE DELIVERY_ID IN ({}) GROUP BY DELIVERY_ID, STATE",
                self.table("MEMBERS"),
                placeholders(ids.len())
            );
            for mut row in session.select(&sql, &ids)? {
                let (outcomes, sender) = members.entry(row.id()).or_default();
                outcomes.push(row.outcome()?);
                *sender = sender.take().or(row.optional());
            }
        }
        let listed = |entry: Entry| {
            let (outcomes, sender) = members.remove(&entry.report.delivery).unwrap_or_default();
            Listed { standing: Standing::of(&entry.report, &outcomes), sender, entry }
        };
        Ok(entries.into_iter().map(listed).collect())
    }
}

/// The states as a list in SQL.
pub(in crate::ledger) fn quoted(states: &[Outcome]) -> String {
    Vec::from_iter(states.iter().map(|state| format!("'{state}'"))).join(", ")
}

/// The comparison for what lies beyond the mark, and the order in which to read it.
fn direction(selection: &Selection) -> (char, &'static str) {
    if selection.goes_forward { ('>', "ASC") } else { ('<', "DESC") }
}
