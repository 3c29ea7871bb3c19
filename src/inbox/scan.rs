//! One look at a feed's inbox and work folders: what is there, and what is ready.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::companions;
use super::detach::can_detach;
use super::files::{FileTime, Stamp, changed_at, failed, fresh_metadata, is_hidden, open, unless_gone};
use super::listing::list;
use super::order::{self, rank};
use super::settle::{Arrival, Patience, Settling, State};
use super::work::{WorkFolder, work_ids};
use super::writers::has_writer;
use crate::config::{Feed, Order};
use crate::model::{DeliveryId, Result, name_text};
use crate::read::unpack::{Format, why_incomplete};

const QUIET_PERIOD: Duration = Duration::from_secs(2);
/// Plain text cannot show that it is whole, and an NFS client may hold back writes for half a minute.
const PLAIN_QUIET_PERIOD: Duration = Duration::from_secs(60);
/// Finding a gzip stream's end costs as much as reading it.
const STREAM_RECHECK: Duration = Duration::from_secs(30);
/// A writer that is about to close its file is worth waiting for, as part of the file's settling.
const WRITER_GRACE: Duration = Duration::from_secs(1);

/// A work folder that can be taken up.
#[derive(Debug, Clone)]
pub struct Work {
    pub id: DeliveryId,
    /// Set if its file was still changing when claimed, and has since settled.
    pub settled: Option<Arrival>,
}

/// A file that is not ready.
#[derive(Debug, Clone)]
pub struct Waiting {
    pub name: OsString,
    pub is_claimed: bool,
    /// When it will be ready, or be given up, if it does not change.
    pub until: Instant,
    /// What it needs, if that is more than time.
    pub lack: Option<String>,
}

#[derive(Debug, Default)]
pub struct Listing {
    /// In the feed's order.
    pub work: Vec<Work>,
    /// In the feed's order.
    pub ready: Vec<Arrival>,
    pub waiting: Vec<Waiting>,
    /// Every name in the inbox.
    pub names: HashSet<OsString>,
    /// Every file with no verdict, and when the first of them was seen.
    pub backlog: usize,
    pub oldest: Option<Instant>,
}

/// How long a file of this name must not change.
pub fn quiet_period(feed: &Feed, name: &str) -> Duration {
    feed.quiet_period.unwrap_or(if Format::proves_wholeness(name) { QUIET_PERIOD } else { PLAIN_QUIET_PERIOD })
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Inbox(OsString),
    Work(DeliveryId),
}

struct Watched {
    settling: Settling,
    /// When it was last written or moved, by the file system's clock.
    arrived: FileTime,
    /// What the last look inside found missing, and when that look goes stale.
    lack: Option<(Stamp, Instant, &'static str)>,
}

pub struct Scanner {
    feed: Arc<Feed>,
    is_serial: bool,
    watched: HashMap<Key, Watched>,
    empty_folders: HashSet<DeliveryId>,
}

impl Scanner {
    pub fn new(feed: Arc<Feed>, is_serial: bool) -> Self {
        Self { feed, is_serial, watched: HashMap::new(), empty_folders: HashSet::new() }
    }

    /// A ready file is not looked at again, so a backlog costs little, until it is among `recheck`.
    /// The `busy` folders are left alone.
    pub fn scan(&mut self, recheck: &HashSet<OsString>, busy: &HashSet<DeliveryId>) -> Result<Listing> {
        let feed = self.feed.clone();
        let (all_names, deliveries) = list(&feed)?;
        let mut seen = HashSet::new();
        let mut listing = Listing::default();

        let mut work = Vec::new();
        let mut empty_folders = HashSet::new();
        for id in work_ids(&feed)?.into_iter().filter(|id| !busy.contains(id)) {
            let folder = WorkFolder::new(&feed, &id);
            let Some((name, stamp, is_unsettled)) = folder.glance()? else {
                // Its claimer may be about to move a file in, so it gets until the next scan.
                if self.empty_folders.contains(&id) {
                    folder.remove_if_empty();
                }
                empty_folders.insert(id);
                continue;
            };
            let key = Key::Work(id.clone());
            let watched = self.watched.entry(key.clone()).or_insert_with(|| Watched::new(stamp));
            if is_unsettled {
                watched.look(&feed, &folder.path.join(&name), None)?;
            }
            work.push((rank(&feed.order, &name, stamp), id, is_unsettled.then(|| watched.settling.clone())));
            seen.insert(key);
        }
        self.empty_folders = empty_folders;

        let mut files = Vec::new();
        for name in deliveries {
            let key = Key::Inbox(name.clone());
            if !self.watched.get(&key).is_some_and(|watched| watched.settling.state == State::Ready)
                || recheck.contains(&name)
            {
                let path = feed.inbox.join(&name);
                let Some(metadata) = unless_gone(fs::symlink_metadata(&path)).map_err(failed("read", &path))? else {
                    continue;
                };
                self.watched.entry(key.clone()).or_insert_with(|| Watched::new(Stamp::from(&metadata))).look(
                    &feed,
                    &path,
                    Some(&all_names),
                )?;
            }
            let settling = self.watched[&key].settling.clone();
            files.push((rank(&feed.order, &name, settling.stamp), self.watched[&key].arrived, settling));
            seen.insert(key);
        }
        let orphans = self.look_at_orphans(&all_names)?;
        seen.extend(orphans.iter().map(|(name, _)| Key::Inbox(name.clone())));
        self.watched.retain(|key, _| seen.contains(key));
        listing.names = all_names;
        listing.backlog = self.watched.len() + busy.len();
        listing.oldest = self.watched.values().map(|watched| watched.settling.first_seen).min();

        work.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        let mut is_blocked = false;
        for ((_, name), id, settling) in work {
            match settling.map(|settling| listing.sort_out(name, settling, true)) {
                Some(None) => is_blocked = self.is_serial,
                settled if !is_blocked => listing.work.push(Work { id, settled: settled.flatten() }),
                _ => {}
            }
        }
        for (name, settling) in order::sort(files) {
            // A stalled upload gets a newer time when it goes on, so only its name can hold its place.
            let holds_its_place = feed.order == Order::Name || matches!(settling.state, State::Settling { .. });
            match listing.sort_out(name, settling, false) {
                None => is_blocked |= self.is_serial && holds_its_place,
                Some(arrival) if !is_blocked => listing.ready.push(arrival),
                Some(_) => {}
            }
        }
        for (name, settling) in orphans {
            let arrival = listing.sort_out(name, settling, false);
            listing.ready.extend(arrival.filter(|_| !is_blocked));
        }
        Ok(listing)
    }

    /// A marker or checksum file that has waited `give_up_after` for its file is given up as a delivery of its own,
    /// which reports it and moves it to the error folder.
    fn look_at_orphans(&mut self, inbox: &HashSet<OsString>) -> Result<Vec<(OsString, Settling)>> {
        let (feed, now, mut orphans) = (&*self.feed, Instant::now(), Vec::new());
        let claimed = || {
            let folders = work_ids(feed)?.into_iter().map(|id| WorkFolder::new(feed, &id).files());
            Ok(folders.collect::<Result<Vec<_>>>()?.concat())
        };
        for name in companions::orphans(feed, inbox, claimed)?.into_iter().filter(|name| !is_hidden(name)) {
            let path = feed.inbox.join(name);
            let metadata = unless_gone(fs::symlink_metadata(&path)).map_err(failed("read", &path))?;
            let Some(metadata) = metadata.filter(fs::Metadata::is_file) else { continue };
            let stamp = Stamp::from(&metadata);
            let settling =
                &mut self.watched.entry(Key::Inbox(name.clone())).or_insert_with(|| Watched::new(stamp)).settling;
            // Its age counts too, or `run --once` would never see it wait long enough.
            let age = u64::try_from(jiff::Timestamp::now().as_second() - changed_at(&metadata).0).unwrap_or(0);
            let give_up_after = if age > feed.give_up_after.as_secs() { QUIET_PERIOD } else { feed.give_up_after };
            let patience = Patience { quiet_period: Duration::ZERO, give_up_after };
            let lack = "it is a marker or checksum file, and the file that it goes with did not come";
            settling.observe(stamp, now, patience, || Ok::<_, crate::model::Fault>(Some(lack.into())))?;
            if let State::GivenUp(reason) = &mut settling.state {
                *reason = format!("put away after {:?}: {lack}", feed.give_up_after);
            }
            orphans.push((name.clone(), settling.clone()));
        }
        Ok(orphans)
    }
}

impl Listing {
    /// The file as an arrival; or else `None`, and it is noted as waiting.
    fn sort_out(&mut self, name: OsString, settling: Settling, is_claimed: bool) -> Option<Arrival> {
        let given_up = match settling.state {
            State::Ready => None,
            State::GivenUp(reason) => Some(reason),
            State::Settling { until } => {
                self.waiting.push(Waiting { name, is_claimed, until, lack: None });
                return None;
            }
            State::Lacking { until, lack } => {
                self.waiting.push(Waiting { name, is_claimed, until, lack: Some(lack) });
                return None;
            }
        };
        Some(Arrival { name, stamp: settling.stamp, first_seen: settling.first_seen, given_up })
    }
}

impl Watched {
    fn new(stamp: Stamp) -> Self {
        Self { settling: Settling::new(stamp, Instant::now()), arrived: stamp.modified, lack: None }
    }

    /// `inbox` is the names beside the file, while it is not yet claimed.
    fn look(&mut self, feed: &Feed, path: &Path, inbox: Option<&HashSet<OsString>>) -> Result<()> {
        let os_name = path.file_name().unwrap_or_default();
        let (name, now) = (name_text(os_name), Instant::now());
        // One file's stale handle must not hold up the others. Since the listing, its name may also have become a folder's.
        let Some(metadata) = fresh_metadata(path).ok().flatten().filter(fs::Metadata::is_file) else {
            self.settling.state = State::Settling { until: now + feed.poll_interval };
            return Ok(());
        };
        let stamp = Stamp::from(&metadata);
        self.arrived = changed_at(&metadata);
        let marker_decides = feed.done_marker.is_some() && inbox.is_some();
        let quiet_period = if marker_decides { Duration::ZERO } else { quiet_period(feed, &name) };
        let mut is_being_written = false;
        self.settling.observe(
            stamp,
            now,
            Patience { quiet_period, give_up_after: feed.give_up_after },
            || -> Result<_> {
                if let Some(inbox) = inbox
                    && let Some(lack) = companions::missing(feed, os_name, &metadata, inbox)?
                {
                    return Ok(Some(lack));
                }
                // A ZIP shows by itself whether its writer has finished.
                is_being_written = !can_detach(&name) && has_writer(path);
                if is_being_written {
                    return Ok(Some("a writer still has it open".into()));
                }
                // Its uploader may not have set its rights yet. If it never does, the load says so.
                let opened = (!marker_decides).then(|| open(path).ok().flatten()).flatten();
                let Some((bytes, _)) = opened else { return Ok(None) };
                if self.lack.is_none_or(|(looked_at, stale_at, _)| looked_at != stamp || now >= stale_at) {
                    let stale_at = if Format::is_costly_to_prove(&name) { now + STREAM_RECHECK } else { now };
                    self.lack = why_incomplete(&name, &bytes, feed.limits)
                        .map_err(|fault| fault.about(path.display()))?
                        .map(|reason| (stamp, stale_at, reason));
                }
                Ok(self.lack.map(|(.., reason)| format!("it is not whole, since {reason}")))
            },
        )?;
        if is_being_written && now < self.settling.changed_at + WRITER_GRACE {
            self.settling.state = State::Settling { until: now + WRITER_GRACE / 20 };
        }
        Ok(())
    }
}
