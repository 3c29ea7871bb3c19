//! The ledger against the rows in the users' tables. Each table is read once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Scope, Verification};
use crate::config::Feed;
use crate::ledger::Load;
use crate::load::{FeedPlan, RowSet, Tests, count_by};
use crate::model::{DeliveryId, Fault, Name, Result, TableName};
use crate::operate::Books;

/// The rows that the ledger has under one set of values.
#[derive(Clone, Default, PartialEq)]
struct Expected {
    rows: u64,
    /// Less those that a cascade or an emptied partition may have taken, and those of merges.
    sure_rows: u64,
    /// One to name.
    delivery: Option<DeliveryId>,
}

/// Loads that left no values to be known by share the empty list.
fn expectations(loads: &[Load]) -> BTreeMap<Tests, Expected> {
    let mut expected = BTreeMap::from([(Tests::new(), Expected::default())]);
    for load in loads {
        for share in load.shares.iter().filter(|share| share.rows > 0) {
            let first = || Expected { delivery: Some(load.id.delivery.clone()), ..Expected::default() };
            let expected = expected.entry(RowSet::tests_of(load, share)).or_insert_with(first);
            expected.rows += share.rows;
            expected.sure_rows += if share.is_in_doubt || share.is_merged { 0 } else { share.rows };
        }
    }
    expected
}

/// Whether a statement of the feed's own has the table's name and one of these verbs. It may move rows on, as after a MERGE.
pub(super) fn changes(feed: &Feed, table: &TableName, verbs: &[&str]) -> bool {
    let statements = feed.before_sql.iter().chain(&feed.after_sql).map(|sql| sql.to_uppercase());
    let name = table.name.as_str().to_uppercase();
    statements.into_iter().any(|sql| verbs.iter().any(|verb| sql.contains(verb)) && sql.contains(&name))
}

impl Books<'_> {
    pub(super) fn verify_tables(&mut self, scope: &Scope, out: &mut Verification) -> Result<()> {
        let mut tables = BTreeMap::new();
        for feed in &scope.feeds {
            // One team's mistake must not keep the other feeds from being verified.
            let plan = FeedPlan::new(feed, &self.config.database);
            let unverified = |fault: &Fault| format!("the tables of feed {} cannot be compared: {fault}", feed.name);
            let Ok(plan) = plan.inspect_err(|fault| out.differ(None, unverified(fault))) else { continue };
            for table in plan.tables() {
                tables.entry(self.session.describe(table)?.resolved).or_insert(table.clone());
            }
        }
        for table in tables.values() {
            match self.config.feeds.iter().find(|feed| changes(feed, table, &["DELETE"])) {
                Some(feed) => {
                    out.note(None, format!("{table} is not compared: feed {}'s SQL deletes from it", feed.name))
                }
                None => self.verify_table(table, scope.allows_other_rows, out)?,
            }
        }
        Ok(())
    }

    fn verify_table(&mut self, table: &TableName, allows_other_rows: bool, out: &mut Verification) -> Result<()> {
        let before = expectations(&self.loads_in(table)?);
        let columns = BTreeSet::from_iter(before.keys().flatten().map(|(column, _)| column.clone()));
        let columns = Vec::from_iter(columns);
        let groups = count_by(self.session, table, &columns)?;
        // A load may have committed while the table was being read.
        let after = expectations(&self.loads_in(table)?);
        let mut expected = before.clone();
        expected.extend(after.clone());

        // Rows go to the load that knows them by the most columns.
        let shapes = expected.keys().map(|tests| Vec::from_iter(tests.iter().map(|(column, _)| column)));
        let mut shapes = Vec::from_iter(BTreeSet::from_iter(shapes));
        shapes.sort_by_key(|shape| std::cmp::Reverse(shape.len()));
        let (mut found, mut strays) = (HashMap::<Tests, u64>::new(), BTreeMap::<DeliveryId, u64>::new());
        for (values, count) in groups {
            let value_of = |column: &Name| Some(values[columns.binary_search(column).ok()?].clone());
            let tests_of =
                |shape: &Vec<&Name>| shape.iter().map(|column| Some(((*column).clone(), value_of(column)?))).collect();
            let tests: Tests =
                shapes.iter().filter_map(tests_of).find(|tests| expected.contains_key(tests)).unwrap_or_default();
            match values.iter().find_map(|value| DeliveryId::parse(value)).filter(|_| tests.is_empty()) {
                Some(id) => *strays.entry(id).or_default() += count,
                None => *found.entry(tests).or_default() += count,
            }
            out.rows += count;
        }
        out.tables += 1;

        let has_changed = before != after;
        for (id, count) in strays {
            let message = format!("{table} has {count} rows of this delivery that the ledger does not have");
            if has_changed {
                out.note(Some(&id), message + ", or has just replaced")
            } else {
                out.differ(Some(&id), message)
            }
        }
        for (tests, Expected { delivery, .. }) in expected.clone() {
            let [old, new] = [&before, &after].map(|counts| counts.get(&tests).cloned().unwrap_or_default());
            let (allowed, new) = (old.sure_rows.min(new.sure_rows)..=old.rows.max(new.rows), new.rows);
            let count = found.get(&tests).copied().unwrap_or(0);
            if allowed.contains(&count) {
                continue;
            }
            let is_surplus = tests.is_empty() && count > new;
            let message = match (tests.is_empty(), columns.is_empty()) {
                (true, true) => format!("{table} has {count} rows, and the ledger has {new}"),
                (true, false) => {
                    format!("{table} has {count} rows with no known delivery or file, and the ledger has {new}")
                }
                _ => format!(
                    "{} has {count} rows, and the ledger has {new}",
                    RowSet { table: table.clone(), tests, expected: new }
                ),
            };
            // Loads that began or ended meanwhile cannot be told from others' rows.
            if is_surplus && (allows_other_rows || has_changed) {
                out.note(None, message);
            } else {
                out.differ(delivery.as_ref(), message);
            }
        }
        Ok(())
    }
}
