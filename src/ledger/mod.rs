//! The ledger: dropload's own tables in the target database, which record what was loaded, when, and with what counts.

mod activity;
mod alerts;
mod deliveries;
mod escapes;
mod history;
mod keys;
mod listing;
mod loads;
mod long_texts;
mod members;
mod pauses;
mod rejects_table;
mod resubmitted;
mod schema;
mod sequences;
mod settings;
mod sql;
mod writes;

use std::sync::Arc;

pub use activity::*;
pub use alerts::*;
pub use deliveries::{DeliveryRow, LatestChange, Locked, Retry};
pub use history::{Action, this_user};
pub use keys::{Keys, content_key, name_key, named_content_key, recent_key, shape_key, slice_key};
pub use listing::*;
pub use loads::{Load, LoadId, MemberKey, Search, Share, ShareId};
pub use members::{MemberRow, Placement};
pub use rejects_table::{RejectRow, RejectsTable};
pub use sequences::LONGEST_POSITION;
pub use writes::Writes;

use crate::config::Database;
use crate::model::Name;

/// A handle on the ledger's tables. Every method runs in the session's open transaction, unless it says that it
/// commits.
#[derive(Debug, Clone)]
pub struct Ledger {
    /// The prefix of the tables' names, which is `DROPLOAD_` by default. It includes the owner if `ledger_schema` is
    /// set.
    prefix: String,
    is_sqlite: bool,
    /// True if the tables are still at version 1. They are then read through views that look like version 2.
    reads_version_1: bool,
    table_names: Arc<loads::TableNames>,
}

impl Ledger {
    pub fn new(settings: &Database) -> Self {
        let owner = settings.ledger_schema.as_deref().filter(|_| !settings.is_sqlite());
        let prefix = settings.ledger_prefix.as_deref().unwrap_or("DROPLOAD_");
        let prefix = owner.map_or(prefix.into(), |owner| format!("{}.{prefix}", Name::typed(owner)));
        Self { prefix, is_sqlite: settings.is_sqlite(), reads_version_1: false, table_names: Arc::default() }
    }

    /// Returns the SQL that names one of the ledger's tables, such as `DELIVERIES`.
    fn table(&self, name: &str) -> String {
        let table = format!("{}{name}", self.prefix);
        if self.reads_version_1 { schema::as_version_2(name, &table) } else { table }
    }

    fn insert_sql(&self, table: &str, columns: &str) -> String {
        format!(
            "INSERT INTO {} ({columns}) VALUES ({})",
            self.table(table),
            sql::placeholders(columns.split(',').count())
        )
    }

    /// The binds of the columns come first, then those of `condition`.
    fn update_sql(&self, table: &str, columns: &str, condition: &str) -> String {
        let assignments: Vec<String> = columns.split(',').map(|column| format!("{} = ?", column.trim())).collect();
        format!("UPDATE {} SET {} WHERE {condition}", self.table(table), assignments.join(", "))
    }
}
