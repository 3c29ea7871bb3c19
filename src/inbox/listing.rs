//! Which of an inbox's files are a feed's deliveries.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;

use super::files::{failed, inbox_metadata, is_hidden};
use super::work::{WorkFolder, work_ids};
use crate::config::Feed;
use crate::model::{Result, name_text};

const UPLOAD_SUFFIXES: [&str; 7] = [".filepart", ".part", ".partial", ".tmp", ".temp", ".crdownload", "~"];

/// All the names in the inbox, and those of them that are the feed's deliveries.
pub(super) fn list(feed: &Feed) -> Result<(HashSet<OsString>, Vec<OsString>)> {
    let entries = fs::read_dir(&feed.inbox)
        .map_err(|error| inbox_metadata(feed).err().unwrap_or_else(|| failed("list", &feed.inbox)(error)))?;
    let (mut all, mut deliveries) = (HashSet::new(), Vec::new());
    for entry in entries {
        let entry = entry.map_err(failed("list", &feed.inbox))?;
        let name = entry.file_name();
        // A link could point at anything that this user may read.
        if is_delivery(feed, &name) && entry.file_type().is_ok_and(|kind| kind.is_file()) {
            deliveries.push(name.clone());
        }
        all.insert(name);
    }
    Ok((all, deliveries))
}

pub(super) fn is_delivery(feed: &Feed, name: &OsStr) -> bool {
    let text = name_text(name).to_lowercase();
    let is_temporary =
        is_hidden(name) || text.starts_with("~$") || UPLOAD_SUFFIXES.iter().any(|suffix| text.ends_with(suffix));
    !is_temporary && feed.pattern.matches(&text) && !feed.companions().any(|companion| companion.could_be(&text))
}

/// The inbox's visible files, each with whether the feed takes it.
pub fn inbox_files(feed: &Feed) -> Result<Vec<(OsString, bool)>> {
    let (mut others, deliveries) = list(feed)?;
    deliveries.iter().for_each(|name| _ = others.remove(name));
    let others = others.into_iter().filter(|name| !is_hidden(name) && !feed.inbox.join(name).is_dir());
    let mut files =
        Vec::from_iter(deliveries.into_iter().map(|name| (name, true)).chain(others.map(|name| (name, false))));
    files.sort();
    Ok(files)
}

/// The paths of the files with no verdict, in the inbox and in work folders.
pub fn waiting_files(feed: &Feed) -> Result<Vec<std::path::PathBuf>> {
    let mut paths: Vec<_> = list(feed)?.1.into_iter().map(|name| feed.inbox.join(name)).collect();
    for id in work_ids(feed)? {
        let folder = WorkFolder::new(feed, &id);
        paths.extend(folder.files()?.first().map(|name| folder.path.join(name)));
    }
    Ok(paths)
}

/// The same files, each by the path that it has, or had, below the inbox.
pub fn waiting_names(feed: &Feed) -> Result<Vec<OsString>> {
    Ok(waiting_files(feed)?.iter().filter_map(|path| path.file_name().map(OsStr::to_owned)).collect())
}
