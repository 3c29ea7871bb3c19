//! The statements that a merge is made of, apart from any SQL dialect, and its counts.

use serde::{Deserialize, Serialize};

use super::{Insert, InsertColumn};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Update,
    /// Inserts the row, unless the table has its key.
    InsertIfAbsent,
    Delete,
}

/// One of those statements, over the rows that were read for an insert.
#[derive(Debug, Clone)]
pub struct Change<'a> {
    pub verb: Verb,
    pub insert: &'a Insert,
    /// Some of the insert's columns.
    pub key: Vec<&'a InsertColumn>,
}

impl<'a> Change<'a> {
    /// The columns that it gives values to.
    pub fn written_columns(&self) -> Vec<&'a InsertColumn> {
        // A number from a sequence identifies a row, so the row keeps the one that it was given first.
        let is_updated = |column: &&InsertColumn| {
            !self.key.contains(column) && !column.expression.to_ascii_uppercase().contains(".NEXTVAL")
        };
        match (self.verb, Vec::from_iter(self.insert.given_columns().filter(is_updated))) {
            (Verb::Delete, _) => Vec::new(),
            (Verb::InsertIfAbsent, _) => self.insert.given_columns().collect(),
            // An update must set something, and it still counts the rows that are there.
            (Verb::Update, updated) if updated.is_empty() => self.key.iter().take(1).copied().collect(),
            (Verb::Update, updated) => updated,
        }
    }
}

impl Verb {
    /// The first `written` of the names and values are written, and the rest are the key. They stand in that order.
    pub fn sql(self, table: &str, names: &[String], values: &[String], written: usize, from_nothing: &str) -> String {
        let pairs = Vec::from_iter(names.iter().zip(values).map(|(name, value)| format!("{name} = {value}")));
        let condition = pairs[written..].join(" AND ");
        match self {
            Self::Update => format!("UPDATE {table} SET {} WHERE {condition}", pairs[..written].join(", ")),
            Self::Delete => format!("DELETE FROM {table} WHERE {condition}"),
            Self::InsertIfAbsent => format!(
                "INSERT INTO {table} ({}) SELECT {}{from_nothing} WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})",
                names[..written].join(", "),
                values[..written].join(", ")
            ),
        }
    }
}

/// What a merge's records did. A record that was to delete a row which is not there counts as none of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merged {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl std::ops::Add for Merged {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            inserted: self.inserted + other.inserted,
            updated: self.updated + other.updated,
            deleted: self.deleted + other.deleted,
        }
    }
}

impl std::fmt::Display for Merged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} inserted, {} updated, {} deleted", self.inserted, self.updated, self.deleted)
    }
}
