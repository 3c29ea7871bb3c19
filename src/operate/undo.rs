//! Deletes the rows that deliveries loaded, and marks those deliveries as undone in the ledger.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::Operations;
use crate::config::{Feed, OnResend};
use crate::db::LockMode;
use crate::ledger::{DeliveryRow, Load, MemberKey, Search};
use crate::load::{
    DeleteError, Deletion, FeedPlan, LineageIndex, RowSet, children_first, loads_sharing_lineage, rewrite_report,
};
use crate::model::{Blame, DeliveryId, Fault, Outcome, Report, Result, TableName};

/// What an undo will delete, or has deleted if `done` is set.
#[derive(Debug, Serialize)]
pub struct UndoPlan {
    /// Maps each delivery's id to its file's name.
    pub deliveries: BTreeMap<DeliveryId, String>,
    /// The rows to delete, in order: child tables come before their parents.
    pub rows: Vec<RowSet>,
    /// What the undo does not reverse, and which later deliveries rely on the rows that it deletes.
    pub notes: Vec<String>,
    /// Whether someone has already deleted the rows, so that only the ledger changes.
    pub already_deleted: bool,
    pub done: bool,
    /// The user's reason, for the ledger's history.
    pub reason: Option<String>,
    #[serde(skip)]
    deletions: Vec<Deletion>,
}

impl Operations<'_> {
    /// Works out what [`undo`](Self::undo) would delete, and fails if the undo would fail.
    pub fn preview_undo(&mut self, texts: &[String], already_deleted: bool) -> Result<UndoPlan> {
        let has_rows = |report: &Report| report.members.iter().any(|member| member.outcome.is_in_table());
        let ids: Vec<_> = texts.iter().map(|text| self.choose(text, has_rows)).collect::<Result<_>>()?;
        self.with_locked(ids, |operations, entries| {
            let plan = operations.plan_undo(&entries, already_deleted)?;
            let has_own_sql = entries.iter().any(|(feed, _)| feed.has_own_sql());
            RowSet::prove(&plan.rows, operations.session).map_err(|fault| match fault.blame {
                Blame::Delivery if has_own_sql && !already_deleted => Fault::setup(format!(
                    "the feed's own SQL has changed or moved its rows, and undo cannot take that back ({fault})"
                )),
                _ => fault,
            })?;
            Ok(plan)
        })
    }

    pub fn undo(&mut self, preview: &UndoPlan) -> Result<UndoPlan> {
        self.with_locked(preview.deliveries.keys().cloned().collect(), |operations, mut entries| {
            let plan = operations.plan_undo(&entries, preview.already_deleted)?;
            let (ledger, session) = (&operations.ledger, &mut *operations.session);
            if plan.already_deleted {
                RowSet::prove(&plan.rows, session)?;
            }
            plan.deletions
                .iter()
                .try_for_each(|deletion| session.lock_table(&deletion.table, None, LockMode::Exclusive))?;
            for deletion in &plan.deletions {
                deletion.run(false, session).map_err(|refusal| explained(refusal, deletion))?;
            }
            let deleted = Vec::from_iter(plan.rows.iter().map(|rows| format!("deleted {} from {rows}", rows.expected)));
            let detail =
                if plan.already_deleted { "its rows had been deleted already".into() } else { deleted.join("; ") };
            let detail = preview.reason.as_ref().map_or(detail.clone(), |reason| format!("{reason}; {detail}"));
            for (_, DeliveryRow { report, .. }) in &mut entries {
                let loaded = report.members.iter_mut().filter(|member| member.outcome.was_loaded());
                loaded.for_each(|member| member.outcome = Outcome::Undone);
                ledger.retire_delivery(session, &report.delivery)?;
                // A delivery that failed after some of its members had loaded keeps its outcome, and stays in the error
                // folder.
                if !report.outcome.goes_to_error() {
                    report.outcome = Outcome::Undone;
                    ledger.set_outcome(session, &report.delivery, report.outcome)?;
                }
                ledger.record_action(session, &report.delivery, "undo", &detail)?;
            }
            session.commit()?;
            for (feed, entry) in &entries {
                rewrite_report(feed, entry).map_err(|fault| {
                    fault.about("the rows are deleted, but a delivery's report file could not be updated")
                })?;
            }
            Ok(UndoPlan { done: true, reason: preview.reason.clone(), ..plan })
        })
    }

    /// Names the later deliveries that repeated this one's members. They loaded nothing, because these rows were there.
    fn notes_on_repeats(&mut self, report: &Report) -> Result<Vec<String>> {
        let loaded = report.members.iter().filter(|member| member.outcome.is_in_table());
        let hashes = Vec::from_iter(loaded.map(|member| member.content_hash.as_str()));
        let later = self.ledger.later_duplicates(
            self.session,
            &report.feed,
            &report.delivery,
            (MemberKey::ContentHash, &hashes),
        )?;
        let note = |(name, id)| {
            format!("delivery {id} sent {name} again and was skipped as a duplicate: to load that copy, drop it again")
        };
        Ok(BTreeMap::from_iter(later).into_iter().map(note).collect())
    }

    fn plan_undo(&mut self, entries: &[(&Feed, DeliveryRow)], already_deleted: bool) -> Result<UndoPlan> {
        let (mut replaces, mut has_sql, mut repeats) = (false, false, Vec::new());
        for (feed, entry @ DeliveryRow { report, .. }) in entries {
            if report.outcome == Outcome::Loading || !report.members.iter().any(|member| member.outcome.is_in_table()) {
                let state = if report.outcome.is_in_table() { Outcome::Replaced } else { report.outcome };
                return Err(Fault::setup(format!("{}: it is {state}, so it has no rows to remove", report.file)));
            }
            let merged = report.members.iter().flat_map(|member| &member.tables).find(|table| table.merged.is_some());
            if let Some(table) = merged.filter(|_| !already_deleted) {
                return Err(Fault::setup(format!(
                    "{}: it was merged into {}, and dropload does not keep the values that it overwrote: \
                     have a file sent that puts them back",
                    report.file, table.table
                )));
            }
            replaces |= entry.replaces()
                || feed.on_resend == Some(OnResend::Replace)
                || FeedPlan::new(feed, &self.config.database)?.empties_tables();
            has_sql |= feed.has_own_sql();
            repeats.extend(self.notes_on_repeats(report)?);
        }
        let mut notes = Vec::new();
        notes.extend(replaces.then(|| "rows that were replaced do not come back".into()));
        notes.extend(has_sql.then(|| "what before_sql and after_sql did is not undone".into()));
        notes.extend(repeats);
        let ids = Vec::from_iter(entries.iter().map(|(_, entry)| entry.report.delivery.to_string()));
        let own = self.ledger.find_loads(self.session, Search { deliveries: ids.clone(), ..Search::default() })?;
        let loads = loads_sharing_lineage(&self.ledger, &own, self.session)?;
        let mut deletions =
            deletions_of(&loads, |load| ids.iter().any(|id| id == load.id.delivery.as_str()), already_deleted)?;
        let keys = deletions
            .iter()
            .map(|deletion| self.session.foreign_keys_to(&deletion.table))
            .collect::<Result<Vec<_>>>()?;
        deletions = children_first(deletions, &keys.concat());
        let mut rows = Vec::from_iter(deletions.iter().flat_map(|deletion| deletion.row_sets.clone()));
        if already_deleted {
            rows.iter_mut().for_each(|rows| rows.expected = 0);
            deletions.clear();
        }
        Ok(UndoPlan {
            deliveries: entries
                .iter()
                .map(|(_, entry)| (entry.report.delivery.clone(), entry.report.file.clone()))
                .collect(),
            rows,
            deletions,
            reason: None,
            notes,
            already_deleted,
            done: false,
        })
    }
}

/// Plans one deletion for each table, in the reverse of the order in which the tables were loaded. It fails if the rows
/// to undo cannot be told apart from other loads' rows, unless they have already been deleted.
fn deletions_of(loads: &[Load], is_undone: impl Fn(&Load) -> bool, already_deleted: bool) -> Result<Vec<Deletion>> {
    let (footprints, mut seen, mut by_table) = (LineageIndex::of(loads), HashSet::new(), Vec::<(_, Vec<_>)>::new());
    for (index, load) in loads.iter().enumerate().filter(|(_, load)| is_undone(load)) {
        for (at, share) in load.shares.iter().zip(0..).map(|(share, number)| ((index, number), share)) {
            let (name, table) = (&load.name, &share.name);
            if !footprints.is_traceable(at) && already_deleted {
                continue;
            } else if !footprints.is_traceable(at) {
                return Err(Fault::delivery(format!(
                    "the rows of {name} cannot be found in {table}: it was loaded with no column set to {{delivery}} \
                     or {{file}}. Delete them by hand, and run undo with --already-deleted"
                )));
            }
            let together = Vec::from_iter(footprints.found_with(at, &mut seen).iter().map(|(other, _)| &loads[*other]));
            if !already_deleted && !together.iter().all(|other| is_undone(other)) {
                return Err(Fault::delivery(format!(
                    "more than one load in {table} is named {name}, and no column is set to {{delivery}} to tell them \
                     apart: they can only be undone together ({})",
                    Vec::from_iter(together.iter().map(|other| other.id.delivery.as_str())).join(" ")
                )));
            }
            match by_table.iter_mut().find(|(table, _)| *table == &share.table) {
                Some((_, shares)) => shares.push(at),
                None => by_table.push((&share.table, vec![at])),
            }
        }
    }
    let deletion = |(table, shares): (&TableName, Vec<(usize, usize)>)| Deletion {
        table: table.clone(),
        emptied: Vec::new(),
        row_sets: footprints.row_sets(&shares),
        shares: Vec::new(),
        doubted: Vec::new(),
        cascades: Vec::new(),
    };
    Ok(by_table.into_iter().rev().map(deletion).collect())
}

fn explained(refusal: DeleteError, deletion: &Deletion) -> Fault {
    let others = match refusal {
        DeleteError::Fault(fault) => return fault,
        DeleteError::Cascade(child, rows) => format!("{rows} rows of {child} would go with"),
        DeleteError::ChildRows => "rows of another table refer to".into(),
    };
    Fault::setup(format!(
        "{others} its rows in {}, so nothing was deleted: undo their deliveries with it, \
         by naming them all in one command",
        deletion.table
    ))
}
