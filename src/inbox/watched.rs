//! One file that a scanner is waiting for: whether it is still, whole, and has its companions.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::detach::can_detach;
use super::file_system::has_writer;
use super::files::{FileTime, Stamp, changed_at, fresh_metadata, open};
use super::folders::Folders;
use super::settle::{Patience, Settling, State};
use super::{companions, sets};
use crate::config::Feed;
use crate::model::{Result, name_text};
use crate::read::unpack::{Format, why_incomplete};

pub(super) const QUIET_PERIOD: Duration = Duration::from_secs(2);
/// Plain text cannot show that it is whole, and an NFS client may hold back writes for half a minute.
const PLAIN_QUIET_PERIOD: Duration = Duration::from_secs(60);
/// Finding a gzip stream's end costs as much as reading it.
const STREAM_RECHECK: Duration = Duration::from_secs(30);
/// A writer that is about to close its file is worth waiting for, as part of the file's settling.
const WRITER_GRACE: Duration = Duration::from_secs(1);

/// How long a file of this name must not change.
pub fn quiet_period(feed: &Feed, name: &str) -> Duration {
    feed.quiet_period.unwrap_or(if Format::proves_wholeness(name) { QUIET_PERIOD } else { PLAIN_QUIET_PERIOD })
}

pub(super) struct Watched {
    pub settling: Settling,
    /// When it was last written or moved, by the file system's clock.
    pub arrived: FileTime,
    /// In a feed with sets: the load entries that take something of it, and its stamp when those were found.
    pub entries: Vec<usize>,
    entries_as_of: Option<Stamp>,
    /// What the last look inside found missing, and when that look goes stale.
    lack: Option<(Stamp, Instant, &'static str)>,
}

impl Watched {
    pub fn new(stamp: Stamp) -> Self {
        Self {
            settling: Settling::new(stamp, Instant::now()),
            arrived: stamp.modified,
            entries: Vec::new(),
            entries_as_of: None,
            lack: None,
        }
    }

    /// `os_name` is its path below `folder`. `inbox` is given while it is not yet claimed.
    pub fn look(&mut self, feed: &Feed, folder: &Path, os_name: &OsStr, inbox: Option<&Folders>) -> Result<()> {
        let path = &folder.join(os_name);
        let (name, now) = (name_text(os_name), Instant::now());
        // One file's stale handle must not hold up the others. Since the listing, its name may also have become a folder's.
        let Some(metadata) = fresh_metadata(path).ok().flatten().filter(fs::Metadata::is_file) else {
            self.settling.state = State::Settling { until: now + feed.poll_interval };
            return Ok(());
        };
        let stamp = Stamp::from(&metadata);
        self.arrived = changed_at(&metadata);
        if inbox.is_some_and(|inbox| !inbox.may_move(os_name)) {
            // It could not be moved to the error folder either, so it is never given up.
            let lack = "this user may not move files out of its folder".into();
            self.settling.state = State::Lacking { until: now + feed.give_up_after, lack };
            return Ok(());
        }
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
        let is_still = !matches!(self.settling.state, State::Settling { .. });
        if feed.group_by.is_some() && inbox.is_some() && is_still && self.entries_as_of != Some(stamp) {
            (self.entries, self.entries_as_of) = (sets::entries_for(feed, os_name, path), Some(stamp));
        }
        Ok(())
    }

    /// How long ago it came, by the file system's clock and ours.
    pub fn age(&self) -> Duration {
        Duration::from_secs(u64::try_from(jiff::Timestamp::now().as_second() - self.arrived.0).unwrap_or(0))
    }
}
