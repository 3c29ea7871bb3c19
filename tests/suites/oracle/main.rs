//! Tests the binary against the database that `DROPLOAD_TEST_URL` names. `tests/lab/run oracle` starts a stand-in for
//! it.

mod committing;
mod many_members;
mod neighbours;
mod profiles;
mod races;
mod round_trips;
mod scripts;
mod selftest;
mod standin;
mod statements;
mod synonyms;

#[path = "../../support"]
mod support {
    pub mod faults;
    mod harness;
    mod loading;

    pub use harness::*;
}

const BACKEND: support::Backend = support::Backend::Oracle;
