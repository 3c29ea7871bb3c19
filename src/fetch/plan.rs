//! Picks what a feed wants out of a listing, and names it for the inbox.

use std::collections::{HashMap, HashSet};

use super::remote::{Digest, Entry};
use crate::config::{CompanionName, Feed, Order};
use crate::model::Fault;

/// A file, a message or the files that share a set's marker, and what comes with them. They are fetched together.
pub struct Parcel<'a> {
    /// The first, by which the parcel is known.
    pub file: &'a Entry,
    rest_of_set: Vec<&'a Entry>,
    /// Checksums and signatures.
    proofs: Vec<&'a Entry>,
    pub marker: Option<&'a Entry>,
    pub lacks_a_companion: bool,
}

impl<'a> Parcel<'a> {
    fn of(file: &'a Entry) -> Self {
        Self { file, rest_of_set: Vec::new(), proofs: Vec::new(), marker: None, lacks_a_companion: false }
    }

    pub fn files(&self) -> impl Iterator<Item = &'a Entry> {
        std::iter::once(self.file).chain(self.rest_of_set.iter().copied())
    }

    pub fn companions(&self) -> impl Iterator<Item = &'a Entry> {
        self.proofs.iter().copied().chain(self.marker)
    }

    /// In the order of publishing: the marker comes last.
    pub fn entries(&self) -> impl Iterator<Item = &'a Entry> {
        self.files().chain(self.companions())
    }

    pub fn version(&self) -> Digest {
        self.entries().fold(0, |all, entry| all ^ entry.version)
    }

    /// Says which entry a fault is about, if not the file that the parcel is known by.
    pub fn about(&self, entry: &Entry, fault: Fault) -> Fault {
        if entry == self.file { fault } else { fault.about(format_args!("with it, {:?}", entry.name)) }
    }

    /// A marker older than its file may be left from an earlier upload of that name.
    pub fn is_marked_done(&self) -> bool {
        self.marker.is_some_and(|marker| self.entries().all(|entry| entry.modified <= marker.modified))
    }
}

pub fn is_companion(feed: &Feed, name: &str) -> bool {
    feed.companions().any(|form| form.could_be(name))
}

/// The form of the feed's marker, if one stands for a set of files.
pub fn set_marker(feed: &Feed) -> Option<&CompanionName> {
    feed.done_marker.as_ref().filter(|marker| marker.is_for_a_set())
}

/// A path's folder and its last part.
fn parts_of(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn files<'a>(feed: &Feed, listing: &'a [Entry]) -> Vec<Parcel<'a>> {
    // Folders that differ in case may be those of two senders.
    let folded = |path: &str| format!("{}/{}", parts_of(path).0, parts_of(path).1.to_lowercase());
    let exact: HashMap<&str, &Entry> = listing.iter().map(|entry| (&*entry.name, entry)).collect();
    let any_case: HashMap<String, &Entry> = listing.iter().map(|entry| (folded(&entry.name), entry)).collect();
    let find = |form: &CompanionName, file: &Entry| {
        form.names_for(&file.name).find_map(|name| exact.get(&*name).or(any_case.get(&folded(&name))).copied())
    };
    let is_hidden = |path: &str| path.starts_with('.') || parts_of(path).1.starts_with('.');
    let is_wanted = |path: &str| !is_hidden(path) && feed.pattern.matches(path) && !is_companion(feed, path);
    let mut parcels = Vec::new();
    for file in listing.iter().filter(|entry| !entry.is_a_folder() && is_wanted(&entry.name)) {
        let [checksum, marker] =
            [&feed.checksum_file, &feed.done_marker].map(|form| form.as_ref().and_then(|form| find(form, file)));
        let signature = feed.pgp.signature_files().find_map(|form| find(form, file));
        let lacks_a_companion = feed.required_companions().any(|form| find(form, file).is_none());
        let proofs = checksum.into_iter().chain(signature).collect();
        parcels.push(Parcel { proofs, marker, lacks_a_companion, ..Parcel::of(file) });
    }
    match feed.order {
        Order::Groups(_) => {
            parcels.sort_by_cached_key(|parcel| feed.position_of(&parcel.file.name).map(|it| it.rank()))
        }
        Order::Mtime => parcels.sort_by_key(|parcel| (parcel.file.modified, &parcel.file.name)),
        Order::Name => parcels.sort_by_key(|parcel| &parcel.file.name),
    }
    if set_marker(feed).is_some() { joined_by_marker(parcels) } else { parcels }
}

/// Makes one parcel of those that share a marker, in the place of the first.
fn joined_by_marker(parcels: Vec<Parcel>) -> Vec<Parcel> {
    let (mut sets, mut places) = (Vec::<Parcel>::new(), HashMap::new());
    for parcel in parcels {
        let place = parcel.marker.map_or(sets.len(), |marker| *places.entry(marker).or_insert(sets.len()));
        let Some(set) = sets.get_mut(place) else {
            sets.push(parcel);
            continue;
        };
        set.rest_of_set.push(parcel.file);
        set.proofs.extend(parcel.proofs);
        set.lacks_a_companion |= parcel.lacks_a_companion;
    }
    for set in &mut sets {
        let mut seen = HashSet::new();
        set.proofs.retain(|proof| seen.insert(proof.version));
    }
    sets
}

pub fn messages<'a>(listing: &'a [Entry], strangers: &HashSet<Digest>) -> Vec<Parcel<'a>> {
    let wanted = listing.iter().filter(|entry| !strangers.contains(&entry.version));
    let mut parcels: Vec<_> = wanted.map(Parcel::of).collect();
    parcels.sort_by_key(|parcel| parcel.file.modified);
    parcels
}

pub fn message_name(message: &Entry) -> String {
    let received = jiff::Timestamp::try_from(message.modified).unwrap_or_default();
    format!("mail-{}-{:016x}.eml", received.strftime("%Y%m%dT%H%M%SZ"), message.version as u64)
}
