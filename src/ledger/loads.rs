//! Finds the earlier loads that affect a new delivery, and records when a load's rows have been deleted.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, OnceLock};

use super::keys::{SLICE_COLUMNS_LENGTH, have_same_columns};
use super::sql::{LIST_SIZE, LedgerSql, Values, padded_list, placeholders};
use super::{Ledger, Placement, Writes};
use crate::db::{NO_SUCH_TABLE, Param, Session};
use crate::model::{DeliveryId, Lineage, Name, Result, Sketch, TableName};
use crate::plumbing::locked;

const COLUMNS: &str = "M.DELIVERY_ID, M.MEMBER_NO, D.FEED, COALESCE(M.FILE_NAME, D.FILE_NAME), M.BYTES, D.SOURCE_ID, M.NAME, M.MEMBER_PATH, M.SENDER, \
    M.CONTENT_HASH, M.LOB_HASH, M.CONTROL_HASH, M.RECORDS_LOADED, M.SKETCH, M.DATA_KEY, M.RECENT_KEY, \
    T.TABLE_NO, T.STILL_IN, T.RESOLVED_NAME, T.PARTITION_NAME, T.ROWS_LOADED, T.IN_DOUBT, T.DELIVERY_COLUMN, T.FILE_COLUMN, \
    T.SLICE_KEY, T.ROWS_INSERTED";
const MEMBER: &str = "DELIVERY_ID = ? AND MEMBER_NO = ?";
const NOT_RECENT: &str = "RECENT_KEY = NULL, RECENT_GUARD = NULL, SKETCH = NULL";

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LoadId {
    pub delivery: DeliveryId,
    pub member: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShareId(pub LoadId, pub u32);

/// What members are looked up by.
#[derive(Debug, Clone, Copy)]
pub enum MemberKey {
    Name,
    ContentHash,
}

/// A member that was loaded or adopted.
#[derive(Debug, Clone)]
pub struct Load {
    pub id: LoadId,
    pub feed: String,
    /// The dropped file's name.
    pub file: String,
    /// The size of the member's own content.
    pub bytes: u64,
    pub source: Option<String>,
    pub name: String,
    /// This is `None` in a load from version 1 of the ledger. Such a load also has no source, LOB hash or sketch.
    pub path: Option<String>,
    pub sender: Option<String>,
    pub hash: String,
    pub lob_hash: Option<String>,
    pub control_hash: Option<String>,
    pub records: u64,
    pub sketch: Option<Sketch>,
    pub data_key: Option<String>,
    pub recent_key: Option<String>,
    pub shares: Vec<Share>,
}

/// A load's rows in one table.
#[derive(Debug, Clone)]
pub struct Share {
    pub number: u32,
    /// The table's resolved name, which has its owner and is not a synonym.
    pub table: TableName,
    /// A name that refers to the same table in this session, as close as possible to what the user wrote.
    pub name: TableName,
    pub partition: Option<Name>,
    /// The key of the slice that these rows make up, if the load replaced a slice.
    pub slice: Option<String>,
    /// True if the records were merged by key. `rows` is then not a count of rows in the table.
    pub is_merged: bool,
    pub rows: u64,
    pub is_in_table: bool,
    /// True if a later delete may have removed some of the rows, through a cascade or by emptying a partition.
    pub is_in_doubt: bool,
    pub lineage: Lineage,
}

impl Share {
    /// Whether these rows are within the given table, partition and slice. `None` means that some of them may be.
    pub fn is_within(&self, place: &Placement) -> Option<bool> {
        let by_partition = place.partition.as_ref().map_or(Some(true), |it| Some(self.partition.as_ref()? == it));
        let by_slice = place.slice.as_ref().map_or(Some(true), |slice| {
            self.slice.as_ref().filter(|own| have_same_columns(own, slice)).map(|own| own == slice)
        });
        match (self.is_in_table && self.table == place.table, by_partition, by_slice) {
            (false, ..) | (_, Some(false), _) | (.., Some(false)) => Some(false),
            _ => by_partition.and(by_slice),
        }
    }
}

/// Which loads to find. A load is returned once if it matches any of these lists.
#[derive(Debug, Default)]
pub struct Search {
    pub data_keys: Vec<String>,
    pub recent_keys: Vec<String>,
    pub name_keys: Vec<String>,
    /// This list and `names` match only loads that still have rows in a table.
    pub deliveries: Vec<String>,
    pub names: Vec<String>,
}

/// A cache of resolved table names. Version 1 of the ledger stored each name as the user wrote it, so those names are
/// resolved when they are read.
#[derive(Debug, Default)]
pub(super) struct TableNames {
    resolved: Mutex<HashMap<TableName, Option<TableName>>>,
    in_version_1: OnceLock<Vec<TableName>>,
}

impl TableNames {
    /// Returns `None` if this session cannot see such a table.
    fn resolve(&self, session: &mut Session, name: &TableName) -> Result<Option<TableName>> {
        let cache = || locked(&self.resolved);
        if let Some(resolved) = cache().get(name) {
            return Ok(resolved.clone());
        }
        let resolved = match session.describe(name) {
            Err(fault) if fault.code == Some(NO_SUCH_TABLE) => None,
            described => Some(described?.resolved),
        };
        cache().insert(name.clone(), resolved.clone());
        Ok(resolved)
    }
}

fn load_params(id: &LoadId) -> Vec<Param> {
    vec![id.delivery.as_str().into(), u64::from(id.member).into()]
}

fn share_params(ShareId(load, number): &ShareId) -> Vec<Param> {
    [load_params(load), vec![u64::from(*number).into()]].concat()
}

impl Ledger {
    /// Caches what a table's name resolves to, which saves another dictionary query.
    pub fn note_resolved(&self, name: &TableName, resolved: &TableName) {
        locked(&self.table_names.resolved).insert(name.clone(), Some(resolved.clone()));
    }

    fn select_loads(&self, condition: &str) -> String {
        format!(
            "SELECT {COLUMNS} FROM {} M JOIN {} D ON D.ID = M.DELIVERY_ID \
             JOIN {} T ON T.DELIVERY_ID = M.DELIVERY_ID AND T.MEMBER_NO = M.MEMBER_NO WHERE {condition}",
            self.table("MEMBERS"),
            self.table("DELIVERIES"),
            self.table("TABLES")
        )
    }

    /// Returns the matching loads, oldest first. A delivery of up to about eighty members takes one round trip.
    pub fn find_loads(&self, session: &mut Session, mut search: Search) -> Result<Vec<Load>> {
        let mut lists = [
            ("M.DATA_KEY", &mut search.data_keys),
            ("M.RECENT_KEY", &mut search.recent_keys),
            ("M.NAME_KEY", &mut search.name_keys),
            ("T.STILL_IN IS NOT NULL AND M.DELIVERY_ID", &mut search.deliveries),
            ("T.STILL_IN IS NOT NULL AND M.STATE IN ('loaded', 'adopted') AND M.NAME", &mut search.names),
        ]
        .map(|(test, values)| {
            values.sort();
            values.dedup();
            (test, values.chunks(LIST_SIZE))
        });
        let mut loads = BTreeMap::new();
        loop {
            // A union lets each part use its own index, where OR might not.
            let (selects, params): (Vec<String>, Vec<Vec<Param>>) = (lists.iter_mut())
                .filter_map(|(test, chunks)| Some((test, padded_list(chunks.next()?))))
                .map(|(test, list)| (self.select_loads(&format!("{test} IN ({})", placeholders(list.len()))), list))
                .unzip();
            if selects.is_empty() {
                return Ok(loads.into_values().collect());
            }
            let rows = session.select(&selects.join(" UNION ALL "), &params.concat())?;
            self.add_rows_to_loads(session, rows, &mut loads)?;
        }
    }

    /// Returns every load that has rows in this table, each with only its share of this table. `table` is a resolved
    /// name.
    pub fn loads_in(&self, session: &mut Session, table: &TableName) -> Result<Vec<Load>> {
        self.loads_where(session, table, "", &[])
    }

    /// Like [`loads_in`](Self::loads_in), but returns only the loads that may have rows in this slice.
    pub fn loads_in_slice(&self, session: &mut Session, table: &TableName, slice: &str) -> Result<Vec<Load>> {
        let condition = format!(
            " AND (T.SLICE_KEY IS NULL OR T.SLICE_KEY = ? OR SUBSTR(T.SLICE_KEY, 1, {SLICE_COLUMNS_LENGTH}) <> ?)"
        );
        self.loads_where(session, table, &condition, &[slice.into(), slice[..SLICE_COLUMNS_LENGTH].into()])
    }

    /// Like [`loads_in`](Self::loads_in), but leaves out merges and loads whose rows are in doubt.
    pub fn countable_loads_in(&self, session: &mut Session, table: &TableName) -> Result<Vec<Load>> {
        self.loads_where(session, table, " AND T.ROWS_INSERTED IS NULL AND T.IN_DOUBT IS NULL", &[])
    }

    /// Loads from version 1 of the ledger are always included, as if they met the condition.
    fn loads_where(
        &self,
        session: &mut Session,
        table: &TableName,
        condition: &str,
        params: &[Param],
    ) -> Result<Vec<Load>> {
        let (mut loads, by_name) =
            (BTreeMap::new(), self.select_loads(&format!("T.RESOLVED_NAME = ? AND T.STILL_IN IS NOT NULL{condition}")));
        let mut rows = session.select(&by_name, &[&[table.to_string().as_str().into()], params].concat())?;
        for name in self.names_in_version_1(session)? {
            if self.table_names.resolve(session, name)?.as_ref() == Some(table) {
                let sql = self.select_loads("T.STILL_IN = ? AND T.RESOLVED_NAME IS NULL");
                rows.extend(session.select(&sql, &[name.to_string().as_str().into()])?);
            }
        }
        self.add_rows_to_loads(session, rows, &mut loads)?;
        Ok(loads.into_values().collect())
    }

    /// Returns the table names that version 1 of the ledger recorded. No more are ever added, so they are read only
    /// once.
    fn names_in_version_1(&self, session: &mut Session) -> Result<&[TableName]> {
        if let Some(names) = self.table_names.in_version_1.get() {
            return Ok(names);
        }
        let sql = format!(
            "SELECT DISTINCT STILL_IN FROM {} WHERE RESOLVED_NAME IS NULL AND STILL_IN IS NOT NULL",
            self.table("TABLES")
        );
        let names =
            session.select(&sql, &[])?.iter_mut().filter_map(|row| row.table().transpose()).collect::<Result<_>>()?;
        Ok(self.table_names.in_version_1.get_or_init(|| names))
    }

    fn add_rows_to_loads(
        &self,
        session: &mut Session,
        rows: Vec<Values>,
        loads: &mut BTreeMap<LoadId, Load>,
    ) -> Result<()> {
        for mut row in rows {
            let load = Load {
                id: LoadId { delivery: row.id(), member: row.number()? },
                feed: row.text(),
                file: row.text(),
                bytes: row.number()?,
                source: row.optional(),
                name: row.text(),
                path: row.optional(),
                sender: row.optional(),
                hash: row.text(),
                lob_hash: row.optional(),
                control_hash: row.optional(),
                records: row.number()?,
                sketch: row.parsed("a sketch", Sketch::from_text)?,
                data_key: row.optional(),
                recent_key: row.optional(),
                shares: Vec::new(),
            };
            let shares = &mut loads.entry(load.id.clone()).or_insert(load).shares;
            let (number, written, recorded) = (row.number()?, row.table()?, row.table()?);
            let here = written.as_ref().map(|name| self.table_names.resolve(session, name)).transpose()?.flatten();
            let Some(table) = recorded.or(here.clone()) else { continue };
            if let Err(place) = shares.binary_search_by_key(&number, |share| share.number) {
                let is_in_table = written.is_some();
                let name = written.filter(|_| here.as_ref() == Some(&table)).unwrap_or_else(|| table.clone());
                let (partition, rows, is_in_doubt) = (row.optional().map(Name::exact), row.number()?, row.flag()?);
                let (lineage, slice, is_merged) = (row.lineage(), row.optional(), row.optional().is_some());
                shares.insert(
                    place,
                    Share { number, table, name, partition, slice, is_merged, rows, is_in_table, is_in_doubt, lineage },
                );
            }
        }
        Ok(())
    }

    /// Finds the members that were duplicates in deliveries after `id`, among those that have one of these `values`.
    /// Returns the latest such delivery for each member's name.
    pub fn later_duplicates(
        &self,
        session: &mut Session,
        feed: &str,
        id: &DeliveryId,
        (key, values): (MemberKey, &[&str]),
    ) -> Result<HashMap<String, DeliveryId>> {
        let column = match key {
            MemberKey::Name => "NAME",
            MemberKey::ContentHash => "CONTENT_HASH",
        };
        let mut found = HashMap::new();
        for list in values.chunks(LIST_SIZE).map(padded_list) {
            let sql = format!(
                "SELECT M.NAME, MAX(D.ID) FROM {} M JOIN {} D ON D.ID = M.DELIVERY_ID \
                 WHERE D.FEED = ? AND D.ID > ? AND M.STATE = 'duplicate' AND M.{column} IN ({}) GROUP BY M.NAME",
                self.table("MEMBERS"),
                self.table("DELIVERIES"),
                placeholders(list.len())
            );
            let rows = session.select(&sql, &[vec![feed.into(), id.as_str().into()], list].concat())?;
            found.extend(rows.into_iter().map(|mut row| (row.text(), row.id())));
        }
        Ok(found)
    }

    /// Records that these rows have been deleted. Once a load has no rows left, a new copy of its file is no longer a
    /// duplicate, unless [`stays_known`](super::Keys::stays_known) is set.
    pub fn retire(&self, session: &mut Session, shares: &[ShareId]) -> Result<()> {
        let (members, tables) = (self.table("MEMBERS"), self.table("TABLES"));
        let sql = format!("UPDATE {tables} SET STILL_IN = NULL, IN_DOUBT = NULL WHERE {MEMBER} AND TABLE_NO = ?");
        session.send(&sql, &Vec::from_iter(shares.iter().map(share_params)))?;
        let sql = format!(
            "UPDATE {members} SET STATE = 'replaced', DATA_KEY = CASE WHEN STAYS_KNOWN = 1 THEN DATA_KEY END, \
             DATA_GUARD = NULL, NAME_KEY = NULL, {NOT_RECENT} \
             WHERE {MEMBER} AND NOT EXISTS (SELECT 1 FROM {tables} WHERE {MEMBER} AND STILL_IN IS NOT NULL)"
        );
        let row = |ShareId(id, _): &ShareId| [load_params(id), load_params(id)].concat();
        session.send(&sql, &Vec::from_iter(shares.iter().map(row)))
    }

    /// Records that an operator has undone a whole delivery, including any members that had already been replaced.
    pub fn retire_delivery(&self, session: &mut Session, id: &DeliveryId) -> Result<()> {
        let id = [vec![id.as_str().into()]];
        session.send(
            &format!("UPDATE {} SET STILL_IN = NULL, IN_DOUBT = NULL WHERE DELIVERY_ID = ?", self.table("TABLES")),
            &id,
        )?;
        let sql = format!(
            "UPDATE {} SET STATE = 'undone', SHAPE_KEY = NULL, DATA_KEY = NULL, DATA_GUARD = NULL, NAME_KEY = NULL, {NOT_RECENT} \
             WHERE DELIVERY_ID = ? AND STATE IN ('loaded', 'adopted', 'replaced')",
            self.table("MEMBERS")
        );
        session.send(&sql, &id)?;
        session.send(&format!("DELETE FROM {} WHERE DELIVERY_ID = ?", self.table("RESUBMITTED")), &id)
    }

    pub fn put_in_doubt(&self, session: &mut Session, shares: &[ShareId]) -> Result<()> {
        let sql = format!("UPDATE {} SET IN_DOUBT = 1 WHERE {MEMBER} AND TABLE_NO = ?", self.table("TABLES"));
        session.send(&sql, &Vec::from_iter(shares.iter().map(share_params)))
    }

    /// Drops these loads' sketches, because later loads with the same names have superseded them.
    pub fn forget_sketches(&self, loads: &[LoadId]) -> Writes {
        let sql = format!("UPDATE {} SET {NOT_RECENT} WHERE {MEMBER}", self.table("MEMBERS"));
        Writes::of(&sql, loads.iter().map(load_params).collect())
    }

    /// Deletes these members from the ledger, so that they can be recorded again with their files' current content.
    pub fn forget_members(&self, session: &mut Session, loads: &[LoadId]) -> Result<()> {
        let rows = Vec::from_iter(loads.iter().map(load_params));
        ["TABLES", "MEMBERS"]
            .iter()
            .try_for_each(|table| session.send(&format!("DELETE FROM {} WHERE {MEMBER}", self.table(table)), &rows))
    }
}
