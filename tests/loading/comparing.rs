//! `dropload compare` and `verify --values`.
