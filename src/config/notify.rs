//! A `[[feeds.NAME.notify]]` entry.

use serde::Deserialize;

use super::Origin;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notify {}

impl Notify {
    /// Resolves its paths, and checks it against its feed and the `[alerts]` table.
    pub(super) fn finish(&mut self, _feed: &super::Feed, _: &super::Alerts, _: &Origin) -> Result<(), String> {
        Err("notify entries are not supported".into())
    }
}
