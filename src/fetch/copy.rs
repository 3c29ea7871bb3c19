//! Our copy of an entry: written out of sight, synced, then linked into the inbox.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::remote::{Digest, Entry, Remote, digest, of_one_entry};
use super::{spool, subfolders};
use crate::config::Feed;
use crate::inbox::{self, SourceNote};
use crate::model::{Fault, Result};
use crate::read::unpack::why_incomplete;

const TEMPORARY: &str = ".part-";

pub fn temporary_path(folder: &Path) -> PathBuf {
    folder.join(format!("{TEMPORARY}{:032x}", fastrand::u128(..)))
}

/// Removes what a crash left behind.
pub fn remove_temporary_files(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(TEMPORARY) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Replaces a small file of JSON in one step. It is not synced, so its reader must be able to do without it.
pub fn replace_file(folder: &Path, name: &str, value: &impl serde::Serialize) -> Result<()> {
    let draft = temporary_path(folder);
    fs::write(&draft, serde_json::to_vec(value).map_err(io::Error::from)?)?;
    Ok(fs::rename(draft, folder.join(name))?)
}

/// Hashes and counts what passes, and stops a server that sends without end.
struct Meter<W> {
    inner: W,
    hasher: blake3::Hasher,
    limit: u64,
}

impl<W: Write> Write for Meter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.hasher.count() + bytes.len() as u64 > self.limit {
            return Err(Fault::delivery("it is larger than it was listed").into());
        }
        self.inner.write_all(bytes)?;
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Gives the content's digest and size.
pub fn read_through(remote: &mut dyn Remote, entry: &Entry, limit: u64, to: impl Write) -> Result<(Digest, u64)> {
    let mut meter = Meter { inner: to, hasher: blake3::Hasher::new(), limit };
    remote.copy(entry, &mut meter)?;
    Ok((digest(meter.hasher.finalize()), meter.hasher.count()))
}

/// A copy that is being written. Flushing it says that the server has no more to send.
struct Draft<'a> {
    file: File,
    path: PathBuf,
    entry: &'a Entry,
    /// The folder whose spool takes the copy if it is complete.
    spool: Option<&'a Path>,
    is_flushed: bool,
}

impl Write for Draft<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_flushed = false;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.is_flushed, true) {
            return Ok(());
        }
        // NFS stamps a file when its data is flushed, so the time is set after that.
        self.file.sync_data()?;
        self.file.set_modified(self.entry.modified)?;
        self.file.sync_all()?;
        if let Some(folder) = self.spool
            && self.file.metadata()?.len() == self.entry.size
        {
            spool::add(folder, self.entry, &self.path)?;
            self.path = spool::path(folder, self.entry);
        }
        Ok(())
    }
}

pub struct Copy {
    path: PathBuf,
    /// The name that it was written under, which goes when this is dropped. A copy in the spool stays.
    temporary: Option<PathBuf>,
    pub content: Digest,
    pub size: u64,
}

fn digest_of_file(file: &File) -> io::Result<Digest> {
    Ok(digest(blake3::Hasher::new().update_reader(file)?.finalize()))
}

impl Copy {
    pub fn make(remote: &mut dyn Remote, entry: &Entry, limit: u64, folder: &Path, is_spooled: bool) -> Result<Self> {
        let path = temporary_path(folder);
        let mut copy = Self { path: path.clone(), temporary: Some(path.clone()), content: 0, size: 0 };
        let spool = is_spooled.then_some(folder);
        let mut draft = Draft { file: File::create_new(&path)?, path, entry, spool, is_flushed: false };
        (copy.content, copy.size) = read_through(remote, entry, limit, &mut draft)?;
        draft.flush()?;
        copy.path = draft.path;
        Ok(copy)
    }

    pub fn from_spool(folder: &Path, entry: &Entry) -> Result<Self> {
        let path = spool::path(folder, entry);
        Ok(Self { content: digest_of_file(&File::open(&path)?)?, path, temporary: None, size: entry.size })
    }

    /// Keeps it for a person to look at, and says where.
    pub fn set_aside(self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(format!("doubtful-{:032x}", self.content));
        fs::rename(&self.path, &path)?;
        File::open(folder)?.sync_all()?;
        Ok(path)
    }

    /// Whether it is an archive or a workbook that has been cut short.
    pub fn lacks_its_end(&self, name: &str, feed: &Feed) -> Result<bool> {
        let (bytes, _) = inbox::open(&self.path)?.ok_or_else(|| Fault::passing("our copy has gone"))?;
        Ok(why_incomplete(name, &bytes, feed.limits)?.is_some())
    }

    /// False if the name holds something else. The same content there, from this source, is the work of a poll that
    /// was cut short. `source` is given for a file, and not for its companions.
    pub fn publish(&self, feed: &Feed, name: &str, source: Option<&str>) -> Result<bool> {
        let (folder, target) = (subfolders::make_way(feed, name)?, feed.inbox.join(name));
        let note_for =
            |path: &Path| Ok::<_, Fault>(inbox::stamp(path)?.and_then(|stamp| SourceNote::for_file(feed, stamp)));
        let note = note_for(&self.path)?.zip(source);
        note.iter().try_for_each(|(note, source)| note.write(source))?;
        let is_there = match fs::hard_link(&self.path, &target) {
            Ok(()) => true,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                // NFS can report a link as failed that worked, and then the note is needed.
                if inbox::stamp(&target)? != inbox::stamp(&self.path)? {
                    note.iter().for_each(|(note, _)| note.remove());
                }
                let its_source = note_for(&target)?.map(|note| note.read()).transpose()?.flatten();
                match self.is_same_as(&target) {
                    Err(error) if error.kind() == ErrorKind::NotFound => false,
                    compared => compared? && its_source.is_none_or(|other| Some(other.as_str()) == source),
                }
            }
            Err(error) => {
                let fault = Fault::from(error).about(format!("cannot link into {}", folder.display()));
                // One sender's subfolder must not stop the others.
                return Err(if folder == feed.inbox { fault } else { of_one_entry(fault) });
            }
        };
        File::open(folder)?.sync_all()?;
        Ok(is_there)
    }

    fn is_same_as(&self, path: &Path) -> io::Result<bool> {
        let file = File::open(path)?;
        file.sync_all()?;
        Ok(digest_of_file(&file)? == self.content)
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        let _ = self.temporary.as_ref().map(fs::remove_file);
    }
}

/// Whether `path` plainly holds something other than a copy of `entry`, which saves fetching it in vain.
pub fn is_taken(path: &Path, entry: &Entry) -> bool {
    let second = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok().map(|age| age.as_secs());
    fs::symlink_metadata(path)
        .is_ok_and(|found| !found.is_file() || found.modified().ok().and_then(second) != second(entry.modified))
}
