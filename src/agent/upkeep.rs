//! When a feed tries its login and tables, mends grown files, and clears away what has expired.

use std::time::{Duration, Instant};

use crate::model::DeliveryId;

/// An idle feed does its upkeep this often, so that a fault shows before a file comes.
const INTERVAL: Duration = Duration::from_secs(15);
/// Beyond this many feeds the interval grows, so that all of them together ask no more of the database.
const FEEDS_AT_FULL_RATE: usize = 25;

pub struct Upkeep {
    interval: Duration,
    pub due_at: Instant,
    pub is_running: bool,
    /// Whether it has proved the feed's set-up since the start.
    pub has_run: bool,
    /// Whether an idle feed has been scanned for the upkeep that is due.
    pub has_scanned: bool,
    /// Archived deliveries whose files have changed.
    pub grown: Vec<DeliveryId>,
}

impl Upkeep {
    pub fn new(feeds: usize) -> Self {
        let interval = INTERVAL.mul_f64((feeds as f64 / FEEDS_AT_FULL_RATE as f64).max(1.0));
        Self {
            interval,
            due_at: Instant::now(),
            is_running: false,
            has_run: false,
            has_scanned: false,
            grown: Vec::new(),
        }
    }

    /// Whether it must come before any load.
    pub fn is_urgent(&self) -> bool {
        !self.has_run || !self.grown.is_empty()
    }

    pub fn now(&mut self) {
        self.due_at = Instant::now();
    }

    /// Feeds that started together should not all come back together.
    pub fn later(&mut self) {
        self.due_at = Instant::now() + self.interval.mul_f64(1.0 - fastrand::f64() / 2.0);
    }

    /// It has run, and has mended this many of the grown deliveries.
    pub fn done(&mut self, mended: usize) {
        self.grown.drain(..mended);
        self.has_run = true;
        if self.grown.is_empty() { self.later() } else { self.now() }
    }
}
