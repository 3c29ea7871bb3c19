//! Opening and listing files in the ways that give fresh answers on NFS.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::Feed;
use crate::model::{Fault, Result, name_text};
use crate::read::unpack::Bytes;

pub(super) const WORK_ROOT: &str = ".dropload";

/// Seconds and nanoseconds, by the file system's clock.
pub type FileTime = (i64, i64);

/// What tells one state of a file from another. A rename leaves it as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub modified: FileTime,
    pub size: u64,
    pub inode: u64,
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self { modified: (metadata.mtime(), metadata.mtime_nsec()), size: metadata.len(), inode: metadata.ino() }
    }
}

impl Stamp {
    /// One stamp for all of a delivery's files, which changes when any of them does.
    pub fn of_all(stamps: impl IntoIterator<Item = Self>) -> Option<Self> {
        // A file's inode changes when it is swapped for our own copy, and a set may be only part of the way through that.
        stamps.into_iter().reduce(|a, b| Self { modified: a.modified.max(b.modified), size: a.size + b.size, inode: 0 })
    }
}

/// When the file was last written, renamed or linked. Unlike its time of modification, a sender cannot set this.
pub(super) fn changed_at(metadata: &Metadata) -> FileTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// Opens a file. On NFS only opening makes the client ask the server; a plain `stat` can be a minute old.
/// `None` if it is gone.
pub fn open(path: &Path) -> Result<Option<(Bytes, Stamp)>> {
    let opened = File::open(path).and_then(|file| {
        let stamp = Stamp::from(&file.metadata()?);
        Ok((Bytes::of_file(file, stamp.size), stamp))
    });
    unless_gone(opened).map_err(failed("read", path))
}

/// A file that this user may not open gets a plain `stat`, so that it can still be claimed and moved.
pub(super) fn fresh_metadata(path: &Path) -> Result<Option<Metadata>> {
    let metadata = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => fs::symlink_metadata(path),
        opened => opened.and_then(|file| file.metadata()),
    };
    unless_gone(metadata).map_err(failed("read", path))
}

pub fn stamp(path: &Path) -> Result<Option<Stamp>> {
    Ok(fresh_metadata(path)?.as_ref().map(Stamp::from))
}

/// Whether a file's name is the one that the ledger has. Version 0.1.0 recorded a name that is not UTF-8 as it prints.
pub(super) fn is_named(name: &OsStr, recorded: &str) -> bool {
    name_text(name) == recorded || name.to_string_lossy() == recorded
}

/// The inbox itself is never made: its absence may mean that a mount is.
pub(super) fn inbox_metadata(feed: &Feed) -> Result<Metadata> {
    fs::metadata(&feed.inbox).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Fault::setup(format!("the inbox {} does not exist", feed.inbox.display())),
        _ => failed("read", &feed.inbox)(error),
    })
}

/// Another replica may have been quicker, and that is no fault.
pub(super) fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn failed<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Fault + 'a {
    move |error| Fault::from(error).about(format_args!("cannot {verb} {}", path.display()))
}

/// A folder's names, none if it is gone. Listing is the one thing that NFS answers freshly.
pub(super) fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    let names = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    Ok(unless_gone(names).map_err(failed("list", folder))?.unwrap_or_default())
}

/// The paths below a folder of its files, at any depth but not in hidden folders. None if it is gone.
pub(super) fn files_below(root: &Path) -> Result<Vec<OsString>> {
    let (mut folders, mut files) = (vec![PathBuf::new()], Vec::new());
    while let Some(below) = folders.pop() {
        let folder = root.join(&below);
        let mut list = || {
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                match unless_gone(entry.file_type())? {
                    Some(kind) if kind.is_dir() && is_hidden(&entry.file_name()) => {}
                    Some(kind) if kind.is_dir() => folders.push(below.join(entry.file_name())),
                    Some(_) => files.push(below.join(entry.file_name()).into_os_string()),
                    None => {}
                }
            }
            Ok(())
        };
        unless_gone(list()).map_err(failed("list", &folder))?;
    }
    files.sort();
    Ok(files)
}

/// Moves a file to the same path below another folder. That folder is never made, since another replica may have filed
/// or removed it.
pub(super) fn move_below(from: &Path, to: &Path, name: &OsStr) -> io::Result<()> {
    let mut folder = to.to_owned();
    for part in Path::new(name).parent().into_iter().flatten() {
        folder.push(part);
        // The rename shows whether it is there now.
        _ = fs::create_dir(&folder);
    }
    fs::rename(from.join(name), to.join(name))
}

/// Removes a folder that holds nothing but empty folders. It uses only `rmdir`, which cannot take a file with it.
pub(super) fn remove_empty(folder: &Path) -> io::Result<()> {
    fs::remove_dir(folder).or_else(|_| {
        let subfolders = fs::read_dir(folder)?.flatten().filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        subfolders.for_each(|entry| _ = remove_empty(&entry.path()));
        fs::remove_dir(folder)
    })
}

/// `name` may be a path, whose last part counts.
pub(super) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().rsplit(|byte| *byte == b'/').next().is_some_and(|last| last.starts_with(b"."))
}
