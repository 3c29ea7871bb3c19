//! The files in an inbox, which the ledger does not know yet, and why each is still there.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::config::Feed;
use crate::inbox;
use crate::ledger::folded;
use crate::model::{Result, name_text};
use crate::read::unpack::{Format, why_incomplete};

/// So many waiting files of a feed are described, and as many that are left alone.
const MOST_SIGHTINGS: usize = 50;
/// The search for files that the feed does not see ends after this many names.
const MOST_NAMES_WALKED: usize = 20_000;
/// With `--delay-updates`, rsync keeps its uploads here.
const RSYNC_FOLDER: &str = ".~tmp~";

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
        Ok(Self {
            waiting: waiting.len(),
            waiting_since: waiting.iter().filter_map(|path| written_at(path)).min(),
            in_error_folder: inbox::filed_folders(&feed.error)?.len(),
        })
    }
}

fn written_at(path: &Path) -> Option<Timestamp> {
    path.symlink_metadata().and_then(|file| file.modified()).ok()?.try_into().ok()
}

#[derive(Debug, Serialize)]
pub struct Sighting {
    pub feed: String,
    /// Its path below the inbox.
    pub file: String,
    /// `false` if the feed leaves it alone.
    pub is_waiting: bool,
    pub state: String,
    pub written_at: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Sightings {
    /// The waiting ones come first.
    pub files: Vec<Sighting>,
    /// How many more there are.
    pub left_out: usize,
}

/// The inbox's files that have `text` in their paths. `stop` is what keeps the whole feed from loading, such as `paused`.
pub fn sightings(feed: &Feed, text: &str, stop: Option<&str>) -> Result<Sightings> {
    let (text, listed) = (folded(text), inbox::inbox_files(feed)?);
    let mut files = BTreeMap::from_iter(all_files(feed).into_iter().map(|path| (path, false)));
    files.extend(listed);
    let mut found = Sightings::default();
    for wants_waiting in [true, false] {
        let mut matching = (files.iter().filter(|(_, is_waiting)| **is_waiting == wants_waiting))
            // A file that another feed takes is for that one to tell of.
            .filter(|(path, _)| wants_waiting || inbox::rival_for(feed, path).is_none())
            .map(|(path, _)| (feed.inbox.join(path), name_text(path)))
            .filter(|(_, name)| folded(name).contains(&text));
        for (path, file) in matching.by_ref().take(MOST_SIGHTINGS) {
            let state = match stop {
                _ if !wants_waiting => format!("left alone: {}", why_left_alone(feed, &path, &file)),
                Some(stop) => format!("waiting, since its feed is {stop}"),
                None => format!("waiting {}", why_waiting(feed, &path, &file, &files)),
            };
            let (feed, written_at) = (feed.name.clone(), written_at(&path));
            found.files.push(Sighting { feed, file, is_waiting: wants_waiting, state, written_at });
        }
        found.left_out += matching.count();
    }
    Ok(found)
}

/// Hidden files and those in subfolders too, since a sender may look for one that the feed does not see.
fn all_files(feed: &Feed) -> Vec<OsString> {
    let (mut files, mut folders, mut names_left) = (Vec::new(), VecDeque::from([PathBuf::new()]), MOST_NAMES_WALKED);
    while let Some(folder) = folders.pop_front().filter(|_| names_left > 0) {
        for entry in std::fs::read_dir(feed.inbox.join(&folder)).into_iter().flatten().flatten().take(names_left) {
            names_left -= 1;
            let (name, path) = (name_text(&entry.file_name()), folder.join(entry.file_name()));
            if name.starts_with(".dropload") {
                continue;
            } else if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files.push(path.into());
            } else if (name == RSYNC_FOLDER || !name.starts_with('.')) && !feed.estate.folders.contains(&entry.path()) {
                folders.push_back(path);
            }
        }
    }
    files
}

fn is_hidden(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with('.'))
}

fn why_left_alone(feed: &Feed, path: &Path, name: &str) -> String {
    if is_hidden(name) {
        "it has a hidden name, as an upload has until it is complete".into()
    } else if name.contains('/') && !feed.subfolders {
        "it is in a subfolder, and the feed takes only the files in the inbox itself".into()
    } else if feed.companions().any(|companion| companion.could_be(name)) {
        "it is the marker, checksum or signature of another file".into()
    } else if path.is_symlink() {
        "it is a link, and the feed takes only files".into()
    } else if feed.pattern.matches(name) {
        "it has a temporary name, as an upload has until it is complete".into()
    } else {
        format!("the feed takes only names like {}", feed.pattern)
    }
}

fn why_waiting(feed: &Feed, path: &Path, name: &str, files: &BTreeMap<OsString, bool>) -> String {
    let is_there = |name: String| files.contains_key(&OsString::from(name));
    let missing = feed.required_companions().find(|companion| !companion.names_for(name).any(is_there));
    // Finding a gzip stream's end costs as much as reading it.
    let opened = inbox::open(path).ok().flatten().filter(|_| !Format::is_costly_to_prove(name));
    match (missing, opened.and_then(|(bytes, _)| why_incomplete(name, &bytes, feed.limits).ok()?)) {
        (Some(companion), _) => format!("for {}", companion.names_for(name).next().unwrap_or_default()),
        (_, Some(reason)) => {
            let patience = SignedDuration::try_from(feed.give_up_after).unwrap_or(SignedDuration::MAX);
            format!("to be whole: {reason}. It fails if it does not change for {patience:#}")
        }
        _ if inbox::has_writer(path) => "for its writer to close it".into(),
        _ if feed.set_of(name).is_some() => "for the other files of its set, or for its turn".into(),
        _ if feed.gapless => "for the numbers before it, or for its turn".into(),
        _ if feed.done_marker.is_some() => "for its turn, or for a marker that is newer than the file".into(),
        _ => "for its turn, or until it has stayed unchanged for a while".into(),
    }
}
