//! What the feeds on one file system share, so that a thousand feeds need few threads and a hung mount stalls only its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinError;

use crate::inbox::FolderStamp;
use crate::model::{Event, Events};

/// How many scans run at once on one file system. If it hangs, it keeps this many threads.
const SCANS_AT_ONCE: usize = 4;
/// A feed's file system is not known until its first scan has ended. One that takes this long lets the next feed start.
const FIRST_SCAN_PATIENCE: Duration = Duration::from_millis(250);

/// A feed with nothing to do, which sleeps until one of its folders changes.
pub struct IdleFeed {
    pub name: String,
    pub folders: Vec<FolderStamp>,
    pub wake: Arc<Notify>,
}

/// The idle feeds with one file system and one `poll_interval`. A feed leaves by dropping its `Arc`.
type IdleFeeds = HashMap<(u64, Duration), Vec<Weak<IdleFeed>>>;

#[derive(Default)]
pub struct Mounts {
    /// By device, and under `None` for feeds whose device is not known.
    turns: Mutex<HashMap<Option<u64>, Arc<Semaphore>>>,
    idle: Mutex<IdleFeeds>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mounts {
    /// Runs a scan on a thread, when it is its turn.
    pub async fn scan<T: Send + 'static>(
        &self,
        device: Option<u64>,
        scan: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let turns = locked(&self.turns).entry(device).or_insert_with(|| Semaphore::new(SCANS_AT_ONCE).into()).clone();
        let turn = turns.acquire().await;
        let mut job = tokio::task::spawn_blocking(scan);
        if device.is_none() {
            if let Ok(ended) = tokio::time::timeout(FIRST_SCAN_PATIENCE, &mut job).await {
                return ended;
            }
            drop(turn);
        }
        job.await
    }

    /// Polls the feed's folders in its place, until one changes or the feed is dropped.
    pub fn look_out_for(self: &Arc<Self>, feed: &Arc<IdleFeed>, device: u64, interval: Duration, events: &Events) {
        let mut idle = locked(&self.idle);
        let feeds = idle.entry((device, interval)).or_insert_with(|| {
            tokio::spawn(self.clone().look_out((device, interval), events.clone()));
            Vec::new()
        });
        // On a hung mount no round ends, so nothing else would clear these out.
        if feeds.len() == feeds.capacity() {
            feeds.retain(|feed| feed.strong_count() > 0);
        }
        feeds.push(Arc::downgrade(feed));
    }

    /// One thread looks at all the folders in turn. Waking each feed for that would cost several times as much.
    async fn look_out(self: Arc<Self>, key @ (_, interval): (u64, Duration), events: Events) {
        loop {
            tokio::time::sleep(interval).await;
            let feeds = {
                let mut idle = locked(&self.idle);
                let feeds = idle.entry(key).or_default();
                feeds.retain(|feed| feed.strong_count() > 0);
                if feeds.is_empty() {
                    idle.remove(&key);
                    return;
                }
                feeds.clone()
            };
            let events = events.clone();
            let round = move || {
                for feed in feeds.iter().filter_map(Weak::upgrade) {
                    if feed.folders.iter().any(FolderStamp::has_changed) {
                        feed.wake.notify_one();
                    } else {
                        events(Event::Scanned { feed: &feed.name, waiting: 0, oldest: Duration::ZERO });
                    }
                }
            };
            _ = tokio::task::spawn_blocking(round).await;
        }
    }
}
