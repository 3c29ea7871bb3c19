//! Whether a feed may start a load just now.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::plan::{FeedPlan, Fitted};
use crate::config::Feed;
use crate::db::Session;
use crate::ledger::Ledger;
use crate::model::{Blame, Result, Suspension};

/// What an agent knows of pauses is at most this old when it starts a load. Asking for each load would cost a round trip.
pub const PAUSE_NOTICE: Duration = Duration::from_secs(1);

/// The ledger's pauses, for all the feeds of an agent.
#[derive(Default)]
pub struct Pauses {
    known: Mutex<Option<(Instant, HashMap<String, Suspension>)>>,
    are_ignored: bool,
}

impl Pauses {
    /// For loads that a person runs, whatever the feed's pause or window.
    pub fn ignored() -> Self {
        Self { are_ignored: true, ..Self::default() }
    }

    /// Asks the ledger, unless that was done just now.
    pub fn refresh(&self, ledger: &Ledger, session: &mut Session) -> Result<()> {
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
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

    /// Makes the feed ready for loading. `None` if it is suspended, when its tables need not be in order.
    pub fn admit(&self, plan: &FeedPlan, session: &mut Session) -> Result<Option<Arc<Fitted>>> {
        let fitted = match plan.prepare(session) {
            Err(fault) if fault.blame == Blame::Passing => return Err(fault),
            fitted => fitted,
        };
        let refreshed = self.refresh(&plan.ledger, session);
        if !self.are_ignored && self.suspension(&plan.feed).is_some() {
            Ok(None)
        } else {
            fitted.and_then(|it| refreshed.map(|()| Some(it)))
        }
    }

    /// The pauses as they were last read.
    pub fn all(&self) -> HashMap<String, Suspension> {
        let known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.as_ref().map(|(_, pauses)| pauses.clone()).unwrap_or_default()
    }

    /// By the pauses as they were last read, and by the feed's window.
    pub fn suspension(&self, feed: &Feed) -> Option<Suspension> {
        let (known, now) = (self.known.lock().unwrap_or_else(PoisonError::into_inner), Timestamp::now());
        let pause = known.as_ref().and_then(|(_, pauses)| pauses.get(&feed.name));
        let pause = pause.filter(|pause| pause.until().is_none_or(|until| now < until)).cloned();
        pause.or_else(|| Some(Suspension::Window { until: feed.window.as_ref()?.closed_until(now)? }))
    }
}
