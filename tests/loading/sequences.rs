//! Feeds that are ordered by groups of their files' names.
