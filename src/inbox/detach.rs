//! Puts a claimed file out of its producer's reach.
//!
//! An NFS client remembers for up to a minute which file a name stood for, wherever that file has been
//! moved since. A producer that sends the same name again would write over the claimed or archived file,
//! and its new one would never reach the inbox. Once the old file is gone, the client looks the name up anew.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use super::files::{Stamp, failed, stamp};
use crate::model::{DeliveryId, Result, failpoint};
use crate::read::unpack::Format;

/// Starts the name of a copy that is being made.
pub(super) const DRAFT: &str = ".copy-";
const PIECE: u64 = 8 << 20;

/// Text and compressed streams may have a stalled writer, whose later bytes would be lost with the old file.
pub fn can_detach(name: &str) -> bool {
    Format::ends_with_directory(name)
}

/// Replaces the file by a copy of itself. `false` if it is no longer as it `settled`.
pub fn replace_with_copy(
    work_folder: &Path,
    path: &Path,
    settled: Stamp,
    beat: &dyn Fn() -> Result<()>,
) -> Result<bool> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let draft = work_folder.join(format!("{DRAFT}{}", DeliveryId::generate()));
    let replace = || {
        copy(path, &draft, beat).map_err(failed("copy", path))?;
        failpoint("copied", &name);
        // NFS goes on taking writes for a file that has been swapped on the server, as by a restore.
        if stamp(&draft)?.is_none_or(|copy| copy.size != settled.size) || stamp(path)? != Some(settled) {
            return Ok(false);
        }
        fs::rename(&draft, path).map_err(failed("replace", path))?;
        failpoint("detached", &name);
        Ok(true)
    };
    let replaced = replace();
    if replaced != Ok(true) {
        _ = fs::remove_file(&draft);
    }
    replaced
}

/// Keeps the time of change, which gives the file its place in the feed's order.
fn copy(from: &Path, to: &Path, beat: &dyn Fn() -> Result<()>) -> io::Result<()> {
    let original = File::open(from)?;
    let metadata = original.metadata()?;
    let mut copy = File::options().write(true).create_new(true).mode(metadata.mode() & 0o666 | 0o600).open(to)?;
    // Only a member of the producer's group may do this.
    _ = fchown(&copy, None, Some(metadata.gid()));
    while io::copy(&mut (&original).take(PIECE), &mut copy)? > 0 {
        beat()?;
    }
    copy.set_modified(metadata.modified()?)?;
    copy.sync_all()
}
