//! Records what another loader has loaded, so that it counts as sent. It loads and moves nothing.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Books;
use crate::config::Feed;
use crate::inbox;
use crate::load::{FeedPlan, Fitted, Intent, Survey, count_by, record_adopted, rehearse};
use crate::model::{DeliveryId, Fault, MemberReport, Name, Outcome, Report, Result, TableName};

#[derive(Debug, Serialize)]
pub struct Adoption {
    pub path: PathBuf,
    /// `adopted`; `duplicate` if the ledger has it already; or `failed`.
    pub outcome: Outcome,
    /// `None` in a dry run.
    pub delivery: Option<DeliveryId>,
    pub rows: u64,
    /// Whether a column holds the file's name, so that its rows were counted in the table.
    pub compared: bool,
    pub differences: Vec<String>,
}

/// A table, its column for the file's name, and a name.
type Place = (TableName, Name, String);

/// The rows under one name that no ledger row accounts for, and what each file of that name should have made.
#[derive(Default)]
struct Tally {
    found: u64,
    /// Oldest file first.
    expected: Vec<u64>,
    /// Each file's share of the rows found, in the same order.
    shares: VecDeque<u64>,
}

impl Tally {
    /// If the count is that of one version of the file, the table has that version. Otherwise the latest files are served
    /// first, and the very latest gets any surplus.
    fn share_out(&mut self) {
        self.shares = vec![0; self.expected.len()].into();
        let mut left = self.found;
        match self.expected.iter().rposition(|rows| *rows == self.found) {
            Some(version) => self.shares[version] = self.found,
            None => {
                for (share, rows) in self.shares.iter_mut().zip(&self.expected).rev() {
                    *share = left.min(*rows);
                    left -= *share;
                }
                self.shares.back_mut().into_iter().for_each(|latest| *latest += left);
            }
        }
    }
}

impl Books<'_> {
    pub fn adopt(
        &mut self,
        feed: &Feed,
        folder: &Path,
        is_dry_run: bool,
        reason: Option<&str>,
    ) -> Result<Vec<Adoption>> {
        let plan = FeedPlan::new(feed, &self.config.database)?;
        if plan.empties_tables() {
            let name = &feed.name;
            return Err(Fault::setup(format!("feed {name} replaces its tables' rows, so no file can be doubled")));
        }
        let mut paths = inbox::files_under(feed, folder)?;
        paths.sort_by_cached_key(|path| inbox::stamp(path).ok().flatten().map(|stamp| stamp.modified));
        if paths.is_empty() {
            return Err(Fault::setup(format!("no file under {} matches {}", folder.display(), feed.pattern)));
        }
        let fitted = plan.prove(self.session)?;
        if !is_dry_run {
            self.prepare_to_write()?;
            plan.record_settings(self.session)?;
        }
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        let (ledger, intent) = (self.has_ledger.then_some(&self.ledger), Intent { adopts: true, ..Intent::default() });
        for mut paths in inbox::group_paths(feed, paths) {
            let rehearsal = rehearse(&plan, &fitted, &paths, ledger, intent, self.session)?;
            let mut report = rehearsal.report;
            let survey = rehearsal.survey.filter(|survey| survey.members.len() == report.members.len());
            report.outcome = if survey.is_some() { Outcome::Duplicate } else { Outcome::Failed };
            // Copies among these files count once, though none of them is in the ledger yet.
            let mut members = survey.iter().flat_map(|survey| survey.identities(feed));
            report.members.retain(|member| {
                members.next().is_some_and(|identity| member.outcome != Outcome::Duplicate && seen.insert(identity))
            });
            files.push((paths.swap_remove(0), report, survey));
        }

        let mut tallies = self.tally(files.iter().flat_map(|(_, report, _)| &report.members))?;
        let mut adoptions = Vec::new();
        for (path, report, survey) in files {
            let (mut adoption, report) = compare_with_tables(path, report, &mut tallies);
            if let Some(survey) = survey.filter(|_| adoption.outcome == Outcome::Adopted && !is_dry_run) {
                adoption.delivery = Some(report.delivery.clone());
                self.record(&plan, &fitted, &survey, &report, (&adoption.path, reason))
                    .inspect_err(|_| self.session.rollback())?;
            }
            adoptions.push(adoption);
        }
        Ok(adoptions)
    }

    /// One pass over each table, however many files there are.
    fn tally<'r>(&mut self, members: impl Iterator<Item = &'r MemberReport>) -> Result<HashMap<Place, Tally>> {
        let mut tallies = HashMap::<Place, Tally>::new();
        for member in members {
            for table in &member.tables {
                if let Some(column) = &table.lineage.file_column {
                    let place = (table.table.clone(), column.clone(), member.name.clone());
                    tallies.entry(place).or_default().expected.push(table.loaded);
                }
            }
        }
        let columns: HashSet<_> = tallies.keys().map(|(table, column, _)| (table.clone(), column.clone())).collect();
        for (table, column) in columns {
            for (mut name, count) in count_by(self.session, &table, std::slice::from_ref(&column))? {
                tallies.entry((table.clone(), column.clone(), name.remove(0))).and_modify(|tally| tally.found += count);
            }
            for load in self.loads_in(&table)? {
                let rows = load
                    .shares
                    .iter()
                    .filter(|share| share.lineage.file_column.as_ref() == Some(&column))
                    .map(|share| share.rows)
                    .sum();
                let place = (table.clone(), column.clone(), load.name);
                tallies.entry(place).and_modify(|tally| tally.found = tally.found.saturating_sub(rows));
            }
        }
        tallies.values_mut().for_each(Tally::share_out);
        Ok(tallies)
    }

    fn record(
        &mut self,
        plan: &FeedPlan,
        fitted: &Fitted,
        survey: &Survey,
        report: &Report,
        (path, reason): (&Path, Option<&str>),
    ) -> Result<()> {
        if !record_adopted(plan, fitted, survey, report, self.session)? {
            return Err(Fault::setup(format!("{} has been loaded meanwhile: run adopt again", report.file)));
        }
        self.ledger.record_action(
            self.session,
            &report.delivery,
            "adopt",
            &format!(
                "{}{}",
                reason.map_or_default(|reason| format!("{reason}; ")),
                std::path::absolute(path)?.display()
            ),
        )?;
        self.session.commit()
    }
}

/// Gives the report the counts that the tables have, and leaves out the members that they have no rows of.
fn compare_with_tables(path: PathBuf, mut report: Report, tallies: &mut HashMap<Place, Tally>) -> (Adoption, Report) {
    let (mut differences, mut compared) = (Vec::new(), false);
    if report.outcome == Outcome::Failed {
        differences.extend(report.reason.clone());
    }
    report.members.retain_mut(|member| {
        let (name, expected_rows) = (member.name.clone(), member.tables.iter().map(|table| table.loaded).sum::<u64>());
        let is_read_whole = member.outcome != Outcome::Failed;
        differences.extend(member.reason.take().filter(|_| !is_read_whole));
        let (mut has_rows, mut is_counted) = (false, false);
        for table in &mut member.tables {
            let place = table.lineage.file_column.clone().map(|column| (table.table.clone(), column, name.clone()));
            if let Some(tally) = place.and_then(|place| tallies.get_mut(&place)) {
                let (expected, share) = (table.loaded, tally.shares.pop_front().unwrap_or(0));
                if share != expected {
                    let others =
                        if share < tally.found { ", which are counted for other files of that name" } else { "" };
                    let (table, found) = (&table.table, tally.found);
                    differences
                        .push(format!("{table} has {found} rows named {name}{others}, and the file gives {expected}"));
                }
                (table.loaded, is_counted) = (share, true);
                has_rows |= table.loaded > 0;
            }
            table.lineage.delivery_column = None;
        }
        if let [only] = &member.tables[..] {
            member.counts.loaded = only.loaded;
        }
        compared |= is_counted;
        (member.outcome, member.report_name) = (Outcome::Adopted, String::new());
        has_rows || !is_counted || expected_rows == 0 && is_read_whole
    });
    report.outcome = match (&report.members[..], &differences[..]) {
        ([], []) => Outcome::Duplicate,
        ([], _) => Outcome::Failed,
        _ => Outcome::Adopted,
    };
    report.counts = report.members.iter().map(|member| member.counts).sum();
    report.reason = Some(differences.join("; ")).filter(|reason| !reason.is_empty());
    let rows = report.counts.loaded;
    (Adoption { path, outcome: report.outcome, delivery: None, rows, compared, differences }, report)
}
