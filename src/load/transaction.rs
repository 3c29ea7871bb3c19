//! Carries out one step of a decision: deletes, inserts, the checks that need the counts, and the ledger's rows.

use std::collections::{BTreeMap, HashSet};

use super::completion::Completion;
use super::context::Context;
use super::decide::{Hold, MemberLoad, Step, check_correction, check_member, check_step};
use super::deletion::{DeleteError, Deletion, Emptied};
use super::delivery::{Loading, Part, Reading};
use super::facts::{Case, Member, Survey};
use super::halt::{Failure, Halt};
use super::hooks;
use super::insert::{SavepointGamble, TableDestination};
use super::member_logs::MemberLogs;
use super::reject_spool::RejectSpool;
use super::stage::Stage;
use super::survey::Examination;
use crate::db::{LockMode, Session};
use crate::inbox::WorkFolder;
use crate::ledger::{Ledger, Load, LoadId, MemberRow, Placement, ShareId};
use crate::model::{Blame, DeliveryId, MemberReport, Outcome, Result, Sketch, TableName};

/// The reports, rejects and table locks that belong to one database transaction.
pub struct Transaction {
    pub logs: MemberLogs,
    pub rejects: RejectSpool,
    /// The reports of the members that the transaction has reached so far.
    pub members: Vec<MemberReport>,
    locks: BTreeMap<Placement, LockMode>,
}

impl Transaction {
    pub fn new(folder: &WorkFolder) -> Self {
        Self {
            logs: MemberLogs::new(folder),
            rejects: RejectSpool::new(folder),
            members: Vec::new(),
            locks: BTreeMap::new(),
        }
    }

    /// Waits for the table locks that the steps need. Returns `true` if it took a new lock on a database with
    /// concurrent writers, because an earlier decision may then be out of date.
    pub fn lock_tables(&mut self, steps: &[Step], survey: &Survey, session: &mut Session) -> Result<bool> {
        let mut wanted = BTreeMap::new();
        for (place, mode) in steps.iter().flat_map(|step| step.locks(survey)) {
            wanted
                .entry(place)
                .and_modify(|strongest: &mut LockMode| *strongest = mode.max(*strongest))
                .or_insert(mode);
        }
        wanted.retain(|place, mode| self.locks.get(place).is_none_or(|held| held < mode));
        wanted
            .iter()
            .try_for_each(|(place, mode)| session.lock_table(&place.table, place.partition.as_ref(), *mode))?;
        let is_new = !wanted.is_empty() && session.capabilities().has_concurrent_writers;
        self.locks.extend(wanted);
        Ok(is_new)
    }

    /// Creates the report and the log of a member that will not be read.
    pub fn note_unread(&mut self, examination: &Examination, part: &Part) -> Result<&mut MemberReport> {
        self.logs.open(examination.delivery, part, false)?.close(true)?;
        Ok(self.members.push_mut(examination.new_report(part)))
    }

    /// Runs the step's deletes, inserts and checks. The caller uses the returned completion to record the members as
    /// loaded and to commit.
    pub fn run<'a>(
        &mut self,
        context: &'a Context<'a>,
        step: &'a Step,
        session: &mut Session,
    ) -> Result<Completion<'a>, Halt> {
        let (case, delivery) = (context.case, context.examination.delivery);
        self.lock_tables(std::slice::from_ref(step), case.survey, session)?;
        for skip in &step.skips {
            let report =
                self.note_unread(context.examination, context.examination.part(&case.survey.members[skip.member]).0)?;
            (report.outcome, report.reason) = (Outcome::Duplicate, Some(skip.reason()));
        }

        // `before_sql` runs before tables are emptied, so it sees their old rows. It does not see the rows that a
        // re-sent file replaces, which are deleted first.
        let runs_hooks = !step.loads.is_empty();
        let first_emptying = step.deletions.iter().position(|deletion| !deletion.emptied.is_empty());
        let (before_hook, after_hook) = step.deletions.split_at(first_emptying.unwrap_or(step.deletions.len()));
        let mut emptied = delete(context, before_hook, session)?;
        if runs_hooks {
            hooks::run("before_sql", &case.feed.before_sql, &delivery.values, context.ledger(), delivery.id, session)?;
        }
        emptied.extend(delete(context, after_hook, session)?);

        self.reserve(context, step, session)?;
        let mut stage = context.stager.map(|stager| Stage::new(stager, session));
        let gamble = context.is_cheap_to_repeat(step).then(|| SavepointGamble::new(&delivery.plan.has_had_refusals));
        let mut sketches = Vec::new();
        for load in &step.loads {
            match self.load_member(context, load, stage.as_mut(), gamble.as_ref(), session) {
                _ if gamble.as_ref().is_some_and(SavepointGamble::is_lost) => return Err(Halt::Outdated),
                sketch => sketches.push(sketch?),
            }
        }
        let reports = Vec::from_iter(&self.members[step.skips.len()..]);
        check_step(case, step, &reports, &emptied)?;
        stage.map_or(Ok(()), |stage| stage.publish(session))?;
        if runs_hooks {
            let values = hooks::with_counts(&delivery.values, &reports);
            hooks::run("after_sql", &case.feed.after_sql, &values, context.ledger(), delivery.id, session)?;
        }
        for (load, report) in step.loads.iter().zip(&reports) {
            mark_merged_loads_doubtful(context.ledger(), &case.survey.members[load.member], report, session)?;
        }
        Ok(Completion {
            context,
            step,
            token: self.logs.pending.token.clone(),
            loaded: reports.into_iter().cloned().zip(sketches).collect(),
        })
    }

    /// Inserts each member's ledger row before any of its data is sent, so that a second copy of the file blocks on the
    /// unique key.
    fn reserve(&self, context: &Context, step: &Step, session: &mut Session) -> Result<(), Halt> {
        let (survey, ledger) = (context.case.survey, context.ledger());
        let indexes = step.skips.iter().map(|skip| skip.member).chain(step.loads.iter().map(|load| load.member));
        let regrown = indexes.map(|index| &survey.members[index]).filter(|member| member.growth.is_some());
        let regrown = regrown.map(|member| LoadId { delivery: survey.delivery.clone(), member: member.number });
        let mut regrown = Vec::from_iter(regrown);
        ledger.forget_members(session, &regrown)?;
        let resumed = step.loads.iter().filter(|load| load.resumes_after.is_some());
        resumed.for_each(|load| regrown.retain(|id| id.member != survey.members[load.member].number));
        ledger.forget_resubmitted(session, &regrown)?;

        let report = |load: &MemberLoad| {
            context.examination.new_report(context.examination.part(&survey.members[load.member]).0)
        };
        let reports = Vec::from_iter(step.loads.iter().map(report));
        let loading = step.loads.iter().zip(&reports).map(|(load, report)| MemberRow {
            keys: context.keys[load.member].reserved.clone(),
            ..MemberRow::unloaded(report)
        });
        let rows = Vec::from_iter(self.members.iter().map(MemberRow::unloaded).chain(loading));
        let mut writes = ledger.insert_members(&survey.delivery, &rows, Some(&self.logs.pending.token));
        // The first batch's savepoint is sent in the same round trip as these rows.
        if !step.loads.is_empty() && !session.capabilities().names_refused_row {
            writes = writes.then_savepoint();
        }
        writes.send_unless_taken(session)?.ok_or(Halt::Outdated)
    }

    fn load_member(
        &mut self,
        context: &Context,
        load: &MemberLoad,
        stage: Option<&mut Stage>,
        gamble: Option<&SavepointGamble>,
        session: &mut Session,
    ) -> Result<Option<Sketch>, Halt> {
        let (case, examination) = (context.case, context.examination);
        let (delivery, member) = (examination.delivery, &case.survey.members[load.member]);
        let part = examination.part(member).0;
        let mut files = self.logs.open(delivery, part, load.resumes_after.is_some())?;
        let report = self.members.push_mut(examination.new_report(part));
        let first_part =
            load.resumes_after.and_then(|_| context.committed.iter().find(|earlier| earlier.number == member.number));
        let insert = || {
            let content = examination.part(member).1.content.unpacked()?;
            let starts = delivery.sequence_starts(part, first_part, session)?;
            let reading = Reading { sequence_starts: &starts, ..Reading::of(part, &content) };
            let takes_sketch = member.rows.is_none() && !member.merges() && case.feed.looks_for_corrections();
            let loading = Loading { reading, fills: &load.fills, first_part, takes_sketch };
            let mut journal = self.rejects.beside(&mut files, (delivery.plan, part), load.resumes_after);
            match stage {
                Some(stage) => delivery.load(loading, stage, &mut journal, report),
                None => delivery.write(loading, TableDestination { session, gamble }, &mut journal, report),
            }
        };
        let inserted = insert();
        files.close(true)?;
        let sketch = judge_reading(case, examination, load, inserted);
        // A unique key refuses a correction's unchanged rows, and that is no fault of theirs. So a correction is
        // reported as unread, like a member that is held before its load starts.
        if let Err(Halt::Held(_)) = sketch {
            self.logs.discard(report);
            self.members.pop();
            self.note_unread(examination, part)?;
            return sketch;
        }
        let sketch = sketch?;
        check_member(case, load, report)?;
        Ok(sketch)
    }

    /// Rolls back, and changes the members' reports to say that none of their rows were loaded.
    pub fn roll_back(&mut self, (outcome, reason): &Failure, session: &mut Session) {
        session.rollback();
        for member in self.members.iter_mut().filter(|member| member.outcome != Outcome::Duplicate) {
            (member.outcome, member.reason, member.counts.loaded) = (*outcome, Some(reason.clone()), 0);
            member.tables.iter_mut().for_each(|table| (table.loaded, table.merged) = (0, None));
        }
    }

    /// Records the members in the ledger after a rollback. A member that was `committed` before its file grew keeps its
    /// earlier ledger row and its earlier reports.
    pub fn record_unloaded(
        &mut self,
        ledger: &Ledger,
        id: &DeliveryId,
        committed: &[MemberReport],
        session: &mut Session,
    ) -> Result<(), Halt> {
        let has_row = |member: &mut MemberReport| {
            committed.binary_search_by_key(&member.number, |earlier| earlier.number).is_ok()
        };
        for member in self.members.extract_if(.., has_row) {
            self.logs.discard(&member);
        }
        let rows = Vec::from_iter(self.members.iter().map(MemberRow::unloaded));
        let members = ledger.insert_members(id, &rows, Some(&self.logs.pending.token));
        members.then(ledger.record_tables(id, &rows)).send_unless_taken(session)?.ok_or(Halt::Outdated)
    }
}

/// Judges the result of reading a member. It returns the member's sketch, a hold if the member corrects an earlier
/// load, or the read's fault.
pub fn judge_reading(
    case: Case,
    examination: &Examination,
    load: &MemberLoad,
    read: Result<Option<Sketch>>,
) -> Result<Option<Sketch>, Halt> {
    let member = &case.survey.members[load.member];
    let sketch = match &read {
        Ok(sketch) => sketch.clone().or_else(|| Some(member.rows.as_ref()?.sketch.clone())),
        // If the table has a unique key, a corrected file fails on its unchanged rows. A hold explains that better than
        // the failure, so the member is read again for its sketch.
        Err(fault) if fault.blame == Blame::Delivery && !load.versions.is_empty() => {
            examination.sample(member)?.map(|rows| rows.sketch)
        }
        Err(_) => None,
    };
    sketch.iter().try_for_each(|sketch| check_correction(case, load, sketch))?;
    read.map_err(|fault| fault.about(&examination.part(member).0.member.path))?;
    Ok(sketch.filter(|_| case.feed.looks_for_corrections()))
}

/// Runs the deletions and records them in the ledger. Returns the number of rows that each emptied table, partition or
/// slice had.
fn delete(context: &Context, deletions: &[Deletion], session: &mut Session) -> Result<Vec<(Emptied, u64)>, Halt> {
    let (case, ledger, mut emptied) = (context.case, context.ledger(), Vec::new());
    for deletion in deletions {
        let deleted = deletion.run(case.intent.forces, session).map_err(|refusal| match refusal {
            DeleteError::Cascade(child, rows) => Halt::Held(Hold::cascade(case, &deletion.table, &child, rows)),
            DeleteError::ChildRows => Halt::Held(Hold::children_remain(case, &deletion.table)),
            DeleteError::Fault(fault) => Halt::Fault(hooks::blame_statement(fault)),
        })?;
        ledger.retire(session, &deletion.shares)?;
        ledger.put_in_doubt(session, &deletion.doubted)?;
        mark_cascaded_loads_doubtful(ledger, deleted.cascaded_to, session)?;
        emptied.extend(deletion.emptied.iter().cloned().zip(deleted.emptied_rows));
    }
    Ok(emptied)
}

/// Marks as doubtful every load in these tables, and in the tables to which they cascade. The operator has allowed a
/// cascade, and nothing shows which loads lost rows to it.
fn mark_cascaded_loads_doubtful(ledger: &Ledger, mut tables: Vec<TableName>, session: &mut Session) -> Result<()> {
    let mut seen = HashSet::new();
    while let Some(table) = tables.pop() {
        if seen.insert(table.clone()) {
            let loads = ledger.loads_in(session, &table)?;
            put_in_doubt(ledger, &loads, session)?;
            tables.extend(session.foreign_keys_to(&table)?.into_iter().filter(|key| key.cascades).map(|key| key.child));
        }
    }
    Ok(())
}

/// Marks the other loads in a table as doubtful if this member's merge updated or deleted rows there, because those
/// rows may have been theirs.
pub fn mark_merged_loads_doubtful(
    ledger: &Ledger,
    member: &Member,
    report: &MemberReport,
    session: &mut Session,
) -> Result<()> {
    for (target, table) in member.targets.iter().zip(&report.tables) {
        if table.merged.is_some_and(|merged| merged.updated + merged.deleted > 0) {
            let loads = ledger.countable_loads_in(session, &target.place.table)?;
            put_in_doubt(ledger, &loads, session)?;
        }
    }
    Ok(())
}

fn put_in_doubt(ledger: &Ledger, loads: &[Load], session: &mut Session) -> Result<()> {
    let shares = loads.iter().flat_map(|load| load.shares.iter().map(|share| ShareId(load.id.clone(), share.number)));
    ledger.put_in_doubt(session, &Vec::from_iter(shares))
}
