//! Looks into inboxes for a page. One that is missing or hangs does not keep the others from being searched.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use maud::{Html, html};
use tokio::sync::Semaphore;

use super::address::Address;
use super::parts::{self, Tone, counted, link, time};
use crate::config::Config;
use crate::model::{Fault, Result};
use crate::observe::health::{Health, State};
use crate::observe::{blocking, locked, within};
use crate::operate::{Sighting, Sightings, sightings};

const PATIENCE: Duration = Duration::from_secs(3);
const FILES_SHOWN: usize = 100;
const FAULTS_SHOWN: usize = 5;

/// An inbox that hangs keeps one thread, however often it is asked for, and all of them together only so many.
static TURNS: Mutex<BTreeMap<PathBuf, Arc<Semaphore>>> = Mutex::new(BTreeMap::new());
static READERS: Semaphore = Semaphore::const_new(16);

#[derive(Default)]
pub struct Search {
    files: Vec<Sighting>,
    left_out: usize,
    /// The feeds whose inboxes could not be read.
    faults: Vec<(String, Fault)>,
}

async fn look(config: Arc<Config>, index: usize, health: &Health, text: &str) -> Result<Sightings> {
    if health.has(State::Stalled) {
        return Err(Fault::passing("its mount does not answer"));
    }
    let inbox = config.feeds[index].inbox.clone();
    let turns = locked(&TURNS).entry(inbox).or_insert_with(|| Arc::new(Semaphore::new(1))).clone();
    let permits = (turns.acquire_owned().await, READERS.acquire().await);
    let (text, stop) = (text.to_owned(), health.stop());
    blocking(move || {
        let _permits = permits;
        sightings(&config.feeds[index], &text, stop)
    })
    .await
}

impl Search {
    /// `feeds` are in the order of their names.
    pub async fn of(config: &Arc<Config>, feeds: &[Health], text: &str) -> Self {
        let looks = config.feeds.iter().enumerate().filter_map(|(index, feed)| {
            let health = &feeds[feeds.binary_search_by_key(&&feed.name, |health| &health.feed).ok()?];
            Some(
                async move { (health, within(PATIENCE, "its mount", look(config.clone(), index, health, text)).await) },
            )
        });
        let mut search = Self::default();
        for (health, seen) in futures_util::future::join_all(Vec::from_iter(looks)).await {
            match seen {
                Ok(Sightings { files, left_out }) => {
                    let room = FILES_SHOWN - search.files.len();
                    search.left_out += left_out + files.len().saturating_sub(room);
                    search.files.extend(files.into_iter().take(room));
                }
                Err(fault) => search.faults.push((health.feed.clone(), fault)),
            }
        }
        search
    }

    pub fn is_blank(&self) -> bool {
        self.files.is_empty() && self.faults.is_empty()
    }

    pub fn table(&self) -> Html {
        let rows = html! {
            @for seen in &self.files {
                tr {
                    td .name { (seen.file) }
                    td .feed { (link(&Address::feed(&seen.feed), &seen.feed)) }
                    td data-label="written" { @if let Some(at) = seen.written_at { (time(at)) } }
                    td .wide { (seen.state) }
                }
            }
        };
        let (named, others) = self.faults.split_at(self.faults.len().min(FAULTS_SHOWN));
        html! {
            @for (feed, fault) in named { (parts::problem(&format!("The inbox of feed {feed} cannot be read."), fault)) }
            @if !others.is_empty() {
                p { (Tone::Bad.badge(&format!("Nor can {}.", counted(others.len() as u64, "more inbox", "more inboxes")))) }
            }
            @if !self.files.is_empty() { (parts::table(&["File", "Feed", "Written", "State"], rows)) }
            @if self.left_out > 0 {
                p { "This list leaves out " (counted(self.left_out as u64, "more file", "more files")) ". Search for a name to find one." }
            }
        }
    }
}
