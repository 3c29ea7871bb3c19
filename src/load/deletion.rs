//! Deleting earlier rows from a user's table, with no loss of rows that hang on them.

use super::row_sets::{self, RowSet, Selection};
use super::slice::Slice;
use crate::db::Session;
use crate::ledger::{Placement, ShareId};
use crate::model::{Fault, ForeignKey, Result, TableName};

/// ORA-02292. SQLite has one error for both ends of a key, which its driver gives as ORA-02291.
const CHILD_ROWS_EXIST: [u32; 2] = [2292, 2291];

/// What goes from one table.
#[derive(Debug, Clone)]
pub struct Deletion {
    /// Its resolved name.
    pub table: TableName,
    pub emptied: Vec<Emptied>,
    pub row_sets: Vec<RowSet>,
    /// The ledger's records of all those rows.
    pub shares: Vec<ShareId>,
    /// Its records of rows that may be in an emptied partition or slice.
    pub doubted: Vec<ShareId>,
    /// The keys by which the database would delete or change other rows as well.
    pub cascades: Vec<ForeignKey>,
}

/// A table, a partition or a slice that loses all its rows.
#[derive(Debug, Clone)]
pub struct Emptied {
    pub place: Placement,
    /// As the user wrote it.
    pub name: TableName,
    pub slice: Option<Slice>,
}

impl Emptied {
    pub fn selection(&self, session: &Session) -> Result<Selection<'static>> {
        let from = session.segment_sql(&self.name, self.place.partition.as_ref())?;
        Ok(match &self.slice {
            Some(slice) => Selection::of_slice(from, slice),
            None => Selection::everything(from),
        })
    }
}

/// Why rows were not deleted.
pub enum Refusal {
    /// This many rows of a child table would have gone with them.
    Cascade(TableName, u64),
    ChildRows,
    Fault(Fault),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        if fault.code.is_some_and(|code| CHILD_ROWS_EXIST.contains(&code)) {
            Self::ChildRows
        } else {
            Self::Fault(fault)
        }
    }
}

#[derive(Default)]
pub struct Deleted {
    /// How many rows each of the emptied places had.
    pub emptied_rows: Vec<u64>,
    /// The tables that lost rows by a cascade.
    pub cascaded_to: Vec<TableName>,
}

/// Puts child tables before their parents, and otherwise keeps the order. Each deletion gets the keys that cascade from it.
pub fn children_first(mut unsorted: Vec<Deletion>, keys: &[ForeignKey]) -> Vec<Deletion> {
    let mut sorted = Vec::new();
    while !unsorted.is_empty() {
        let has_a_child_left = |parent: &Deletion| {
            let mut children = keys.iter().filter(|key| key.parent == parent.table && key.child != parent.table);
            children.any(|key| unsorted.iter().any(|other| other.table == key.child))
        };
        // Tables that refer to each other have no right order.
        let mut next = unsorted.remove(unsorted.iter().position(|deletion| !has_a_child_left(deletion)).unwrap_or(0));
        next.cascades = keys.iter().filter(|key| key.cascades && key.parent == next.table).cloned().collect();
        sorted.push(next);
    }
    sorted
}

impl Deletion {
    pub fn places(&self) -> Vec<Placement> {
        match self.row_sets[..] {
            [] => self.emptied.iter().map(|emptied| Placement { slice: None, ..emptied.place.clone() }).collect(),
            _ => vec![Placement::whole(&self.table)],
        }
    }

    /// The caller must roll back if this fails.
    pub fn run(&self, allows_cascade: bool, session: &mut Session) -> Result<Deleted, Refusal> {
        let mut deleted = Deleted::default();
        for selection in row_sets::selections(&self.row_sets, session)? {
            self.check_cascades(&selection, allows_cascade, &mut deleted, session)?;
            selection.delete(session)?;
        }
        for emptied in &self.emptied {
            let (name, selection) = (&emptied.name, emptied.selection(session)?);
            self.check_cascades(&selection, allows_cascade, &mut deleted, session)?;
            let count = selection.delete(session).map_err(|fault| fault.about(format_args!("cannot empty {name}")));
            deleted.emptied_rows.push(count?);
        }
        Ok(deleted)
    }

    /// Child rows that the delivery replaces have been deleted by now, so any that are left would be lost.
    fn check_cascades(
        &self,
        selection: &Selection,
        is_allowed: bool,
        deleted: &mut Deleted,
        session: &mut Session,
    ) -> Result<(), Refusal> {
        for key in &self.cascades {
            match selection.count_children(key, session)? {
                0 => {}
                _ if is_allowed => deleted.cascaded_to.push(key.child.clone()),
                rows => return Err(Refusal::Cascade(key.child.clone(), rows)),
            }
        }
        Ok(())
    }
}
