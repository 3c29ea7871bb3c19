//! The binary on the Oracle that `DROPLOAD_TEST_URL` names. `tests/lab/run oracle` starts a stand-in.

mod committing;
#[path = "../faults/shared/mod.rs"]
mod faults;
#[path = "../loading/mod.rs"]
mod loading;
mod many_members;
mod neighbours;
mod profiles;
mod races;
mod round_trips;
mod scripts;
mod selftest;
mod standin;
mod statements;
#[path = "../support/mod.rs"]
mod support;
mod synonyms;

const BACKEND: support::Backend = support::Backend::Oracle;
