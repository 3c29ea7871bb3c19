//! Answers "did my file load, and if not, why?".

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jiff::{Timestamp, ZonedDateTime, civil};
use serde::Serialize;

use super::Books;
use crate::config::Feed;
use crate::inbox::{self, WorkFolder};
use crate::ledger::{Action, Entry, Filter, Hour, RejectReason};
use crate::load::filed_path;
use crate::model::{DeliveryId, Fault, Outcome, Report, Result, name_text};
use crate::read::unpack::{Format, why_incomplete};

const CANDIDATES_NAMED: usize = 5;
const MOST_SIGHTINGS: usize = 50;

/// Reads a date, a time, or a span that ends now. Text that names no time zone has that of `now`.
pub fn past_time(text: &str, now: &ZonedDateTime) -> Result<Timestamp> {
    let local = |time: civil::DateTime| now.time_zone().to_timestamp(time).ok();
    let last_at = |time: civil::Time| {
        let date = if time <= now.time() { now.date() } else { now.date().yesterday().ok()? };
        local(date.to_datetime(time))
    };
    (text.parse::<Timestamp>().ok())
        .or_else(|| local(text.parse().ok()?))
        .or_else(|| last_at(civil::Time::strptime("%H:%M", text).ok()?))
        .or_else(|| Some(now.checked_sub(text.parse::<jiff::Span>().ok()?.abs()).ok()?.timestamp()))
        .map(|time| time.max(Timestamp::UNIX_EPOCH))
        .ok_or_else(|| Fault::setup("write a time such as 7d, 06:00, 2027-03-01 or 2027-03-01T06:00Z"))
}

/// A feed's files that still need the agent or a person.
#[derive(Debug, Default, Serialize)]
pub struct Backlog {
    pub waiting: usize,
    /// When the oldest waiting file was last written.
    pub waiting_since: Option<Timestamp>,
    pub in_error_folder: usize,
}

impl Backlog {
    pub fn of(feed: &Feed) -> Result<Self> {
        let waiting = inbox::waiting_files(feed)?;
        let oldest = waiting.iter().filter_map(|path| path.metadata().and_then(|file| file.modified()).ok()).min();
        Ok(Self {
            waiting: waiting.len(),
            waiting_since: oldest.and_then(|time| time.try_into().ok()),
            in_error_folder: inbox::filed_folders(&feed.error)?.len(),
        })
    }
}

/// A file in an inbox, which the ledger does not know yet.
#[derive(Debug, Serialize)]
pub struct Sighting {
    pub feed: String,
    pub file: String,
    pub state: String,
}

/// The first of the inbox's files that have `text` in their names.
pub fn sightings(feed: &Feed, text: &str) -> Result<Vec<Sighting>> {
    let (text, files) = (text.to_lowercase(), inbox::inbox_files(feed)?);
    let is_there = |name: String| files.iter().any(|(other, _)| *other == *name);
    let why_waiting = |path: &Path, name: &str| {
        let missing = feed.required_companions().find(|companion| !companion.names_for(name).any(is_there));
        // Finding a gzip stream's end costs as much as reading it.
        let opened = inbox::open(path).ok().flatten().filter(|_| !Format::is_costly_to_prove(name));
        match (missing, opened.and_then(|(bytes, _)| why_incomplete(name, &bytes, feed.limits).ok()?)) {
            (Some(companion), _) => format!("for {}", companion.names_for(name).next().unwrap_or_default()),
            (_, Some(reason)) => format!("to be whole: {reason}. If it stays so for give_up_after, it fails"),
            _ if inbox::has_writer(path) => "for its writer to close it".into(),
            _ if feed.done_marker.is_some() => "for its turn, or for a marker that is newer than the file".into(),
            _ => "for its quiet period or its turn".into(),
        }
    };
    let sighting = |(name, is_delivery): &(OsString, bool)| {
        let file = name_text(name);
        let state = if *is_delivery {
            format!("waiting {}", why_waiting(&feed.inbox.join(name), &file))
        } else {
            format!("left alone: it has a temporary name, or does not match the feed's pattern, {}", feed.pattern)
        };
        Sighting { feed: feed.name.clone(), file, state }
    };
    let found = files.iter().filter(|(name, _)| name_text(name).to_lowercase().contains(&text));
    Ok(found.take(MOST_SIGHTINGS).map(sighting).collect())
}

#[derive(Debug, Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub report: Report,
    /// `None` if it was adopted, or retention has removed it.
    pub folder: Option<PathBuf>,
    pub history: Vec<Action>,
}

impl Books<'_> {
    /// The deliveries with this id, file name or member name; failing those, with this in their file's name.
    pub fn search(&mut self, text: &str, scope: &Filter, most: usize) -> Result<Vec<Entry>> {
        let mut found = self.named(text, scope, most)?;
        if found.is_empty() {
            found = self.deliveries(&Filter { containing: Some(text), ..scope.clone() }, most)?;
        }
        Ok(found)
    }

    fn named(&mut self, text: &str, scope: &Filter, most: usize) -> Result<Vec<Entry>> {
        // A filed folder's name ends in its id.
        let id = text.split('/').find_map(DeliveryId::ending);
        let filters = match &id {
            Some(id) => vec![Filter { id: Some(id.as_str()), ..scope.clone() }],
            None => vec![Filter { file: Some(text), ..scope.clone() }, Filter { member: Some(text), ..scope.clone() }],
        };
        let mut found = Vec::new();
        for filter in filters {
            found.extend(self.deliveries(&filter, most)?);
        }
        found.sort_by(|a, b| b.report.delivery.cmp(&a.report.delivery));
        found.dedup_by(|a, b| a.report.delivery == b.report.delivery);
        found.truncate(most);
        Ok(found)
    }

    /// The delivery that an id or a file's name stands for. Of several, the one that `suits`.
    pub(super) fn choose(&mut self, text: &str, suits: impl Fn(&Report) -> bool) -> Result<DeliveryId> {
        let mut found = self.named(text, &Filter::default(), usize::from(u8::MAX))?;
        for entry in &mut found {
            self.ledger.add_members(self.session, &mut entry.report)?;
        }
        if found.iter().any(|entry| suits(&entry.report)) {
            found.retain(|entry| suits(&entry.report));
        } else {
            found.truncate(1);
        }
        let ids: Vec<&str> = found.iter().take(CANDIDATES_NAMED).map(|entry| entry.report.delivery.as_str()).collect();
        match &found[..] {
            [] => Err(Fault::setup(format!("the ledger has no delivery or file {text}"))),
            [only] => Ok(only.report.delivery.clone()),
            _ => Err(Fault::setup(format!("{text} names several deliveries: give one id, of {}", ids.join(", ")))),
        }
    }

    pub fn detail(&mut self, mut entry: Entry) -> Result<Detail> {
        self.ledger.add_members(self.session, &mut entry.report)?;
        let id = &entry.report.delivery;
        let folder = self.config.feed(&entry.report.feed).ok().and_then(|feed| match entry.report.outcome {
            Outcome::Loading => Some(WorkFolder::new(feed, id).path),
            _ => filed_path(feed, &entry),
        });
        Ok(Detail { history: self.ledger.history(self.session, id)?, folder, report: entry.report })
    }

    pub fn last_loaded(&mut self, feed: &str) -> Result<Option<Timestamp>> {
        if self.has_ledger { self.ledger.last_loaded(self.session, feed) } else { Ok(None) }
    }

    /// Each hour's deliveries since then, and why their records were rejected.
    pub fn activity(&mut self, since: Timestamp, feed: Option<&str>) -> Result<(Vec<Hour>, Vec<RejectReason>)> {
        if !self.has_ledger {
            return Ok(Default::default());
        }
        let feeds = self.or_all_feeds(feed.as_slice());
        let hours = self.ledger.hours(self.session, since, &feeds)?;
        let first_with_rejects = hours.iter().find(|hour| hour.rejected > 0).map(|hour| hour.start);
        let reasons = first_with_rejects.map(|since| self.ledger.reject_reasons(self.session, since, &feeds));
        Ok((hours, reasons.transpose()?.unwrap_or_default()))
    }
}
