//! `dropload run`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};

use clap::Args;

use super::text::{counted, outcome_line, printable};
use super::{ConfigFile, Status};
use crate::config::{Config, LogFormat};
use crate::model::{Counts, Event, Result};
use crate::{agent, observe};

const BAR_WIDTH: usize = 30;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigFile,
    /// Load what is there, with no listener, and end
    #[arg(long)]
    once: bool,
    /// Run only this feed. It may be given several times
    #[arg(long = "feed", value_name = "NAME")]
    feeds: Vec<String>,
}

pub fn main(arguments: &Arguments) -> Result<Status> {
    let mut config = arguments.config.load()?;
    config.select(&arguments.feeds)?;
    let is_watched = arguments.once && std::io::stderr().is_terminal() && config.log.format == LogFormat::Text;
    start(config, arguments.once, is_watched)
}

/// `for_a_person` prints a line for each delivery, in place of the log.
pub fn start(config: Config, once: bool, for_a_person: bool) -> Result<Status> {
    if !for_a_person {
        observe::init_logging(config.log);
    }
    let shows_bar = once && for_a_person && std::io::stderr().is_terminal();
    let tally = Arc::new(Mutex::new(Tally { for_a_person, shows_bar, ..Tally::default() }));
    let heard = tally.clone();
    let left = agent::run(config, once, move |event| heard.lock().unwrap_or_else(PoisonError::into_inner).hear(event))?;
    if !once {
        return Ok(Status::Success);
    }
    let tally = tally.lock().unwrap_or_else(PoisonError::into_inner);
    tally.clear_bar();
    let outcomes: Vec<String> = tally.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    let Counts { loaded, rejected, discarded, .. } = tally.counts;
    if outcomes.is_empty() {
        say!("No file was loaded.");
    } else {
        say!("Files: {}. Records: {loaded} loaded, {rejected} rejected, {discarded} discarded.", outcomes.join(", "));
    }
    left.iter().for_each(|reason| eprintln!("left waiting: {}", printable(reason)));
    Ok(if left.is_empty() { tally.status } else { Status::Failure })
}

#[derive(Default)]
struct Tally {
    for_a_person: bool,
    shows_bar: bool,
    status: Status,
    paused_for: Option<String>,
    outcomes: BTreeMap<&'static str, usize>,
    counts: Counts,
    /// The most files that each feed has had waiting.
    backlogs: BTreeMap<String, usize>,
}

impl Tally {
    fn hear(&mut self, event: Event) {
        match event {
            Event::Scanned { feed, waiting, .. } => {
                let most = self.backlogs.entry(feed.to_owned()).or_default();
                *most = waiting.max(*most);
            }
            Event::Filed { report, path, .. } => {
                self.status = self.status.max(Status::of(report));
                *self.outcomes.entry(report.outcome.as_str()).or_default() += 1;
                self.counts = [self.counts, report.counts].into_iter().sum();
                if self.for_a_person {
                    self.clear_bar();
                    let here = std::env::current_dir().unwrap_or_default();
                    say!("{}\n{:9} in {}", outcome_line(report), "", path.strip_prefix(here).unwrap_or(path).display());
                }
            }
            Event::Paused { feed, fault } if self.for_a_person && self.paused_for.as_ref() != Some(&fault.message) => {
                self.clear_bar();
                say!("{:9} feed {feed}: {}", "paused", printable(self.paused_for.insert(fault.message.clone())));
            }
            Event::Grew { file, delivery, is_mendable: false, .. } => {
                self.status = Status::Failure;
                if self.for_a_person {
                    self.clear_bar();
                    say!(
                        "{:9} {}: it changed after it was loaded: see `dropload status {delivery}`",
                        "grew",
                        printable(file)
                    );
                }
            }
            Event::AlertFailed { channel, fault } if self.for_a_person => {
                self.clear_bar();
                say!("cannot alert by {channel}: {}", printable(&fault.message));
            }
            _ => return,
        }
        if self.shows_bar {
            let done: usize = self.outcomes.values().sum();
            let total = self.backlogs.values().sum::<usize>().max(done);
            let bar = "#".repeat(BAR_WIDTH * done / total.max(1));
            eprint!(
                "\r[{bar:BAR_WIDTH$}] {done} of {}, {}\x1b[K",
                counted(total as u64, "file"),
                counted(self.counts.loaded, "record")
            );
        }
    }

    fn clear_bar(&self) {
        if self.shows_bar {
            eprint!("\r\x1b[K");
        }
    }
}
