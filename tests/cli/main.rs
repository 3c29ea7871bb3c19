//! The binary on SQLite. It needs no server and no root.

mod alerts;
mod commands;
mod configuration;
mod control;
mod crashes;
mod estate;
#[path = "../faults/shared/mod.rs"]
mod faults;
mod health;
mod importing;
mod infer;
mod limits;
#[path = "../loading/mod.rs"]
mod loading;
mod mail;
mod mail_senders;
mod mended_files;
mod metrics_reference;
mod notifying;
mod oauth;
mod open_files;
mod pgp;
mod readers;
mod reference;
mod schema;
mod signatures;
mod sqlldr;
mod status_page;
mod subfolders;
#[path = "../support/mod.rs"]
mod support;
mod waiting_sets;
mod watching;
mod webhooks;

const BACKEND: support::Backend = support::Backend::Sqlite;
