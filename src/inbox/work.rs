//! A delivery's work folder, from the claim to its filing. These folders are the durable queue.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::detach::{DRAFT, replace_with_copy};
use super::files::{Stamp, WORK_ROOT, failed, is_hidden, is_named, names_in, stamp, unless_gone};
use super::order::rank;
use super::settle::Arrival;
use super::{companions, reports};
use crate::config::{CompanionName, Feed};
use crate::model::{DeliveryId, Result, failpoint, name_text};

/// Marks a folder whose file is our own copy.
const DETACHED: &str = ".detached";
/// Marks a folder whose file changed after the claim, so that it must settle again.
const UNSETTLED: &str = ".unsettled";
/// Starts the name of a note that one of the ledger's attempts did not end with its process.
const WITHDRAWN: &str = ".withdrawn-";
/// Holds the done marker and checksum file, so that the dropped file is the one visible name.
const COMPANIONS: &str = ".companions";

pub fn work_ids(feed: &Feed) -> Result<Vec<DeliveryId>> {
    Ok(names_in(&feed.inbox.join(WORK_ROOT))?.iter().filter_map(|name| DeliveryId::parse(name.to_str()?)).collect())
}

fn is_withdrawal(name: &OsString) -> bool {
    name.as_encoded_bytes().starts_with(WITHDRAWN.as_bytes())
}

pub struct WorkFolder<'a> {
    feed: &'a Feed,
    pub id: DeliveryId,
    pub path: PathBuf,
    has_made_copy: AtomicBool,
}

impl<'a> WorkFolder<'a> {
    pub fn new(feed: &'a Feed, id: &DeliveryId) -> Self {
        Self { feed, id: id.clone(), path: feed.inbox.join(WORK_ROOT).join(id.as_str()), has_made_copy: false.into() }
    }

    /// Moves the file in. `false` if it changed since it settled, or another replica has it.
    pub fn claim(&self, arrival: &Arrival) -> Result<bool> {
        let source = self.feed.inbox.join(&arrival.name);
        if stamp(&source)? != Some(arrival.stamp) {
            return Ok(false);
        }
        self.create()?;
        failpoint("folder_made", &arrival.name.to_string_lossy());
        self.move_in(&arrival.name)
    }

    /// Moves a file in before it has settled.
    pub(super) fn claim_unsettled(&self, name: &OsStr) -> Result<()> {
        self.create()?;
        if self.move_in(name)? { self.mark_unsettled() } else { Ok(()) }
    }

    fn create(&self) -> Result<()> {
        fs::create_dir_all(&self.path).map_err(failed("create", &self.path))
    }

    fn move_in(&self, name: &OsStr) -> Result<bool> {
        let source = self.feed.inbox.join(name);
        let renamed = fs::rename(&source, self.path.join(name));
        // NFS can report a rename as failed that worked.
        if renamed.is_ok() || !self.files()?.is_empty() {
            return Ok(true);
        }
        self.remove_if_empty();
        unless_gone(renamed).map(|_| false).map_err(failed("claim", &source))
    }

    /// Only ever `rmdir`, which cannot take a file with it.
    pub(super) fn remove_if_empty(&self) {
        _ = fs::remove_dir(&self.path);
    }

    /// The visible names. Until filing begins that is the dropped file alone, except in a retry.
    pub fn files(&self) -> Result<Vec<OsString>> {
        let mut names = names_in(&self.path)?;
        names.retain(|name| !is_hidden(name));
        names.sort_by_key(|name| !self.feed.pattern.matches(&name_text(name)) || reports::is_report(name));
        Ok(names)
    }

    /// The dropped file, which the ledger may know by this name. `None` if the folder is empty or gone.
    pub fn dropped_file(&self, recorded: Option<&str>) -> Result<Option<OsString>> {
        let names = self.files()?;
        Ok(recorded.and_then(|recorded| names.iter().find(|name| is_named(name, recorded))).or(names.first()).cloned())
    }

    /// The dropped file's name and stamp, and whether it must settle again.
    pub(super) fn glance(&self) -> Result<Option<(OsString, Stamp, bool)>> {
        let Some(name) = self.files()?.into_iter().next() else { return Ok(None) };
        let path = self.path.join(&name);
        let metadata = unless_gone(fs::metadata(&path)).map_err(failed("read", &path))?;
        let is_unsettled = self.is_unsettled()?;
        Ok(metadata.map(|metadata| (name, Stamp::from(&metadata), is_unsettled)))
    }

    pub fn is_unsettled(&self) -> Result<bool> {
        self.has_mark(UNSETTLED)
    }

    pub fn mark_unsettled(&self) -> Result<()> {
        self.mark(UNSETTLED)
    }

    pub fn is_detached(&self) -> Result<bool> {
        self.has_mark(DETACHED)
    }

    /// Puts the file out of its producer's reach. `false` if it is no longer as it `settled`.
    pub fn detach(&self, path: &Path, settled: Stamp, beat: &dyn Fn() -> Result<()>) -> Result<bool> {
        replace_with_copy(path, settled, beat).inspect(|is_replaced| self.has_made_copy.store(*is_replaced, Relaxed))
    }

    /// Saves the next attempt another copy. Most deliveries need only one attempt, and so no mark.
    pub fn mark_if_detached(&self) {
        if self.has_made_copy.load(Relaxed) {
            _ = self.mark(DETACHED);
        }
    }

    fn has_mark(&self, mark: &str) -> Result<bool> {
        Ok(names_in(&self.path)?.iter().any(|name| name == mark))
    }

    fn mark(&self, mark: &str) -> Result<()> {
        let marker = self.path.join(mark);
        File::create(&marker).map(drop).map_err(failed("create", &marker))
    }

    /// Gives an attempt back, for one who cannot tell the ledger.
    pub fn note_withdrawal(&self) -> Result<()> {
        let note = self.path.join(format!("{WITHDRAWN}{}", DeliveryId::generate()));
        unless_gone(File::create(&note)).map(drop).map_err(failed("create", &note))
    }

    pub fn withdrawals(&self) -> Result<Vec<OsString>> {
        Ok(names_in(&self.path)?.into_iter().filter(is_withdrawal).collect())
    }

    /// For when the ledger has taken them in.
    pub fn forget_withdrawals(&self, notes: &[OsString]) {
        notes.iter().for_each(|note| _ = fs::remove_file(self.path.join(note)));
    }

    /// Whether no other work folder's file comes before this one in the feed's order.
    pub fn is_first(&self) -> Result<bool> {
        let mut ranks = Vec::new();
        for id in work_ids(self.feed)? {
            let glance = Self::new(self.feed, &id).glance()?;
            ranks.extend(glance.map(|(name, stamp, _)| (rank(&self.feed.order, &name, stamp), id)));
        }
        Ok(ranks.iter().min().is_none_or(|(_, first)| *first == self.id))
    }

    /// Brings in the file's done marker and checksum file. After a crash they may belong to a newer
    /// file of the same name, so then they are left if there is one.
    pub fn collect_companions(&self, file: &OsStr, is_fresh: bool) -> Result<()> {
        if self.feed.companions().next().is_none()
            || !is_fresh && names_in(&self.feed.inbox)?.iter().any(|name| name == file)
        {
            return Ok(());
        }
        let folder = self.path.join(COMPANIONS);
        _ = fs::create_dir(&folder);
        for companion in self.feed.companions() {
            for name in companions::names_for(companion, file) {
                let source = self.feed.inbox.join(&name);
                if self.companion(companion, file)?.is_none() {
                    unless_gone(fs::rename(&source, folder.join(name))).map_err(failed("claim", &source))?;
                    failpoint("companion_claimed", &name_text(file));
                }
            }
        }
        Ok(())
    }

    pub fn companion(&self, companion: &CompanionName, file: &OsStr) -> Result<Option<PathBuf>> {
        for folder in [self.path.join(COMPANIONS), self.path.clone()] {
            let names = names_in(&folder)?;
            if let Some(name) = companions::names_for(companion, file).iter().find(|name| names.contains(name)) {
                return Ok(Some(folder.join(name)));
            }
        }
        Ok(None)
    }

    /// Puts the committed attempts' reports beside the file, drops the others', and moves the folder.
    /// Any replica may do this, or finish it, at any time after the commit. `false` if another did.
    pub fn file_away(&self, committed: &HashSet<String>, destination: &Path) -> Result<bool> {
        tidy(&self.path, committed)?;
        failpoint("reports_placed", &destination.to_string_lossy());
        if let Some(parent) = destination.parent() {
            fs::create_dir_all(parent).map_err(failed("create", parent))?;
        }
        match fs::rename(&self.path, destination) {
            // An NFS client can go on listing a folder that was swapped on the server, until it moves it.
            Ok(()) => {
                _ = tidy(destination, committed);
                Ok(true)
            }
            Err(_) if !work_ids(self.feed)?.contains(&self.id) => Ok(false),
            Err(error) => Err(failed("move the delivery to", destination)(error)),
        }
    }

    /// Moves a filed folder back, less the reports that will be written again.
    pub fn take_back(&self, filed: &Path, stale_reports: &[String]) -> Result<()> {
        let root = self.feed.inbox.join(WORK_ROOT);
        fs::create_dir_all(&root).map_err(failed("create", &root))?;
        fs::rename(filed, &self.path).map_err(failed("move back", filed))?;
        failpoint("taken_back", self.id.as_str());
        for path in stale_reports.iter().map(|name| self.path.join(name)) {
            unless_gone(fs::remove_file(&path)).map_err(failed("remove", &path))?;
        }
        Ok(())
    }
}

/// Deals with each hidden name that is ours.
fn tidy(folder: &Path, committed: &HashSet<String>) -> Result<()> {
    for name in names_in(folder)?.into_iter().filter(|name| is_hidden(name)) {
        let inner = folder.join(&name);
        if name == UNSETTLED
            || name == DETACHED
            || name.as_encoded_bytes().starts_with(DRAFT.as_bytes())
            || is_withdrawal(&name)
        {
            _ = fs::remove_file(&inner);
        } else if name == COMPANIONS {
            reports::move_up(&inner)?;
        } else {
            reports::place_if_committed(&inner, committed)?;
        }
    }
    Ok(())
}
