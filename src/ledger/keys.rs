//! The keys by which a load is found again, and those that keep two loads from racing.

use crate::model::TableName;

/// A key finds loads, and several may have it. A guard is unique: it is made from a key and from the loads that had
/// that key when the decision was taken. So of two sessions that decided on the same facts, the second waits for the
/// first, is refused, and decides again.
#[derive(Debug, Clone, Default)]
pub struct Keys {
    /// The feed, the sender and the name, for as long as the load has rows in a table.
    pub name: Option<String>,
    /// The table, the sender and the name, in any feed, while it is among the latest such loads, whose sketches are kept.
    pub recent: Option<String>,
    pub recent_guard: Option<String>,
    /// The sender and the content, in any feed. Loads from version 1 of the ledger have the content's own hash.
    pub data: Option<String>,
    pub data_guard: Option<String>,
    /// It keeps its data key when its rows are replaced, since the feed's own SQL may have copied them elsewhere.
    pub stays_known: bool,
    /// The feed, the sender and the load entry, for a member that was read by names.
    pub shape: Option<String>,
}

fn key(parts: &[&str]) -> String {
    blake3::hash(parts.join("\0").as_bytes()).to_string()
}

/// Version 1 of the ledger made it the same way.
pub fn name_key(feed: &str, sender: Option<&str>, name: &str) -> String {
    key(&[feed, sender.unwrap_or(""), name, ""])
}

/// `table` is the resolved name of the load's first table.
pub fn recent_key(table: &TableName, sender: Option<&str>, name: &str) -> String {
    key(&[&table.to_string(), sender.unwrap_or(""), name, "recent"])
}

/// The data key of a load whose content is not expected under another name.
pub fn content_key(sender: Option<&str>, hash: &str) -> String {
    key(&[sender.unwrap_or(""), hash])
}

/// The data key where many files have one content, as empty ones do. With the name in it, a search finds few.
pub fn named_content_key(sender: Option<&str>, hash: &str, name: &str) -> String {
    key(&[sender.unwrap_or(""), hash, name])
}

/// `entry` is the load entry's `members`, which does not change when entries are added or moved.
pub fn shape_key(feed: &str, sender: Option<&str>, entry: &str, table: &TableName) -> String {
    key(&[feed, sender.unwrap_or(""), entry, &table.to_string(), "shape"])
}

pub(super) fn sequence_key(feed: &str, sender: Option<&str>) -> String {
    key(&[feed, sender.unwrap_or(""), "sequence"])
}

/// A slice key starts with this many characters that stand for its columns alone.
pub(super) const SLICE_COLUMNS_LENGTH: usize = 16;

/// `values` are each column's name and value, in the order of the names.
pub fn slice_key(values: &[(&str, &str)]) -> String {
    let (names, values): (Vec<&str>, Vec<&str>) = values.iter().copied().unzip();
    format!("{}{}", &key(&names)[..SLICE_COLUMNS_LENGTH], &key(&values)[SLICE_COLUMNS_LENGTH..])
}

/// Whether two slices are marked by the same columns, so that they have no row in common unless they are equal.
pub fn are_cut_alike(slice: &str, other: &str) -> bool {
    slice.get(..SLICE_COLUMNS_LENGTH) == other.get(..SLICE_COLUMNS_LENGTH)
}
