//! The alerts about a delivery. They are written in its own transaction, so none tells of a load that rolled back.

use super::filed::filed_path;
use super::plan::FeedPlan;
use crate::db::Session;
use crate::ledger::Entry;
use crate::model::{Alert, AlertKind, Result};

pub fn announce_verdict(plan: &FeedPlan, entry: &Entry, session: &mut Session) -> Result<()> {
    AlertKind::of(&entry.report).map_or(Ok(()), |kind| raise(plan, kind, entry, session))
}

/// Puts an alert into the open transaction, if there is a channel for it.
pub fn raise(plan: &FeedPlan, kind: AlertKind, entry: &Entry, session: &mut Session) -> Result<()> {
    let alert = Alert::about_delivery(kind, &entry.report, filed_path(&plan.feed, entry).as_deref());
    plan.ledger.add_alert(session, &plan.feed.alert_channels, &alert)
}
