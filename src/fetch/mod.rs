//! Sources: they put files into a feed's inbox, durably, and know nothing of loading.

mod copy;
mod imap;
mod local;
mod memory;
mod plan;
mod poll;
mod remote;
mod s3;
mod sftp;
mod spool;
mod subfolders;
#[cfg(test)]
mod tests;
mod timers;
mod transfer;

use std::path::PathBuf;
use std::time::Duration;

use memory::Memory;
use poll::{Poll, Sightings};
use remote::Remote;

use crate::config::{Feed, Server, Source};
use crate::model::{Blame, Fault, Result};

/// What one poll did.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Fetched {
    pub files: u64,
    pub bytes: u64,
    /// Files left for a later poll: not yet quiet, without their companion, or with their name taken in the inbox.
    pub still_growing: u64,
    /// Files that cannot be fetched, moved or deleted until someone acts, or have outlasted `patience`.
    /// They come up again at every poll.
    pub refused: Vec<Fault>,
    /// Another replica was polling, so this says nothing of the server.
    pub was_left_to_another: bool,
}

/// One source of one feed. Its calls block, so they belong outside any async runtime.
pub struct Fetcher {
    feed: Feed,
    source: Source,
    address: String,
    /// Holds the list of what has been fetched, and unfinished copies.
    folder: PathBuf,
    sightings: Sightings,
}

impl Fetcher {
    pub fn new(feed: &Feed, source: &Source) -> Result<Self> {
        let address = source.server.address();
        let folder = feed.inbox.join(".dropload/sources").join(source.server.id(&feed.name));
        Ok(Self { feed: feed.clone(), source: source.clone(), address, folder, sightings: Sightings::default() })
    }

    pub fn kind(&self) -> &'static str {
        self.source.server.kind()
    }

    pub fn interval(&self) -> Duration {
        self.source.interval
    }

    /// How long a file must hold still between two polls of this fetcher. Objects and mail appear whole.
    pub fn quiet_period(&self) -> Duration {
        match &self.source.server {
            Server::Sftp(sftp) => sftp.quiet_period,
            Server::Folder(folder) => folder.quiet_period,
            Server::Imap(_) | Server::Maildir(_) | Server::S3(_) => Duration::ZERO,
        }
    }

    /// Logs in and lists, and changes nothing on either side.
    pub fn check(&self) -> Result<()> {
        self.connect(false)
            .and_then(|mut remote| remote.list(&self.feed))
            .map(drop)
            .map_err(|fault| self.of_the_source(fault))
    }

    /// Fetches what is ready. It does nothing while another replica polls the same source.
    pub fn poll(&mut self) -> Result<Fetched> {
        self.try_poll().map_err(|fault| self.of_the_source(fault))
    }

    fn try_poll(&mut self) -> Result<Fetched> {
        let Some(memory) = self.open_memory()? else {
            return Ok(Fetched { was_left_to_another: true, ..Fetched::default() });
        };
        let mut remote = self.connect(true)?;
        Poll::new(self, &mut *remote, memory).run()
    }

    fn open_memory(&self) -> Result<Option<Memory>> {
        // Making it would put files under a missing mount.
        if !self.feed.inbox.is_dir() {
            return Err(Fault::setup(format!("the inbox {} is not there", self.feed.inbox.display())));
        }
        let memory = Memory::open(&self.folder).map_err(|fault| fault.about(self.folder.display()))?;
        if memory.is_some() {
            copy::remove_temporary_files(&self.folder)?;
        }
        Ok(memory)
    }

    fn connect(&self, to_poll: bool) -> Result<Box<dyn Remote>> {
        let source = &self.source;
        Ok(match &source.server {
            Server::Sftp(settings) => Box::new(sftp::Connection::open(settings, source)?),
            Server::Imap(settings) => {
                Box::new(imap::Connection::open(settings, source, &self.feed, to_poll.then(|| self.folder.clone()))?)
            }
            Server::S3(store) => Box::new(s3::Bucket::open(store, source)?),
            Server::Maildir(maildir) => Box::new(local::Local::maildir(&maildir.path)),
            Server::Folder(folder) => Box::new(local::Local::folder(&folder.path)),
        })
    }

    fn of_the_source(&self, mut fault: Fault) -> Fault {
        if fault.blame == Blame::Delivery {
            fault.blame = Blame::Setup;
        }
        fault.about(&self.address)
    }
}
