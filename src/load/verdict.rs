//! Commits a delivery's verdict with its report, and files the folder away.

use std::path::PathBuf;

use jiff::Timestamp;

use super::announce::announce_verdict;
use super::completion::{Completion, blame_commit};
use super::dropped_file::DroppedFiles;
use super::filed::{filed_path, folder_name, write_report};
use super::halt::{Failure, Halt, Postponed};
use super::plan::FeedPlan;
use super::transaction::Transaction;
use crate::config::{Feed, OnResend};
use crate::db::Session;
use crate::inbox::{PendingReports, ReportNames, WorkFolder};
use crate::ledger::{DeliveryRow, Writes};
use crate::model::{Blame, Fault, LoadMode, MemberReport, Outcome, Result, VERSION, failpoint};

/// Returns how the feed loads the members that have rejects, which determines how those rejects can be corrected.
fn load_mode(plan: &FeedPlan, members: &[MemberReport]) -> LoadMode {
    let emptied = Vec::from_iter((0..plan.feed.rules.len()).flat_map(|rule| plan.replaced_tables(rule)));
    let has_rejects = members.iter().any(|member| member.counts.rejected > 0);
    let mut tables =
        members.iter().filter(|member| member.counts.rejected > 0 || !has_rejects).flat_map(|member| &member.tables);
    match plan.feed.on_resend {
        _ if tables.any(|table| emptied.contains(&&table.table)) => LoadMode::Snapshot,
        _ if plan.feed.has_own_sql() => LoadMode::Custom,
        _ if plan.feed.merges() => LoadMode::Merge,
        Some(OnResend::Replace) => LoadMode::Resend,
        _ => LoadMode::Append,
    }
}

/// Sets the delivery's outcome, counts and folder from its members. If there is a `failure`, it overrides the members'
/// outcomes.
pub fn conclude(plan: &FeedPlan, entry: &mut DeliveryRow, members: Vec<MemberReport>, failure: Option<Failure>) {
    let report = &mut entry.report;
    report.load_mode = Some(load_mode(plan, &members));
    let first = |outcome| {
        members.iter().find(|member| member.outcome == outcome).map(|member| (outcome, member.reason.clone()))
    };
    // A member that an earlier attempt committed still counts as loaded if a later delivery has replaced it since.
    let by_members = || {
        let replaced = || first(Outcome::Replaced).map(|_| (Outcome::Loaded, None));
        let decisive = [Outcome::Failed, Outcome::Held, Outcome::Loaded].into_iter().find_map(first);
        decisive.or_else(replaced).or_else(|| first(Outcome::Duplicate))
    };
    (report.outcome, report.reason) =
        failure.map(|(outcome, reason)| (outcome, Some(reason))).or_else(by_members).unwrap_or((Outcome::Loaded, None));
    report.counts = members.iter().map(|member| member.counts).sum();
    (report.members, report.finished_at, report.version) = (members, Some(Timestamp::now()), VERSION.into());
    entry.folder = Some(folder_name(report));
}

/// Commits the transaction together with the delivery's verdict. The verdict covers the transaction's members and those
/// that `entry` has from earlier commits.
///
/// `executed` is either what remains to be recorded of a successful load, or the load's failure.
pub fn commit_verdict(
    plan: &FeedPlan,
    entry: &mut DeliveryRow,
    transaction: &mut Transaction,
    executed: Result<Option<Completion>, Failure>,
    file: Option<&DroppedFiles>,
    session: &mut Session,
) -> Result<(), Halt> {
    let (completion, failure) = executed.map_or_else(|failure| (None, Some(failure)), |completion| (completion, None));
    let mut members = [transaction.members.clone(), std::mem::take(&mut entry.report.members)].concat();
    members.sort_by_key(|member| member.number);
    members.dedup_by_key(|member| member.number);
    // If the new part of a grown file fails, the rows of its first part stay in the tables.
    let kept: u64 =
        members.iter().filter(|member| member.outcome.is_in_table()).map(|member| member.counts.loaded).sum();
    let failure = failure.map(|(outcome, reason)| match kept {
        0 => (outcome, reason),
        _ => (outcome, format!("{reason} (the {kept} records that it had loaded before stay in the tables)")),
    });
    entry.report.bytes = file.map_or(entry.report.bytes, DroppedFiles::size);
    conclude(plan, entry, members, failure);

    transaction.logs.end(&transaction.members)?;
    transaction.rejects.store(plan, (&entry.report.delivery, entry.retry.is_some()), &transaction.members, session)?;
    let pending = &transaction.logs.pending;
    write_report(entry, &pending.path_for(ReportNames::report_file(&entry.report.file)))?;
    entry.reports = Some(pending.token.clone());
    let verdict = plan.ledger.record_verdict(entry, &plan.feed).then(announce_verdict(plan, entry));
    commit(pending, &entry.report.file, file, completion, verdict, session)
}

/// Fails a delivery that has no verdict, without reading it, and moves it to the error folder. The session must hold
/// the delivery's lock.
pub fn set_aside(plan: &FeedPlan, entry: &mut DeliveryRow, reason: String, session: &mut Session) -> Result<()> {
    let folder = WorkFolder::new(&plan.feed, &entry.report.delivery);
    folder.finish_claim()?;
    let tokens = plan.ledger.add_members(session, &mut entry.report)?;
    match commit_verdict(plan, entry, &mut Transaction::new(&folder), Err((Outcome::Failed, reason)), None, session) {
        Err(Halt::Fault(fault)) => Err(fault),
        _ => file_away(&plan.feed, &folder, entry, tokens).map(drop),
    }
}

/// Syncs the reports to disk, checks that the dropped files are unchanged, and then sends the last ledger writes and
/// commits. A deferred constraint may still refuse the commit.
pub fn commit(
    pending: &PendingReports,
    subject: &str,
    file: Option<&DroppedFiles>,
    completion: Option<Completion>,
    writes: Writes,
    session: &mut Session,
) -> Result<(), Halt> {
    pending.sync()?;
    failpoint("reports_synced", subject);
    if !file.map_or(Ok(true), DroppedFiles::are_unchanged)? {
        return Err(Postponed::Unsettled.into());
    }
    // Once the commit is sent, only the ledger can tell whether it happened, so the reports must be kept.
    pending.keep(true);
    let committed = match completion {
        Some(completion) => completion.commit_with(&writes, session),
        None => writes.then_commit().send(session).map_err(|fault| blame_commit(fault).into()),
    };
    pending.keep(match &committed {
        Ok(()) => true,
        // After a lost connection, for instance, the commit may have happened.
        Err(Halt::Fault(fault)) => fault.blame != Blame::Delivery,
        Err(_) => false,
    });
    committed?;
    failpoint("committed", subject);
    Ok(())
}

/// Moves the delivery's folder to the archive or the error folder, and returns its new path. Returns `None` if another
/// replica moved it first. `tokens` identify the reports of members that committed earlier.
pub fn file_away(
    feed: &Feed,
    folder: &WorkFolder,
    entry: &DeliveryRow,
    mut tokens: Vec<String>,
) -> Result<Option<PathBuf>> {
    let destination = filed_path(feed, entry).ok_or_else(|| {
        Fault::setup(format!(
            "the ledger records no archive or error folder for delivery {}, so it cannot be filed",
            folder.id
        ))
    })?;
    tokens.extend(entry.reports.clone());
    let is_ours = folder.file_away(&tokens.into_iter().collect(), &destination)?;
    failpoint("filed", &entry.report.file);
    Ok(is_ours.then_some(destination))
}
