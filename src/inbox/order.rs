//! The order in which a feed takes its files.

use std::ffi::{OsStr, OsString};

use super::files::{FileTime, Stamp};
use crate::config::Order;

pub(super) type Rank = (FileTime, OsString);

pub(super) fn rank(order: &Order, name: &OsStr, stamp: Stamp) -> Rank {
    (if *order == Order::Name { (0, 0) } else { stamp.modified }, name.to_owned())
}

/// Sorts an inbox's files, each given with its rank and the time that it arrived.
///
/// A file dated after its arrival would wait for as long as others keep coming, so it takes its place by its arrival.
/// Such files keep their order among themselves, since they may all be from a sender whose clock is ahead.
pub(super) fn sort<T>(mut files: Vec<(Rank, FileTime, T)>) -> Vec<(OsString, T)> {
    files.sort_by(|a, b| a.0.cmp(&b.0));
    let mut earliest_arrival = (i64::MAX, 0);
    for ((dated, _), arrived, _) in files.iter_mut().rev().filter(|((dated, _), arrived, _)| dated > arrived) {
        earliest_arrival = earliest_arrival.min(*arrived);
        *dated = earliest_arrival;
    }
    files.sort_by_key(|((dated, _), ..)| *dated);
    files.into_iter().map(|((_, name), _, file)| (name, file)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_dated_ahead_take_their_place_by_arrival_and_keep_their_own_order() {
        let files = [("later", 30, 30), ("ahead 2", 3602, 20), ("ahead 1", 3601, 21), ("earlier", 10, 40)];
        let files = files.map(|(name, dated, arrived)| (((dated, 0), name.into()), (arrived, 0), ()));
        let names = Vec::from_iter(sort(files.into()).into_iter().map(|(name, ())| name));
        assert_eq!(names, ["earlier", "ahead 1", "ahead 2", "later"]);
    }
}
