//! What has been decided. Members are given by their index in the survey.

use std::collections::BTreeMap;

use super::hold::Hold;
use crate::db::LockMode;
use crate::ledger::Placement;
use crate::load::deletion::Deletion;
use crate::load::facts::{Member, Survey};
use crate::model::{DeliveryId, Sketch, TableName};

#[derive(Debug)]
pub enum Decision {
    /// The tables have every member's rows already.
    Duplicate(Vec<Skip>),
    Hold(Hold),
    /// One step for the whole delivery, unless its members commit one by one.
    Load(Vec<Step>),
}

/// What commits together.
#[derive(Debug, Default)]
pub struct Step {
    /// Children before parents.
    pub deletions: Vec<Deletion>,
    pub loads: Vec<MemberLoad>,
    pub skips: Vec<Skip>,
}

#[derive(Debug, Clone)]
pub struct Skip {
    pub member: usize,
    /// The delivery that loaded its rows.
    pub twin: DeliveryId,
}

impl Skip {
    pub fn reason(&self) -> String {
        format!("delivery {} loaded the same name and content", self.twin)
    }
}

#[derive(Debug)]
pub struct MemberLoad {
    pub member: usize,
    /// For each of its targets, whether it gets the rows. One that does not has them already.
    pub fills: Vec<bool>,
    /// This many of its records were loaded before its file grew.
    pub resumes_after: Option<u64>,
    /// By table, the rows that are deleted because it has their name.
    pub replaced_rows: BTreeMap<TableName, u64>,
    /// The loads that stay, and that it must not be a correction of.
    pub versions: Vec<EarlierVersion>,
}

impl MemberLoad {
    /// It fills all its tables, and replaces nothing. `index` is the member's in the survey.
    pub fn plain(index: usize, member: &Member) -> Self {
        let fills = vec![true; member.targets.len()];
        Self { member: index, fills, resumes_after: None, replaced_rows: BTreeMap::new(), versions: Vec::new() }
    }
}

#[derive(Debug, Clone)]
pub struct EarlierVersion {
    pub delivery: DeliveryId,
    pub sketch: Sketch,
    /// Whether a column tells its rows from others.
    pub is_traceable: bool,
    /// The member starts with the whole of its file.
    pub is_beginning: bool,
}

impl Step {
    /// The table locks that keep other loads from changing what this step rests on. A plain append needs none.
    pub fn locks(&self, survey: &Survey) -> BTreeMap<Placement, LockMode> {
        let mut locks = BTreeMap::new();
        let targets_of = |member: usize| survey.members[member].targets.iter();
        let skipped = self.skips.iter().filter(|_| !self.loads.is_empty()).flat_map(|skip| targets_of(skip.member));
        let filled = || self.loads.iter().flat_map(|load| targets_of(load.member).zip(&load.fills));
        for target in skipped.chain(filled().filter(|(_, fills)| !**fills).map(|(target, _)| target)) {
            locks.insert(Placement::whole(&target.place.table), LockMode::Shared);
        }
        let numbered = filled().filter(|(target, _)| target.is_numbered || target.merges);
        let numbered = numbered.map(|(target, _)| Placement::whole(&target.place.table));
        let deleted_from = self.deletions.iter().flat_map(Deletion::places);
        locks.extend(numbered.chain(deleted_from).map(|place| (place, LockMode::Exclusive)));
        locks
    }
}
