//! The order in which a feed takes its files.

use std::ffi::{OsStr, OsString};

use super::files::{FileTime, Stamp};
use crate::config::{Feed, Order};
use crate::model::name_text;

pub(super) type Rank = (FileTime, String, OsString);

pub(super) fn rank(feed: &Feed, name: &OsStr, stamp: Stamp) -> Rank {
    let position = feed.position_of(&name_text(name)).map(|position| position.rank()).unwrap_or_default();
    (if feed.order == Order::Mtime { stamp.modified } else { (0, 0) }, position, name.to_owned())
}

/// A file waits only for earlier files of its own lane. That is its sender, in a feed with an order for each.
pub(super) fn lane(feed: &Feed, name: &OsStr) -> Option<String> {
    feed.position_of(&name_text(name))?.sender
}

/// Sorts an inbox's files, each given with its rank and the time that it arrived.
///
/// A file dated after its arrival would wait for as long as others keep coming, so it takes its place by its arrival.
/// Such files keep their order among themselves, since they may all be from a sender whose clock is ahead.
pub(super) fn sort<T>(mut files: Vec<(Rank, FileTime, T)>) -> Vec<T> {
    files.sort_by(|a, b| a.0.cmp(&b.0));
    let mut earliest_arrival = (i64::MAX, 0);
    for ((dated, ..), arrived, _) in files.iter_mut().rev().filter(|((dated, ..), arrived, _)| dated > arrived) {
        earliest_arrival = earliest_arrival.min(*arrived);
        *dated = earliest_arrival;
    }
    files.sort_by_key(|((dated, ..), ..)| *dated);
    files.into_iter().map(|(.., file)| file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_dated_ahead_take_their_place_by_arrival_and_keep_their_own_order() {
        let files = [("later", 30, 30), ("ahead 2", 3602, 20), ("ahead 1", 3601, 21), ("earlier", 10, 40)];
        let files = files.map(|(name, dated, arrived)| (((dated, 0), String::new(), name.into()), (arrived, 0), name));
        let names = sort(files.into());
        assert_eq!(names, ["earlier", "ahead 1", "ahead 2", "later"]);
    }
}
