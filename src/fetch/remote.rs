//! What every type of source can do.

use std::io::Write;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncRead, AsyncWrite};

use crate::config::Feed;
use crate::model::{Blame, Fault, Result};

/// One file or message, as it was when listed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Entry {
    /// What the source calls it, with the path of any subfolder in front. This is the other side's text.
    pub name: String,
    pub size: u64,
    pub modified: SystemTime,
    /// Changes whenever the content may have, and is shared with no other entry.
    pub version: Digest,
    /// Why the server did not describe it. Only the name of such an entry means anything.
    pub trouble: Option<String>,
}

/// How an entry stands now, against how it was listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Unchanged,
    Changed,
    Gone,
}

impl Presence {
    pub fn of<T>(found: Option<T>, is_unchanged: impl FnOnce(T) -> bool) -> Self {
        found.map_or(Self::Gone, |found| if is_unchanged(found) { Self::Unchanged } else { Self::Changed })
    }
}

/// A message's header, or at least its From fields, or else the reason why it could not be read.
pub type Header = Result<Vec<u8>, String>;

pub type Digest = u128;

pub fn digest(hash: blake3::Hash) -> Digest {
    Digest::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

pub fn digest_of(parts: &[&str]) -> Digest {
    digest(blake3::hash(parts.join("\0").as_bytes()))
}

pub fn unix_time(seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap_or(0))
}

impl Entry {
    pub fn new(name: String, size: u64, modified: SystemTime, version: Digest) -> Self {
        Self { name, size, modified, version, trouble: None }
    }

    pub fn in_trouble(name: String, reason: String) -> Self {
        let version = digest_of(&[&name]);
        Self { trouble: Some(reason), ..Self::new(name, 0, SystemTime::UNIX_EPOCH, version) }
    }

    /// Whether it stands for a subfolder that could not be listed.
    pub fn is_a_folder(&self) -> bool {
        self.trouble.is_some() && self.name.ends_with('/')
    }

    /// The name to move it under when its own is taken.
    pub fn spare_name(&self) -> String {
        format!("{}.{:016x}", self.name, fastrand::u64(..))
    }
}

/// An open connection. A fault with `Blame::Delivery` concerns one entry, and the connection is still good.
pub trait Remote {
    /// Plain files only. It leaves out nothing but what an earlier poll has finished with.
    fn list(&mut self, feed: &Feed) -> Result<Vec<Entry>>;

    /// False if the listing left out what earlier polls have finished with.
    fn lists_everything(&self) -> bool {
        true
    }

    /// Names the listed entries that this poll has not finished with. Later listings may leave out the others.
    fn list_again_next_time(&mut self, _unfinished: &[&Entry]) -> Result<()> {
        Ok(())
    }

    /// It flushes `to` before any step that could make the server remove the original.
    fn copy(&mut self, entry: &Entry, to: &mut dyn Write) -> Result<()>;

    fn look_at(&mut self, entry: &Entry) -> Result<Presence>;

    fn delete(&mut self, entry: &Entry) -> Result<()>;

    /// Replaces nothing at `place`, which is made if need be. A file from a subfolder keeps its path.
    fn move_to(&mut self, entry: &Entry, place: &str) -> Result<()>;

    /// Only mail has headers.
    fn headers(&mut self, entries: &[&Entry]) -> Result<Vec<Header>> {
        Ok(vec![Err("it is not a message".into()); entries.len()])
    }
}

/// Narrows a refusal to the entry that was being worked on.
pub fn of_one_entry(fault: Fault) -> Fault {
    if fault.blame == Blame::Setup { Fault::delivery(fault.message) } else { fault }
}

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}
/// A connection, which may run within TLS or a tunnel.
pub type Stream = Box<dyn Transport>;

/// The IMAP library asks for this.
impl std::fmt::Debug for dyn Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(connection)")
    }
}

pub async fn connect(host: &str, port: u16) -> Result<tokio::net::TcpStream> {
    let connected = tokio::net::TcpStream::connect((host, port)).await;
    let stream = connected.map_err(|error| Fault::passing(format!("cannot connect: {error}")))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
