//! Metrics, logs and HTTP, all fed by one stream of events.

pub mod alerts;
mod http;
mod logs;
mod metrics;
mod page;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use http::serve;
pub use logs::init_logging;

use crate::config::{Config, Feed};
use crate::db::Pool;
use crate::model::{Event, Fault, Gap, Result, Suspension};
use metrics::Metrics;

/// A scan this much overdue is taken for a hung mount.
const SCAN_OVERDUE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Starting,
    Working,
    Retrying(String),
    Paused(String),
}

/// A feed as this process sees it.
#[derive(Debug, Clone, Default)]
pub struct FeedState {
    pub condition: Condition,
    pub waiting: usize,
    pub oldest: Duration,
    pub last_scan: Option<Instant>,
    pub suspension: Option<Suspension>,
    pub gaps: Vec<Gap>,
}

impl FeedState {
    /// A word for why it cannot load just now, and the reason.
    fn trouble(&self, feed: &Feed) -> Option<(&'static str, Option<String>)> {
        match (&self.condition, self.last_scan.map(|at| at.elapsed())) {
            (Condition::Paused(reason), _) => Some(("paused", Some(reason.clone()))),
            (Condition::Retrying(reason), _) => Some(("retrying", Some(reason.clone()))),
            (Condition::Starting, _) | (_, None) => Some(("starting", None)),
            (_, Some(silence)) if silence > feed.poll_interval + SCAN_OVERDUE => {
                Some(("stalled", Some(format!("the inbox has not answered for {} s", silence.as_secs()))))
            }
            _ => None,
        }
    }
}

/// The settings in force and their pool. A reload brings new ones.
#[derive(Clone)]
pub struct Setup {
    pub config: Arc<Config>,
    pub pool: Pool,
    /// So that the status page answers while every other session is loading.
    pub page_pool: Pool,
}

pub struct Observer {
    metrics: Metrics,
    setup: Mutex<Setup>,
    feeds: Mutex<BTreeMap<String, FeedState>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn within<T>(limit: Duration, who: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silence = |_| Err(Fault::passing(format!("{who} did not answer within {limit:?}")));
    tokio::time::timeout(limit, work).await.unwrap_or_else(silence)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Fault::passing(error.to_string()))?
}

impl Observer {
    pub fn new(setup: Setup) -> Self {
        Self { metrics: Metrics::new(), setup: Mutex::new(setup), feeds: Mutex::default() }
    }

    pub fn setup(&self) -> Setup {
        locked(&self.setup).clone()
    }

    pub fn reloaded(&self, setup: Setup) {
        locked(&self.feeds).clear();
        self.metrics.forget_feeds();
        *locked(&self.setup) = setup;
    }

    pub fn feeds(&self) -> BTreeMap<String, FeedState> {
        locked(&self.feeds).clone()
    }

    pub fn observe(&self, event: Event) {
        let mut feeds = locked(&self.feeds);
        let (feed, condition) = match event {
            Event::Started { feed, .. } => {
                feeds.insert(feed.to_owned(), FeedState::default());
                (feed, None)
            }
            Event::Scanned { feed, waiting, oldest } => {
                feeds.entry(feed.to_owned()).and_modify(|state| {
                    (state.waiting, state.oldest, state.last_scan) = (waiting, oldest, Some(Instant::now()))
                });
                (feed, None)
            }
            Event::Suspended { feed, suspension } => {
                feeds.entry(feed.to_owned()).and_modify(|state| state.suspension = suspension.cloned());
                (feed, None)
            }
            Event::Gaps { feed, gaps } => {
                feeds.entry(feed.to_owned()).and_modify(|state| state.gaps = gaps.to_vec());
                (feed, None)
            }
            Event::Working { feed } => (feed, Some(Condition::Working)),
            Event::Retrying { feed, fault } => (feed, Some(Condition::Retrying(fault.message.clone()))),
            Event::Paused { feed, fault } => (feed, Some(Condition::Paused(fault.message.clone()))),
            _ => ("", None),
        };
        let before = feeds
            .get_mut(feed)
            .zip(condition)
            .map(|(state, condition)| std::mem::replace(&mut state.condition, condition));
        drop(feeds);
        logs::log(event, before.as_ref());
        self.metrics.record(event);
    }

    /// Why this replica cannot load just now, feed by feed.
    pub fn troubles(&self) -> Vec<String> {
        let (config, feeds) = (self.setup().config, self.feeds());
        let trouble = |feed: &Feed| {
            let (state, why) = feeds.get(&feed.name).cloned().unwrap_or_default().trouble(feed)?;
            Some(format!("feed {}: {state}{}", feed.name, why.map_or(String::new(), |why| format!(": {why}"))))
        };
        config.feeds.iter().filter_map(trouble).collect()
    }
}
