//! Folders that are done with: the archive, the error folder, and another loader's.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::files::{failed, is_hidden, names_in, unless_gone};
use super::selection::is_delivery;
use super::sets::inbox_name;
use crate::config::Feed;
use crate::model::{DeliveryId, Result};

/// The name of the archive's folder for that day. It is in UTC, so that replicas agree.
pub fn date_folder(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d").to_string()
}

/// The deliveries' folders in an archive or error folder, and in its folders for dates.
pub fn filed_folders(root: &Path) -> Result<Vec<(DeliveryId, PathBuf)>> {
    filed_folders_until(root, Timestamp::MAX)
}

/// Leaves out the folders for later dates.
pub fn filed_folders_until(root: &Path, time: Timestamp) -> Result<Vec<(DeliveryId, PathBuf)>> {
    let (mut folders, last_date) = (Vec::new(), date_folder(time));
    for name in names_in(root)? {
        let text = name.to_string_lossy();
        match DeliveryId::ending(&text) {
            Some(id) => folders.push((id, root.join(&name))),
            None if *text <= *last_date && text.parse::<jiff::civil::Date>().is_ok() && root.join(&name).is_dir() => {
                let (date, names) = (root.join(&name), names_in(&root.join(&name))?);
                let filed = |name: std::ffi::OsString| Some((DeliveryId::ending(name.to_str()?)?, date.join(name)));
                folders.extend(names.into_iter().filter_map(filed));
            }
            None => {}
        }
    }
    Ok(folders)
}

/// Deletes a delivery's folder, and its date's if that leaves it empty.
pub fn remove_filed(root: &Path, folder: &Path) -> Result<()> {
    unless_gone(fs::remove_dir_all(folder)).map_err(failed("delete", folder))?;
    // Today's may be about to receive another.
    let today = date_folder(Timestamp::now());
    folder.parent().filter(|date| *date != root && !date.ends_with(today)).inspect(|date| _ = fs::remove_dir(date));
    Ok(())
}

/// The files at any depth that the feed would take, in the order of their paths. dropload's own folders are left out.
pub fn files_under(feed: &Feed, root: &Path) -> Result<Vec<PathBuf>> {
    let (mut folders, mut files) = (vec![root.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).map_err(failed("list", &folder))? {
            let (kind, entry) =
                entry.and_then(|entry| Ok((entry.file_type()?, entry))).map_err(failed("list", &folder))?;
            let name = entry.file_name();
            if kind.is_dir() && !is_hidden(&name) && DeliveryId::ending(&name.to_string_lossy()).is_none() {
                folders.push(entry.path());
            } else if kind.is_file() && is_delivery(feed, &inbox_name(feed, &entry.path())) {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    Ok(files)
}
