//! The done markers and checksum files that come beside deliveries.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::files::{Stamp, changed_at, fresh_metadata};
use super::folders::Folders;
use crate::config::{CompanionName, Feed};
use crate::model::{Result, name_text};

/// The files that may be a claimed delivery's companions: where each is, by the path that it had below the inbox.
#[derive(Default)]
pub struct Companions(pub(super) HashMap<OsString, PathBuf>);

impl Companions {
    pub fn of(&self, companion: &CompanionName, file: &OsStr) -> Option<PathBuf> {
        names_for(companion, file).iter().find_map(|name| self.0.get(name)).cloned()
    }
}

/// The names that a file's companion may have.
pub(super) fn names_for(companion: &CompanionName, file: &OsStr) -> Vec<OsString> {
    if let Some(text) = file.to_str() {
        return companion.names_for(text).map(OsString::from).collect();
    }
    // One character for each byte carries a name that is not UTF-8 through the template.
    let text = String::from_iter(file.as_encoded_bytes().iter().copied().map(char::from));
    companion.names_for(&text).map(|name| OsString::from_vec(name.chars().map(|byte| byte as u8).collect())).collect()
}

/// What a file in the inbox is still waiting for, given the names beside it.
pub(super) fn missing(feed: &Feed, file: &OsStr, metadata: &Metadata, inbox: &Folders) -> Result<Option<String>> {
    let present = |companion| names_for(companion, file).into_iter().filter(|name| inbox.contains(name));
    if let Some(companion) = feed.required_companions().find(|companion| present(companion).next().is_none()) {
        return Ok(Some(format!("{} did not come", name_text(&names_for(companion, file)[0]))));
    }
    // A sender may date a file ahead, and then its last change is the best sign of when it was written.
    let written_at = Stamp::from(metadata).modified.min(changed_at(metadata));
    let mut stale = None;
    for name in feed.done_marker.iter().flat_map(present) {
        if fresh_metadata(&feed.inbox.join(&name))?.is_some_and(|marker| changed_at(&marker) >= written_at) {
            return Ok(None);
        }
        stale = Some(name_text(&name));
    }
    Ok(stale.map(|name| format!("{name} came before the file was written, so it does not show that the file is whole")))
}

/// The inbox's companions that belong to none of its files, and to none of the `claimed` ones.
pub(super) fn orphans<'a>(
    feed: &Feed,
    inbox: &'a Folders,
    claimed: impl FnOnce() -> Result<Vec<OsString>>,
) -> Result<Vec<&'a OsString>> {
    let is_companion = |name: &&OsString| feed.companions().any(|companion| companion.could_be(&name_text(name)));
    let mut orphans: HashSet<&OsString> = inbox.others().filter(is_companion).collect();
    let spare = |orphans: &mut HashSet<&OsString>, file: &OsString| {
        let companions = std::iter::once(feed).chain(feed.neighbours()).flat_map(Feed::companions);
        let names = companions.flat_map(|companion| names_for(companion, file));
        names.filter(|name| name != file).for_each(|name| _ = orphans.remove(&name));
    };
    // A set's marker may have the groups of its own name, and so the markers themselves spare none.
    for file in inbox.deliveries().chain(inbox.others().filter(|name| !is_companion(name))) {
        if orphans.is_empty() {
            break;
        }
        spare(&mut orphans, file);
    }
    if !orphans.is_empty() {
        claimed()?.iter().for_each(|file| spare(&mut orphans, file));
    }
    Ok(orphans.into_iter().collect())
}
