//! Which of an inbox's files are a feed's deliveries.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::files::is_hidden;
use super::folders::Folders;
use super::work::{WorkFolder, work_ids};
use crate::config::Feed;
use crate::model::{Result, name_text};

const UPLOAD_SUFFIXES: [&str; 7] = [".filepart", ".part", ".partial", ".tmp", ".temp", ".crdownload", "~"];

fn is_companion(feed: &Feed, path: &str) -> bool {
    feed.companions().any(|companion| companion.could_be(path))
}

/// `name` is a path below the inbox.
pub(super) fn is_delivery(feed: &Feed, name: &OsStr) -> bool {
    let path = name_text(name);
    if !feed.pattern.matches(&path) || !feed.subfolders && path.contains('/') {
        return false;
    }
    let file = path.rsplit('/').next().unwrap_or(&path).to_lowercase();
    let is_temporary =
        file.starts_with('.') || file.starts_with("~$") || UPLOAD_SUFFIXES.iter().any(|suffix| file.ends_with(suffix));
    !is_temporary && !is_companion(feed, &path) && !feed.neighbours().any(|other| is_companion(other, &path))
}

/// Another feed with this inbox that takes the file too.
pub fn rival_for<'a>(feed: &'a Feed, name: &OsStr) -> Option<&'a Feed> {
    feed.neighbours().find(|other| is_delivery(other, name))
}

/// The inbox's visible files, each with whether the feed takes it. Those that only another feed takes are left out.
pub fn inbox_files(feed: &Feed) -> Result<Vec<(OsString, bool)>> {
    let folders = Folders::of(feed, true)?;
    let is_nobodys =
        |name: &&OsString| !Path::new(name).file_name().is_some_and(is_hidden) && rival_for(feed, name).is_none();
    let others = folders.others().filter(is_nobodys).map(|name| (name.clone(), false));
    let mut files = Vec::from_iter(folders.deliveries().map(|name| (name.clone(), true)).chain(others));
    files.sort();
    Ok(files)
}

/// The files with no verdict, each as the inbox or work folder that it is in, and its path below that.
fn waiting(feed: &Feed) -> Result<Vec<(PathBuf, OsString)>> {
    let mut files =
        Vec::from_iter(Folders::of(feed, false)?.deliveries().map(|name| (feed.inbox.clone(), name.clone())));
    for id in work_ids(feed)? {
        let folder = WorkFolder::new(feed, &id);
        let glance = folder.glance()?.filter(|glance| glance.is_ours);
        files.extend(glance.into_iter().flat_map(|it| it.files).map(|(name, _)| (folder.path.clone(), name)));
    }
    Ok(files)
}

/// The paths of the files with no verdict, in the inbox and in work folders.
pub fn waiting_files(feed: &Feed) -> Result<Vec<PathBuf>> {
    Ok(waiting(feed)?.into_iter().map(|(folder, name)| folder.join(name)).collect())
}

/// The same files, each by the path that it has, or had, below the inbox.
pub fn waiting_names(feed: &Feed) -> Result<Vec<OsString>> {
    Ok(waiting(feed)?.into_iter().map(|(_, name)| name).collect())
}
