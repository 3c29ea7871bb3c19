//! Limits how many polls run at once, without letting those that hang hold up the others.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::plumbing::locked;

const MOST_POLLS: usize = 16;
/// By default, OpenSSH starts to refuse connections when ten logins are in progress.
const MOST_POLLS_PER_SERVER: usize = 4;

pub struct PollSlots {
    all: Semaphore,
    by_server: Mutex<BTreeMap<String, Arc<Semaphore>>>,
    /// A poll that lasts this long gives up its slot in `all`, so that it does not delay the polls of other servers.
    slow_after: Duration,
}

impl PollSlots {
    pub const fn new(slow_after: Duration) -> Self {
        Self { all: Semaphore::const_new(MOST_POLLS), by_server: Mutex::new(BTreeMap::new()), slow_after }
    }

    /// Runs a poll once a slot is free. The poll counts against its server's limit for at most `server_timeout`. By
    /// then an unresponsive server would have timed out, so the poll is either a long download or stuck on its own
    /// feed's mount.
    pub async fn run<T>(&self, server: &str, server_timeout: Duration, poll: impl Future<Output = T>) -> T {
        let (server, mut poll) = (self.of_server(server), pin!(poll));
        let server_slot = server.acquire().await;
        let slot = self.all.acquire().await;
        for (slot, kept_for) in [(slot, self.slow_after), (server_slot, server_timeout)] {
            if let Ok(outcome) = timeout(kept_for, &mut poll).await {
                return outcome;
            }
            drop(slot);
        }
        poll.await
    }

    fn of_server(&self, server: &str) -> Arc<Semaphore> {
        let mut by_server = locked(&self.by_server);
        by_server.entry(server.into()).or_insert_with(|| Arc::new(Semaphore::new(MOST_POLLS_PER_SERVER))).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;
    use futures_util::future::{join_all, pending};

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    /// Starts ten polls that never end at each of five servers.
    async fn hang(slots: &PollSlots, server_timeout: Duration, started: &Cell<usize>) {
        let poll = async || {
            started.set(started.get() + 1);
            pending::<()>().await
        };
        let servers = Vec::from_iter((0..50).map(|number| format!("hung {}", number / 10)));
        tokio::task::coop::unconstrained(join_all(servers.iter().map(|it| slots.run(it, server_timeout, poll()))))
            .await;
    }

    #[tokio::test]
    async fn polls_are_limited_and_hung_servers_starve_no_other() {
        let started = Cell::new(0);
        assert!(hang(&PollSlots::new(LONG), LONG, &started).now_or_never().is_none());
        assert_eq!(started.take(), MOST_POLLS);

        let (moment, slots) = (Duration::from_millis(1), PollSlots::new(Duration::from_millis(1)));
        for (server, server_timeout, expected) in [("sound", LONG, 5 * MOST_POLLS_PER_SERVER), ("hung 0", moment, 50)] {
            let until_all_have_started = async {
                while started.get() < expected {
                    tokio::time::sleep(moment).await;
                }
            };
            let another = timeout(Duration::from_secs(60), slots.run(server, LONG, until_all_have_started));
            tokio::select! {
                biased;
                () = hang(&slots, server_timeout, &started) => unreachable!("they never end"),
                ended = another => ended.unwrap(),
            }
            assert_eq!(started.take(), expected);
        }
    }
}
