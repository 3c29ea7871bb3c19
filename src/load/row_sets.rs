//! Finds a load's rows in the user's tables again, by the columns that `set` filled.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use super::slice::Slice;
use crate::db::{Param, Session};
use crate::ledger::{Load, Share};
use crate::model::{Column, ColumnType, Fault, ForeignKey, Name, Result, Table, TableName};

/// Oracle's limit on an `IN` list. Each statement may have to read the whole table, so they are as few as that allows.
const VALUES_A_STATEMENT: usize = 1000;

/// The indexes of a load in a list, and of one of its shares.
pub type ShareRef = (usize, usize);
/// Columns and their values. An empty value stands for NULL.
pub type Tests = Vec<(Name, String)>;

/// Rows that one condition finds, and how many the ledger says there are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct RowSet {
    pub table: TableName,
    #[serde(rename = "where", serialize_with = "as_map")]
    pub tests: Tests,
    #[serde(rename = "count")]
    pub expected: u64,
}

fn as_map<S: serde::Serializer>(tests: &[(Name, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tests.iter().map(|(column, value)| (column, Some(value).filter(|value| !value.is_empty()))))
}

impl RowSet {
    /// The values that a load put into the table to be known by.
    pub fn tests_of(load: &Load, share: &Share) -> Tests {
        let by_delivery = share.lineage.delivery_column.clone().map(|column| (column, load.id.delivery.to_string()));
        let by_name = share.lineage.file_column.clone().map(|column| (column, load.name.clone()));
        by_delivery.into_iter().chain(by_name).collect()
    }

    /// Fails unless the table has just as many rows in each set as the ledger has.
    pub fn prove(sets: &[Self], session: &mut Session) -> Result<()> {
        selections(sets, session)?.iter().try_for_each(|selection| selection.prove(session))
    }

    fn expect(&self, found: u64) -> Result<()> {
        let expected = self.expected;
        Err(Fault::delivery(match found {
            _ if found == expected => return Ok(()),
            _ if expected == 0 => format!("{self} still finds {found} rows"),
            0 => format!(
                "{self} finds none of the ledger's {expected} rows: if that delivery's rows are gone, undo it with --already-deleted"
            ),
            _ => format!("{self} finds {found} rows, and the ledger has {expected}: nothing was deleted"),
        }))
    }
}

impl std::fmt::Display for RowSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.table)?;
        for ((column, value), index) in self.tests.iter().zip(0..) {
            let test = if value.is_empty() { "is null".into() } else { format!("= '{value}'") };
            write!(f, " {} {column} {test}", if index == 0 { "where" } else { "and" })?;
        }
        Ok(())
    }
}

/// Which loads' rows each load's columns would find.
pub struct Footprints<'a> {
    loads: &'a [Load],
    /// The shares that a table's rows with these values belong to.
    matching: HashMap<(&'a TableName, Tests), Vec<ShareRef>>,
}

impl<'a> Footprints<'a> {
    pub fn of(loads: &'a [Load]) -> Self {
        let mut matching = HashMap::<_, Vec<ShareRef>>::new();
        for (index, load) in loads.iter().enumerate() {
            for (number, share) in
                load.shares.iter().enumerate().filter(|(_, share)| share.is_in_table && share.rows > 0)
            {
                let tests = RowSet::tests_of(load, share);
                let singly = Vec::from_iter(tests.iter().filter(|_| tests.len() > 1).map(|test| vec![test.clone()]));
                for tests in singly.into_iter().chain([tests]) {
                    matching.entry((&share.table, tests)).or_default().push((index, number));
                }
            }
        }
        Self { loads, matching }
    }

    fn share(&self, at: ShareRef) -> &'a Share {
        &self.loads[at.0].shares[at.1]
    }

    fn key(&self, at: ShareRef) -> (&'a TableName, Tests) {
        (&self.share(at).table, RowSet::tests_of(&self.loads[at.0], self.share(at)))
    }

    /// Whether its rows, if it has any, can be found.
    pub fn is_traceable(&self, at: ShareRef) -> bool {
        self.share(at).rows == 0 || self.share(at).lineage != Default::default()
    }

    /// Rows known by their file alone are told from those that name a delivery, since that column is NULL in them.
    fn column_between(&self, at: ShareRef, other: ShareRef) -> Option<&'a Name> {
        self.share(other).lineage.delivery_column.as_ref().filter(|_| self.share(at).lineage.delivery_column.is_none())
    }

    /// The shares whose rows would be deleted with this one's. `seen` keeps a list from being given twice.
    pub fn found_with(&self, at: ShareRef, seen: &mut HashSet<(&'a TableName, Tests)>) -> Vec<ShareRef> {
        let key = self.key(at);
        let matching = self.matching.get(&key).filter(|_| self.share(at).rows > 0 && seen.insert(key.clone()));
        matching.into_iter().flatten().copied().filter(|other| self.column_between(at, *other).is_none()).collect()
    }

    /// Sets that find these shares' rows, each row once. The shares are traceable, and include all that are found with them.
    pub fn row_sets(&self, shares: &[ShareRef]) -> Vec<RowSet> {
        let with_rows = || shares.iter().copied().filter(|at| self.share(*at).rows > 0);
        let keys = HashSet::<_>::from_iter(with_rows().map(|at| self.key(at)));
        let mut sets = BTreeMap::new();
        for at in with_rows() {
            let (table, tests) = self.key(at);
            let by_delivery = (table, tests[..tests.len().min(1)].to_vec());
            let key = if keys.contains(&by_delivery) { by_delivery } else { (table, tests) };
            let set = sets.entry(key).or_insert_with_key(|key| {
                let other = self.matching[key].iter().find_map(|other| self.column_between(at, *other));
                let tests =
                    other.map(|column| (column.clone(), String::new())).into_iter().chain(key.1.clone()).collect();
                RowSet { table: self.share(at).name.clone(), tests, expected: 0 }
            });
            set.expected += self.share(at).rows;
        }
        sets.into_values().collect()
    }
}

/// The column's value as it was bound.
fn unpadded(table: &Table, name: &Name) -> String {
    table.column(name).map_or_else(|| name.to_string(), unpadded_column)
}

fn unpadded_column(Column { name, data_type, .. }: &Column) -> String {
    match data_type {
        ColumnType::Text { padded: true, .. } => format!("RTRIM({name})"),
        _ => name.to_string(),
    }
}

/// How many rows a user's table has for each combination of the columns' values.
pub fn count_by(session: &mut Session, table: &TableName, columns: &[Name]) -> Result<Vec<(Vec<String>, u64)>> {
    let described = session.describe(table)?;
    let values = Vec::from_iter(columns.iter().map(|name| unpadded(&described, name)));
    Selection::everything(session.table_sql(table)).count_by(&values, session).map_err(|fault| fault.about(table))
}

/// Rows that one statement counts or deletes.
pub struct Selection<'a> {
    /// A table or a partition, in SQL.
    from: String,
    /// With a `?` for each value.
    condition: Option<String>,
    values: Vec<Param>,
    /// The sets that it is made of, which differ only in the value of their last column, and that column in SQL.
    sets: &'a [RowSet],
    last_column: Option<String>,
}

/// Sets that differ only in their last value share a statement.
pub fn selections<'a>(sets: &'a [RowSet], session: &mut Session) -> Result<Vec<Selection<'a>>> {
    let shape = |set: &'a RowSet| (&set.table, set.tests.split_last().map(|((column, _), before)| (column, before)));
    let (mut selections, mut described) = (Vec::new(), None::<Table>);
    let mut rest = sets;
    while let Some(first) = rest.first() {
        let count = rest.iter().take(VALUES_A_STATEMENT).take_while(|set| shape(set) == shape(first)).count();
        let sets;
        (sets, rest) = rest.split_at(count);
        let name = &sets[0].table;
        let table = match described.take().filter(|table| table.name == *name) {
            Some(table) => described.insert(table),
            None => described.insert(session.describe(name)?),
        };
        let mut selection = Selection { sets, ..Selection::everything(session.table_sql(name)) };
        if let Some(((last, _), before)) = sets[0].tests.split_last() {
            let test = |(column, value): &(Name, String)| match value.as_str() {
                "" => format!("{column} IS NULL AND "),
                _ => format!("{} = ? AND ", unpadded(table, column)),
            };
            let (last, list) = (unpadded(table, last), vec!["?"; sets.len()].join(", "));
            selection.condition = Some(format!("{}{last} IN ({list})", String::from_iter(before.iter().map(test))));
            let values = before.iter().chain(sets.iter().filter_map(|set| set.tests.last()));
            selection.values =
                values.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty()).map(Param::from).collect();
            selection.last_column = Some(last);
        }
        selections.push(selection);
    }
    Ok(selections)
}

impl Selection<'_> {
    pub fn everything(from: String) -> Self {
        Self { from, condition: None, values: Vec::new(), sets: &[], last_column: None }
    }

    pub fn of_slice(from: String, slice: &Slice) -> Self {
        let tests = slice.values.iter().map(|(column, ..)| format!("{} = ?", unpadded_column(column)));
        let values = slice.values.iter().map(|(_, kind, value)| Param::of_kind(*kind, value)).collect();
        Self { condition: Some(Vec::from_iter(tests).join(" AND ")), values, ..Self::everything(from) }
    }

    pub fn count(&self, session: &mut Session) -> Result<u64> {
        Ok(self.count_by(&[], session)?.iter().map(|(_, count)| count).sum())
    }

    /// The condition in SQL. Its binds follow those already in `params`, and are added to them.
    fn bound(&self, params: &mut Vec<Param>) -> String {
        let (mut values, mut in_quotes) = (self.values.iter(), false);
        let mut sql = String::new();
        for character in self.condition.as_deref().unwrap_or("1 = 1").chars() {
            in_quotes ^= character == '"';
            if character == '?' && !in_quotes {
                params.extend(values.next().cloned());
                sql += &format!(":{}", params.len());
            } else {
                sql.push(character);
            }
        }
        sql
    }

    fn count_by(&self, values: &[String], session: &mut Session) -> Result<Vec<(Vec<String>, u64)>> {
        let (mut params, values) = (Vec::new(), values.join(", "));
        let rows = format!("FROM {} WHERE {}", self.from, self.bound(&mut params));
        let sql = match values.as_str() {
            "" => format!("SELECT COUNT(*) {rows}"),
            _ => format!("SELECT {values}, COUNT(*) {rows} GROUP BY {values}"),
        };
        let counted = |mut row: Vec<String>| {
            let count = row.pop().and_then(|count| count.parse().ok());
            Ok((row, count.ok_or_else(|| Fault::setup("the database gave no count"))?))
        };
        session.query(&sql, &params)?.into_iter().map(counted).collect()
    }

    fn prove(&self, session: &mut Session) -> Result<()> {
        let by = self.last_column.as_slice();
        let counts = self.count_by(if self.sets.len() > 1 { by } else { &[] }, session)?;
        let counts = HashMap::<_, _>::from_iter(counts.into_iter().map(|(mut values, count)| (values.pop(), count)));
        self.sets.iter().try_for_each(|set| {
            let value = set.tests.last().filter(|_| self.sets.len() > 1).map(|(_, value)| value.clone());
            set.expect(counts.get(&value).copied().unwrap_or(0))
        })
    }

    /// Fails, for the caller to roll back, unless it deletes just as many rows as the ledger has.
    pub fn delete(&self, session: &mut Session) -> Result<u64> {
        if self.sets.len() > 1 {
            self.prove(session)?;
        }
        let mut params = Vec::new();
        // With no WHERE, emptying a table takes no grant but DELETE.
        let condition =
            self.condition.as_ref().map_or(String::new(), |_| format!(" WHERE {}", self.bound(&mut params)));
        let count = session.execute(&format!("DELETE FROM {}{condition}", self.from), &params)?;
        let expected = self.sets.iter().map(|set| set.expected).sum();
        self.sets.first().map_or(Ok(()), |first| RowSet { expected, ..first.clone() }.expect(count))?;
        Ok(count)
    }

    /// The rows that refer to these by the key, and are not among them.
    pub fn count_children(&self, key: &ForeignKey, session: &mut Session) -> Result<u64> {
        let list = |columns: &[Name]| Vec::from_iter(columns.iter().map(Name::to_string)).join(", ");
        let (child, mut params) = (session.table_sql(&key.child), Vec::new());
        let parents =
            format!("SELECT {} FROM {} WHERE {}", list(&key.parent_columns), self.from, self.bound(&mut params));
        let mut sql = format!("SELECT COUNT(*) FROM {child} WHERE ({}) IN ({parents})", list(&key.child_columns));
        if key.child == key.parent {
            sql += &format!(" AND CASE WHEN {} THEN 1 ELSE 0 END = 0", self.bound(&mut params));
        }
        let count = session.query_count(&sql, &params);
        count.map_err(|fault| fault.about(format_args!("cannot count the rows of {child} that a cascade would delete")))
    }
}
