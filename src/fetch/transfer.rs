//! The two things that a poll does to one parcel: copy it into the inbox, and then move or delete its original.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use super::copy::{self, Copy};
use super::memory::Memory;
use super::plan::{self, Parcel};
use super::remote::{Digest, Entry, Presence, Remote};
use super::timers::{Timers, Wait};
use super::{spool, subfolders};
use crate::config::{Afterwards, Feed, Server, Source};
use crate::inbox;
use crate::model::{Blame, Fault, Result, failpoint};

/// A step that is done, or else the reason why it is left for a later poll.
pub type Attempt<T> = std::result::Result<T, &'static str>;

const NAME_TAKEN: &str = "its name is in use in the inbox";
const UNFINISHED: &str = "it is an archive with no end, so its upload has not finished";

pub struct Transfer<'a> {
    pub feed: &'a Feed,
    pub source: &'a Source,
    pub folder: &'a std::path::Path,
    pub remote: &'a mut dyn Remote,
    pub memory: Memory,
    pub timers: Timers,
    /// The copies that earlier polls left in the spool.
    pub spooled: HashMap<Digest, Entry>,
    /// Entries whose original the server no longer offers.
    pub gone: HashSet<Digest>,
    /// Entries copied in this poll.
    pub fresh: HashSet<Digest>,
}

/// What became of an original.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Original {
    Gone,
    Stays,
    /// It has other content than the copy, and will be fetched again.
    Replaced,
}

impl Transfer<'_> {
    /// A listing takes time, so it can have a set's marker and miss a file that came just before that. If it has a new
    /// marker, it is replaced by a second listing, in which only the markers of the first count.
    pub fn complete_sets(&mut self, listing: &mut Vec<Entry>) -> Result<()> {
        let Some(form) = plan::set_marker(self.feed) else { return Ok(()) };
        let is_new_marker = |entry: &Entry| form.could_be(&entry.name) && self.memory.content_of(entry).is_none();
        let seen: HashSet<_> = listing.iter().filter(|entry| is_new_marker(entry)).map(|entry| entry.version).collect();
        if !seen.is_empty() {
            *listing = self.remote.list(self.feed)?;
            for marker in listing.iter_mut().filter(|entry| is_new_marker(entry) && !seen.contains(&entry.version)) {
                marker.trouble.get_or_insert_with(|| "its done_marker keeps changing".into());
            }
        }
        Ok(())
    }

    /// Adds the spooled copies whose originals have gone to a listing, so that they are taken like any other file.
    /// Gives the names of the files that went before their download was complete.
    pub fn add_spooled(&mut self, listing: &mut Vec<Entry>) -> Result<Vec<String>> {
        let spool::Spooled { copies, mut interrupted } = spool::read(self.folder)?;
        interrupted.retain(|name| listing.iter().all(|entry| entry.name != *name));
        for (version, copy) in copies {
            let listed = listing.iter().find(|entry| entry.name == copy.name).map(|entry| entry.version);
            // A file that has changed may have done so while it was copied.
            if self.memory.content_of(&copy).is_some() || listed.is_some_and(|listed| listed != version) {
                spool::remove(self.folder, &copy)?;
                continue;
            }
            if listed.is_none() {
                self.gone.insert(version);
                listing.push(copy.clone());
            }
            self.spooled.insert(version, copy);
        }
        Ok(interrupted)
    }

    /// How long the upload of one of a parcel's files may stall and still go on.
    fn longest_stall(&self, parcel: &Parcel, file: &Entry) -> Duration {
        match &self.source.server {
            Server::Sftp(sftp) if !parcel.is_marked_done() && !self.gone.contains(&file.version) => {
                sftp.longest_stall()
            }
            _ => Duration::ZERO,
        }
    }

    fn may_be_stalled(&self, parcel: &Parcel, file: &Entry) -> bool {
        !self.longest_stall(parcel, file).is_zero()
    }

    /// Its path below the inbox, once it is known to be fit to go there.
    fn admit(&self, entry: &Entry) -> Result<String> {
        let (limits, is_mail) = (self.feed.limits, self.source.server.is_mail());
        let (key, limit) =
            if is_mail { ("in_memory", limits.in_memory) } else { ("expanded_size", limits.expanded_size) };
        if entry.size > limit {
            return Err(Fault::delivery(format!("its {} bytes are more than limits.{key}", entry.size)));
        }
        let name = if is_mail { plan::message_name(entry) } else { entry.name.clone() };
        subfolders::make_way(self.feed, &name).map(|_| name)
    }

    /// Gives the size of the files. None reaches the inbox until all have been copied.
    pub fn bring_in(&mut self, parcel: &Parcel) -> Result<Attempt<u64>> {
        let (feed, file_count) = (self.feed, parcel.files().count());
        let admitted = parcel.entries().map(|entry| self.admit(entry).map_err(|fault| parcel.about(entry, fault)));
        let names: Vec<String> = admitted.collect::<Result<_>>()?;
        if parcel.entries().zip(&names).any(|(entry, name)| copy::is_taken(&feed.inbox.join(name), entry)) {
            return Ok(Err(NAME_TAKEN));
        }
        let copies = match self.copy_whole(parcel)? {
            Ok(copies) => copies,
            Err(reason) => return Ok(Err(reason)),
        };
        failpoint("fetch-copied", &parcel.file.name);
        let source = (!self.source.server.is_mail()).then(|| self.source.server.id(&feed.name));
        for (place, (copy, name)) in copies.iter().zip(&names).enumerate() {
            if !copy.publish(feed, name, source.as_deref().filter(|_| place < file_count))? {
                return Ok(Err(NAME_TAKEN));
            }
            failpoint("fetch-published", name);
        }
        let records: Vec<_> =
            parcel.entries().zip(&copies).map(|(entry, copy)| (entry.version, copy.content)).collect();
        self.memory.remember(&records)?;
        failpoint("fetch-remembered", &parcel.file.name);
        for entry in parcel.entries() {
            if self.spooled.remove(&entry.version).is_none() {
                self.fresh.insert(entry.version);
            }
            spool::remove(self.folder, entry)?;
        }
        Ok(Ok(copies[..file_count].iter().map(|copy| copy.size).sum()))
    }

    /// Whether an earlier poll found that the file is an archive with no end, which is then still so.
    pub fn is_known_to_be_unfinished(&mut self, file: &Entry) -> bool {
        let is_known = self.timers.elapsed(Wait::Unfinished, file).is_some();
        if is_known {
            self.timers.run(Wait::Unfinished, file);
        }
        is_known
    }

    /// Copies a parcel, unless a file shows that its upload has stalled.
    fn copy_whole(&mut self, parcel: &Parcel) -> Result<Attempt<Vec<Copy>>> {
        if parcel.files().any(|file| self.may_be_stalled(parcel, file) && self.is_known_to_be_unfinished(file)) {
            return Ok(Err(UNFINISHED));
        }
        let (mut copies, file_count) = (Vec::new(), parcel.files().count());
        for entry in parcel.entries() {
            let copy = match self.copy(entry).map_err(|fault| parcel.about(entry, fault))? {
                Ok(copy) => copy,
                Err(reason) => return Ok(Err(reason)),
            };
            let is_a_file = copies.len() < file_count;
            if is_a_file && self.may_be_stalled(parcel, entry) && copy.lacks_its_end(&entry.name, self.feed)? {
                self.timers.run(Wait::Unfinished, entry);
                spool::remove(self.folder, entry)?;
                return Ok(Err(UNFINISHED));
            }
            copies.push(copy);
        }
        Ok(Ok(copies))
    }

    /// Some IMAP servers only estimate a message's size.
    fn exact_size(&self, entry: &Entry) -> Option<u64> {
        (!matches!(self.source.server, Server::Imap(_))).then_some(entry.size)
    }

    /// Some SFTP servers allow only one download, so what has been read from one is never thrown away.
    fn may_serve_once(&self) -> bool {
        matches!(self.source.server, Server::Sftp(_))
    }

    fn most_bytes(&self, entry: &Entry) -> u64 {
        let limits = self.feed.limits;
        if self.may_serve_once() { limits.expanded_size } else { self.exact_size(entry).unwrap_or(limits.in_memory) }
    }

    fn copy(&mut self, entry: &Entry) -> Result<Attempt<Copy>> {
        if self.spooled.contains_key(&entry.version) {
            return Copy::from_spool(self.folder, entry).map(Ok);
        }
        let (limit, is_spooled) = (self.most_bytes(entry), self.may_serve_once());
        if is_spooled {
            spool::announce(self.folder, entry)?;
        }
        let made = Copy::make(self.remote, entry, limit, self.folder, is_spooled);
        if let Err(fault) = &made
            && fault.blame != Blame::Delivery
        {
            return made.map(Ok);
        }
        let presence = match self.remote.look_at(entry) {
            // IBM Sterling answers "not extractable" for a file that it has given out.
            Err(fault) if fault.blame == Blame::Delivery && made.is_ok() => Presence::Gone,
            looked => looked?,
        };
        if !made.as_ref().is_ok_and(|copy| copy.size == entry.size) {
            spool::remove(self.folder, entry)?;
        }
        let copy = match (presence, made) {
            (Presence::Changed, _) => {
                spool::remove(self.folder, entry)?;
                return Ok(Err("it changes while it is copied, or the server's listing does not match the file"));
            }
            // If the server removed it because we opened it, someone must know that it was not read.
            (Presence::Gone, Err(fault)) if is_spooled => return Err(fault.about("it has gone from the server")),
            (Presence::Gone, Err(_)) => return Ok(Err("it is listed, but is not there when it is read")),
            (_, made) => made?,
        };
        if self.exact_size(entry).is_some_and(|size| size != copy.size) {
            let mismatch = format!("it is listed with {} bytes, but {} were read", entry.size, copy.size);
            if presence == Presence::Unchanged {
                return Err(Fault::delivery(mismatch));
            }
            let kept = copy.set_aside(self.folder)?;
            return Err(Fault::delivery(format!("{mismatch}, and it has gone. They are kept in {}", kept.display())));
        }
        if presence == Presence::Gone {
            self.gone.insert(entry.version);
        }
        Ok(Ok(copy))
    }

    /// Moves or deletes the originals of a parcel's files. They are gone only if all are.
    pub fn clear_away_files(&mut self, parcel: &Parcel) -> Result<Original> {
        parcel.files().try_fold(Original::Gone, |so_far, file| {
            Ok(so_far.max(self.clear_away_file(parcel, file).map_err(|fault| parcel.about(file, fault))?))
        })
    }

    /// Moves or deletes a fetched file's original, once its upload cannot be going on.
    fn clear_away_file(&mut self, parcel: &Parcel, file: &Entry) -> Result<Original> {
        let longest_stall = self.longest_stall(parcel, file);
        // A fresh copy of a ZIP was seen to have its end.
        let is_proven_whole = self.fresh.contains(&file.version) && inbox::can_detach(&file.name);
        let may_go_on = !longest_stall.is_zero() && !is_proven_whole && self.source.afterwards != Afterwards::Leave;
        if may_go_on && self.timers.run(Wait::Copied, file) < longest_stall {
            return Ok(Original::Stays);
        }
        self.clear_away(file)
    }

    /// Moves or deletes an original, if it is still what we copied.
    pub fn clear_away(&mut self, entry: &Entry) -> Result<Original> {
        let Some(content) = self.memory.content_of(entry) else { return Ok(Original::Stays) };
        if self.source.afterwards == Afterwards::Leave {
            return Ok(Original::Stays);
        } else if self.gone.contains(&entry.version) {
            return Ok(Original::Gone);
        }
        // Since an earlier poll, a new file may have come with the old one's name, size and time.
        let present = if self.fresh.contains(&entry.version) {
            Ok(content)
        } else {
            let limit = self.most_bytes(entry);
            copy::read_through(self.remote, entry, limit, io::sink()).map(|(content, _)| content)
        };
        let present = match present {
            Err(fault) if fault.blame != Blame::Delivery => return Err(fault),
            _ if self.remote.look_at(entry)? != Presence::Unchanged => return Ok(Original::Stays),
            read => read?,
        };
        if present != content {
            self.memory.forget(entry)?;
            return Ok(Original::Replaced);
        }
        match &self.source.afterwards {
            Afterwards::Move(place) => self.remote.move_to(entry, place).map_err(|f| f.about("fetched, but not moved")),
            _ => self.remote.delete(entry).map_err(|fault| fault.about("fetched, but not deleted")),
        }?;
        self.memory.forget(entry)?;
        Ok(Original::Gone)
    }
}
