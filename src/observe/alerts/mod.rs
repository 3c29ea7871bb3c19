//! Alerts. Verdicts write theirs into the ledger's outbox, the watch adds those about whole feeds, and one sender
//! for each channel empties it. What the ledger cannot take is sent from memory.

mod channel;
mod chat;
mod expected;
mod message;
mod pagerduty;
mod sender;
mod smtp;
mod topics;
mod watch;
mod webhook;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

pub use channel::{prove, send_test};

use super::{Observer, Setup, blocking, locked, within};
use crate::config::Channel;
use crate::db::{Pulse, Session};
use crate::ledger::{Bundle, Ledger};
use crate::model::{Alert, AlertKind, Event, Events, Result};

/// How long a trouble waits for the ledger before it is told from memory.
const LEDGER_PATIENCE: Duration = Duration::from_secs(10);
/// An agent that is stopping leaves the rest to its next start.
const STOPPING_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Lane {
    /// Rung when there may be something to send.
    bell: Notify,
    in_memory: Mutex<Bundle>,
    /// Rung when `in_memory` gets something, which must not queue behind a call to the database.
    memory_bell: Notify,
}

impl Lane {
    fn keep(&self, alert: &Alert) {
        let mut bundle = locked(&self.in_memory);
        if bundle.alerts.len() == Bundle::MOST_LISTED {
            bundle.alerts.remove(0);
        }
        bundle.alerts.push(alert.clone());
        bundle.count += 1;
    }
}

pub struct Alerter {
    observer: Arc<Observer>,
    lanes: [Lane; Channel::ALL.len()],
    heard: Mutex<topics::Heard>,
    /// Rung when the watch may have something new to see.
    watch_bell: Notify,
}

/// Turns true when it is time for a task's last round.
type Closing = tokio::sync::watch::Receiver<bool>;

impl Alerter {
    pub fn new(observer: Arc<Observer>) -> Arc<Self> {
        Arc::new(Self { observer, lanes: Default::default(), heard: Mutex::default(), watch_bell: Notify::new() })
    }

    pub fn hear(&self, event: Event) {
        if locked(&self.heard).hear(event) {
            self.watch_bell.notify_one();
        }
        match event {
            Event::Filed { report, .. } if AlertKind::of(report).is_some() => self.ring(),
            Event::Grew { .. } => self.ring(),
            _ => {}
        }
    }

    /// Alerts for as long as the agent works, and then sends what is due, within a bounded time.
    pub async fn beside<T>(
        self: Arc<Self>,
        agent: impl Future<Output = Result<T>>,
        once: bool,
        events: Events,
    ) -> Result<T> {
        let [close_watch, close_senders] = [false; 2].map(tokio::sync::watch::Sender::new);
        let watch = tokio::spawn(watch::run(self.clone(), events.clone(), once, close_watch.subscribe()));
        let senders = Channel::ALL
            .map(|channel| tokio::spawn(sender::run(self.clone(), channel, events.clone(), close_senders.subscribe())));
        let outcome = agent.await?;
        let allowed =
            if once { 2 * LEDGER_PATIENCE + self.observer.setup().config.alerts.timeout } else { STOPPING_TIME };
        let close = async {
            close_watch.send_replace(true);
            _ = watch.await;
            close_senders.send_replace(true);
            futures_util::future::join_all(senders).await;
        };
        _ = tokio::time::timeout(allowed, close).await;
        Ok(outcome)
    }

    fn ring(&self) {
        self.lanes.iter().for_each(|lane| lane.bell.notify_one());
    }

    /// For when the ledger can be reached. It does not interrupt the sender's call to the ledger.
    fn send_in_turn(&self, channel: Channel, alert: &Alert) {
        self.lanes[channel as usize].keep(alert);
        self.ring();
    }

    fn send_from_memory(&self, channels: &[Channel], alert: &Alert) {
        for lane in channels.iter().map(|channel| &self.lanes[*channel as usize]) {
            lane.keep(alert);
            lane.memory_bell.notify_one();
        }
        self.ring();
    }
}

/// Runs `work` on a pooled session. If the future is dropped, the work commits nothing more.
async fn in_ledger<T: Send + 'static>(
    setup: &Setup,
    work: impl FnOnce(&Ledger, &mut Session) -> Result<T> + Send + 'static,
) -> Result<T> {
    struct Cancel(Arc<Pulse>);
    impl Drop for Cancel {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }
    let (lease, mut session) = setup.pool.get().await?;
    let (ledger, cancel) = (Ledger::new(&setup.config.database), Cancel(Arc::default()));
    session.pulse = cancel.0.clone();
    let job = blocking(move || {
        session.set_action("alerts");
        Ok((work(&ledger, &mut session).inspect_err(|_| session.rollback()), session))
    });
    let (result, session) = within(setup.config.database.call_timeout, "the database", job).await?;
    lease.give_back(session);
    result
}
