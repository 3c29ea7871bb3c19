//! What a claim says of itself before it moves a file: whose delivery it is, and which files belong to it.
//!
//! Only a set of files, or a delivery in a shared inbox, has one. It lies beside the work folder, so that a folder with
//! no file in it can still be removed by `rmdir` alone, and it is moved into the folder when that is filed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::files::{FileTime, Stamp, failed, unless_gone};
use crate::model::{Fault, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ClaimNote {
    pub feed: String,
    /// Empty unless the delivery is a set.
    files: Vec<NotedFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct NotedFile {
    /// The bytes of its path below the inbox, in hexadecimal.
    path: String,
    modified: FileTime,
    size: u64,
    inode: u64,
}

impl ClaimNote {
    pub fn new(feed: &str, set: &[(OsString, Stamp)]) -> Self {
        let noted = |(name, Stamp { modified, size, inode }): &(OsString, Stamp)| NotedFile {
            path: hex::encode(name.as_encoded_bytes()),
            modified: *modified,
            size: *size,
            inode: *inode,
        };
        Self { feed: feed.to_owned(), files: set.iter().map(noted).collect() }
    }

    /// The set's files as they were in the inbox.
    pub fn set(&self) -> impl Iterator<Item = (OsString, Stamp)> {
        self.files.iter().filter_map(|NotedFile { path, modified, size, inode }| {
            let name = OsString::from_vec(hex::decode(path).ok()?);
            let stays_inside = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
            stays_inside.then_some((name, Stamp { modified: *modified, size: *size, inode: *inode }))
        })
    }

    /// It is on disk, and whole, before it has its name.
    pub fn write(&self, path: &Path) -> Result<()> {
        let draft = path.with_extension(format!("draft-{}", fastrand::u64(..)));
        let write = || -> io::Result<()> {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all()?;
            fs::rename(&draft, path)?;
            path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        };
        write().inspect_err(|_| _ = fs::remove_file(&draft)).map_err(failed("write", path))
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        let damaged = |error| Fault::setup(format!("{} is damaged: {error}", path.display()));
        let text = unless_gone(fs::read(path)).map_err(failed("read", path))?;
        text.map(|text| serde_json::from_slice(&text).map_err(damaged)).transpose()
    }
}
