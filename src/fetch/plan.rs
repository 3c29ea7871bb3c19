//! Picks what a feed wants out of a listing, and names it for the inbox.

use std::collections::{HashMap, HashSet};

use super::remote::{Digest, Entry};
use crate::config::{CompanionName, Feed, Order};
use crate::model::{Fault, Result};

/// A file or message, and what comes with it.
pub struct Parcel<'a> {
    pub file: &'a Entry,
    checksum: Option<&'a Entry>,
    signature: Option<&'a Entry>,
    marker: Option<&'a Entry>,
    pub lacks_a_companion: bool,
}

impl<'a> Parcel<'a> {
    pub fn companions(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.checksum.into_iter().chain(self.signature).chain(self.marker)
    }

    /// In the order of publishing: the marker comes last.
    pub fn entries(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        std::iter::once(self.file).chain(self.companions())
    }

    pub fn version(&self) -> Digest {
        self.entries().fold(0, |all, entry| all ^ entry.version)
    }

    /// A marker older than its file may be left from an earlier upload of that name.
    pub fn is_marked_done(&self) -> bool {
        self.marker.is_some_and(|marker| self.entries().all(|entry| entry.modified <= marker.modified))
    }
}

pub fn is_companion(feed: &Feed, name: &str) -> bool {
    feed.companions().any(|form| form.could_be(name))
}

pub fn files<'a>(feed: &Feed, listing: &'a [Entry]) -> Vec<Parcel<'a>> {
    let exact: HashMap<&str, &Entry> = listing.iter().map(|entry| (&*entry.name, entry)).collect();
    let any_case: HashMap<String, &Entry> = listing.iter().map(|entry| (entry.name.to_lowercase(), entry)).collect();
    let find = |form: &CompanionName, file: &Entry| {
        form.names_for(&file.name).find_map(|name| exact.get(&*name).or(any_case.get(&name.to_lowercase())).copied())
    };
    let is_wanted = |name: &str| !name.starts_with('.') && feed.pattern.matches(name) && !is_companion(feed, name);
    let mut parcels = Vec::new();
    for file in listing.iter().filter(|entry| is_wanted(&entry.name)) {
        let [checksum, marker] =
            [&feed.checksum_file, &feed.done_marker].map(|form| form.as_ref().and_then(|form| find(form, file)));
        let signature = feed.pgp.signature_files().find_map(|form| find(form, file));
        let lacks_a_companion = feed.required_companions().any(|form| find(form, file).is_none());
        parcels.push(Parcel { file, checksum, signature, marker, lacks_a_companion });
    }
    match feed.order {
        Order::Groups(_) => {
            parcels.sort_by_cached_key(|parcel| feed.position_of(&parcel.file.name).map(|it| it.rank()))
        }
        Order::Mtime => parcels.sort_by_key(|parcel| (parcel.file.modified, &parcel.file.name)),
        Order::Name => parcels.sort_by_key(|parcel| &parcel.file.name),
    }
    parcels
}

pub fn messages<'a>(listing: &'a [Entry], strangers: &HashSet<Digest>) -> Vec<Parcel<'a>> {
    let wanted = listing.iter().filter(|entry| !strangers.contains(&entry.version));
    let mut parcels: Vec<_> = wanted
        .map(|file| Parcel { file, checksum: None, signature: None, marker: None, lacks_a_companion: false })
        .collect();
    parcels.sort_by_key(|parcel| parcel.file.modified);
    parcels
}

pub fn message_name(message: &Entry) -> String {
    let received = jiff::Timestamp::try_from(message.modified).unwrap_or_default();
    format!("mail-{}-{:016x}.eml", received.strftime("%Y%m%dT%H%M%SZ"), message.version as u64)
}

/// A file keeps its name, since re-sends are judged by it, or is refused.
pub fn file_name(file: &Entry) -> Result<String> {
    let is_unfit = |letter: char| letter.is_control() || ['/', '\\', char::REPLACEMENT_CHARACTER].contains(&letter);
    if file.name.len() > 255 || file.name.contains(is_unfit) {
        return Err(Fault::delivery("a name is up to 255 bytes of UTF-8, with no slash or control character"));
    }
    Ok(file.name.clone())
}
