//! Which of a feed's deliveries comes next.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::backoff::Trouble;
use crate::inbox::{Arrival, Listing, Work};
use crate::load::{Ending, Postponed, Ticket};
use crate::model::DeliveryId;

/// What is known of a work folder that is not being worked on.
struct Parked {
    arrival: Option<Arrival>,
    not_before: Instant,
    trouble: Option<Trouble>,
    must_run_alone: bool,
    /// When the first attempt began that paused the feed, and when the last did.
    paused_at: Option<(Timestamp, Instant)>,
}

/// Why the feed is paused, which decides whether more files are claimed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// The set-up is at fault. One file is enough to find out whether it has been mended.
    ForTheFeed,
    /// One delivery may be at fault, which the next will show.
    ForADelivery,
}

pub struct Queue {
    is_serial: bool,
    poll_interval: Duration,
    ready: VecDeque<Arrival>,
    work: Vec<Work>,
    parked: HashMap<DeliveryId, Parked>,
    /// With the names of the files that each was sent to claim.
    running: HashMap<DeliveryId, Vec<OsString>>,
    /// What has been dealt with since the scan under way began, which therefore sees it as it was.
    touched_names: HashSet<OsString>,
    touched_ids: HashSet<DeliveryId>,
    has_been_listed: bool,
}

impl Queue {
    pub fn new(is_serial: bool, poll_interval: Duration) -> Self {
        Self {
            is_serial,
            poll_interval,
            ready: VecDeque::new(),
            work: Vec::new(),
            parked: HashMap::new(),
            running: HashMap::new(),
            touched_names: HashSet::new(),
            touched_ids: HashSet::new(),
            has_been_listed: false,
        }
    }

    /// For a scan that starts now: the files to look at again, and the folders to leave alone.
    pub fn begin_scan(&mut self) -> (HashSet<OsString>, HashSet<DeliveryId>) {
        self.touched_ids.clear();
        (std::mem::take(&mut self.touched_names), self.running.keys().cloned().collect())
    }

    /// `false` if the listing is of no use for choosing, and another is needed.
    pub fn update(&mut self, listing: &mut Listing) -> bool {
        let is_touched = |id: &DeliveryId| self.touched_ids.contains(id) || self.running.contains_key(id);
        let listed: HashSet<&DeliveryId> = listing.work.iter().map(|work| &work.id).collect();
        self.parked.retain(|id, _| listed.contains(id) || is_touched(id));
        // A folder that turns up while we run is most likely another replica's, a moment before its lock.
        let not_before = Instant::now() + if self.has_been_listed { self.poll_interval } else { Duration::ZERO };
        self.work = listing.work.drain(..).filter(|work| !is_touched(&work.id)).collect();
        for work in &self.work {
            self.parked.entry(work.id.clone()).or_insert(Parked {
                arrival: None,
                not_before,
                trouble: None,
                must_run_alone: false,
                paused_at: None,
            });
        }
        let being_claimed = HashSet::<&OsString>::from_iter(self.running.values().flatten().chain(&self.touched_names));
        let is_free = |arrival: &Arrival| arrival.files.iter().all(|(name, _)| !being_claimed.contains(name));
        self.ready = listing.ready.drain(..).filter(is_free).collect();
        self.has_been_listed = true;
        let is_fresh = self.touched_ids.is_empty();
        if self.is_serial && !is_fresh {
            self.clear();
        }
        is_fresh
    }

    fn clear(&mut self) {
        self.ready.clear();
        self.work.clear();
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.work.is_empty()
    }

    pub fn has_claims(&self) -> bool {
        self.may_claim(None)
    }

    pub fn len(&self) -> usize {
        self.ready.len() + self.work.len()
    }

    fn candidates(&self) -> impl Iterator<Item = (usize, Instant)> {
        let turn = |(index, work): (usize, &Work)| (index, self.parked[&work.id].not_before);
        self.work.iter().enumerate().take(if self.is_serial { 1 } else { usize::MAX }).map(turn)
    }

    fn may_claim(&self, pause: Option<Pause>) -> bool {
        !self.ready.is_empty() && (self.work.is_empty() || !(self.is_serial || pause == Some(Pause::ForTheFeed)))
    }

    /// How many deliveries have paused the feed, and are waiting for another to load.
    pub fn suspects(&self) -> usize {
        self.parked.values().filter(|parked| parked.paused_at.is_some()).count()
    }

    /// Whether one of those has not been tried since this time.
    pub fn has_suspect_from_before(&self, time: Instant) -> bool {
        self.parked.values().any(|parked| parked.paused_at.is_some_and(|(_, last)| last < time))
    }

    /// When there will be something to take.
    pub fn next_turn(&self, pause: Option<Pause>) -> Option<Instant> {
        if self.may_claim(pause) { Some(Instant::now()) } else { self.candidates().map(|(_, turn)| turn).min() }
    }

    pub fn take(&mut self, pause: Option<Pause>) -> Option<Ticket> {
        let due = self.candidates().find(|(_, turn)| *turn <= Instant::now());
        let wants_a_new_file = pause == Some(Pause::ForADelivery) && self.may_claim(pause);
        let ticket = if let Some((index, _)) = due.filter(|_| !wants_a_new_file) {
            let Work { id, settled, .. } = self.work.remove(index);
            let parked = &self.parked[&id];
            Ticket {
                arrival: settled.or(parked.arrival.clone()),
                claims: false,
                is_alone: parked.must_run_alone,
                paused_at: parked.paused_at.map(|(first, _)| first),
                id,
            }
        } else if self.may_claim(pause) {
            Ticket {
                id: DeliveryId::generate(),
                arrival: self.ready.pop_front(),
                claims: true,
                is_alone: false,
                paused_at: None,
            }
        } else {
            return None;
        };
        let claimed = ticket.arrival.iter().filter(|_| ticket.claims).flat_map(|arrival| &arrival.files);
        self.running.insert(ticket.id.clone(), claimed.map(|(name, _)| name.clone()).collect());
        Some(ticket)
    }

    pub fn finish(&mut self, ticket: &Ticket) {
        self.touched_names.extend(self.running.remove(&ticket.id).into_iter().flatten());
        self.touched_ids.insert(ticket.id.clone());
    }

    /// The delivery was not filed. If it was claimed, a later scan brings it up again.
    pub fn park(&mut self, mut ticket: Ticket, started: Instant, ending: &Ending) {
        let earlier = self.parked.remove(&ticket.id);
        let trouble = match ending {
            Ending::Suspect(fault) | Ending::Interrupted(fault) => {
                Some(Trouble::after(earlier.and_then(|parked| parked.trouble).as_ref(), fault.clone()))
            }
            Ending::Filed { .. } | Ending::Postponed(_) => None,
        };
        let began = matches!(ending, Ending::Suspect(_)).then(|| Timestamp::now() - started.elapsed());
        let paused_at = ticket.paused_at.or(began).map(|first| (first, started));
        ticket.arrival.take_if(|_| matches!(ending, Ending::Postponed(Postponed::Unsettled)));
        let must_run_alone = matches!(ending, Ending::Postponed(Postponed::MustRunAlone));
        let wait = if must_run_alone { Duration::ZERO } else { self.poll_interval };
        let not_before = trouble.as_ref().map_or(Instant::now() + wait, |trouble| trouble.until);
        // Its folder may be there now, so nothing may pass it until a scan has shown.
        if self.is_serial || trouble.is_some() {
            self.clear();
        }
        self.parked.insert(
            ticket.id,
            Parked {
                arrival: ticket.arrival,
                not_before,
                trouble,
                must_run_alone: must_run_alone || ticket.is_alone,
                paused_at,
            },
        );
    }
}
