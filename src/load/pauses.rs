//! Whether a feed may start a load just now.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::config::Feed;
use crate::db::Session;
use crate::ledger::Ledger;
use crate::model::{Result, Suspension};

/// What an agent knows of pauses is at most this old when it starts a load. Asking for each load would cost a round trip.
pub const PAUSE_NOTICE: Duration = Duration::from_secs(1);

/// The ledger's pauses, for all the feeds of an agent.
#[derive(Default)]
pub struct Pauses(Mutex<Option<(Instant, HashMap<String, Suspension>)>>);

impl Pauses {
    /// Asks the ledger, unless that was done just now.
    pub fn refresh(&self, ledger: &Ledger, session: &mut Session) -> Result<()> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known().as_ref().is_none_or(|(asked_at, _)| asked_at.elapsed() >= PAUSE_NOTICE) {
            let (asked_at, pauses) = (Instant::now(), ledger.pauses(session)?);
            let mut known = known();
            // Another session may have asked later, and had its answer sooner.
            if known.as_ref().is_none_or(|(other, _)| *other < asked_at) {
                *known = Some((asked_at, pauses));
            }
        }
        Ok(())
    }

    /// By the pauses as they were last read, and by the feed's window.
    pub fn suspension(&self, feed: &Feed) -> Option<Suspension> {
        let (known, now) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Timestamp::now());
        let pause = known.as_ref().and_then(|(_, pauses)| pauses.get(&feed.name));
        let pause = pause.filter(|pause| pause.until().is_none_or(|until| now < until)).cloned();
        pause.or_else(|| Some(Suspension::Window { until: feed.window.as_ref()?.closed_until(now)? }))
    }
}
