//! File-system events for all feeds, through one watcher. They only bring the next listing forward, so it does no harm
//! that NFS sends none, or that a folder cannot be watched.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::Notify;

use crate::inbox::FolderStamp;

/// A user's watches are limited, so one feed's many subfolders must not take them all.
const MOST_FOLDERS_OF_A_FEED: usize = 256;

type Listeners = Mutex<HashMap<PathBuf, Vec<Weak<Notify>>>>;

#[derive(Default)]
pub struct Watcher {
    /// Made when the first folder is watched.
    watcher: Mutex<Option<RecommendedWatcher>>,
    listeners: Arc<Listeners>,
}

/// The folders that one feed has had watched, each with its inode, since a folder that is made anew needs a new watch.
#[derive(Default)]
pub struct WatchedFolders(HashSet<(PathBuf, u64)>);

impl Watcher {
    /// Has `wake` told of changes in these folders. It may block on their file system. `true` if it began to watch one.
    pub fn watch<'a>(
        &self,
        folders: impl Iterator<Item = &'a FolderStamp>,
        watched: &mut WatchedFolders,
        wake: &Arc<Notify>,
    ) -> bool {
        let folders = HashSet::from_iter(folders.map(|folder| (folder.path.clone(), folder.inode)));
        watched.0.retain(|folder| folders.contains(folder));
        let room = MOST_FOLDERS_OF_A_FEED.saturating_sub(watched.0.len());
        let mut new = Vec::from_iter(folders.difference(&watched.0).cloned());
        // The inbox itself sorts first.
        new.sort();
        new.truncate(room);
        // Whoever has the lock may be stuck on a hung mount. The next scan tries again.
        let Some(Ok(mut watcher)) = (!new.is_empty()).then(|| self.watcher.try_lock()) else { return false };
        if watcher.is_none() {
            *watcher = self.start().ok();
        }
        for folder in new {
            if watcher.as_mut().is_some_and(|watcher| watcher.watch(&folder.0, RecursiveMode::NonRecursive).is_ok()) {
                let mut listeners = self.listeners.lock().unwrap_or_else(PoisonError::into_inner);
                let listeners = listeners.entry(folder.0.clone()).or_default();
                listeners.retain(|other| other.upgrade().is_some_and(|other| !Arc::ptr_eq(&other, wake)));
                listeners.push(Arc::downgrade(wake));
            }
            watched.0.insert(folder);
        }
        true
    }

    fn start(&self) -> notify::Result<RecommendedWatcher> {
        let listeners = self.listeners.clone();
        let hear = move |event: notify::Result<notify::Event>| {
            let listeners = listeners.lock().unwrap_or_else(PoisonError::into_inner);
            let folders = event.iter().flat_map(|event| &event.paths).filter_map(|path| path.parent());
            let feeds = folders.filter_map(|folder| listeners.get(folder)).flatten().filter_map(Weak::upgrade);
            feeds.for_each(|wake| wake.notify_one());
        };
        // Our own listings would otherwise be events too.
        RecommendedWatcher::new(hear, notify::Config::default().with_event_kinds(EventKindMask::CORE))
    }
}
