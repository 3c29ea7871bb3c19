//! Alerts. Verdicts write theirs into the ledger's outbox, the watch adds those about whole feeds, and one sender
//! for each channel or notify entry empties it. What the ledger cannot take is sent from memory.

mod channel;
mod chat;
mod command;
mod courier;
mod dispatch;
mod dossier;
mod expected;
mod lane;
mod letter;
mod message;
mod outlets;
mod pagerduty;
mod receipt;
mod sender;
mod smtp;
mod topics;
mod watch;
mod webhook;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

pub use channel::{prove, send_test};

use self::lane::Lane;
use self::outlets::Outlets;
use super::{Observer, Setup, blocking, locked, within};
use crate::config::Config;
use crate::db::{Pool, Pulse, Session};
use crate::ledger::Ledger;
use crate::model::{Alert, AlertKind, Event, Events, Result};

/// How long a trouble waits for the ledger before it is told from memory.
const LEDGER_PATIENCE: Duration = Duration::from_secs(10);
/// An agent that is stopping leaves the rest to its next start.
const STOPPING_TIME: Duration = Duration::from_secs(3);

pub struct Alerter {
    observer: Arc<Observer>,
    outlets: Mutex<Arc<Outlets>>,
    /// By their outlets' keys. An outlet has none until it is first needed.
    lanes: Mutex<HashMap<String, Arc<Lane>>>,
    mail_account: courier::MailAccount,
    heard: Mutex<topics::Heard>,
    /// Rung when the watch may have something new to see.
    watch_bell: Notify,
    /// Rung when a lane is wanted.
    dispatch_bell: Notify,
    /// Rung to have the outbox searched for what is due.
    look_bell: Notify,
    /// How many messages have been tried.
    tries: AtomicU64,
}

/// Turns true when it is time for a task's last round.
type Closing = tokio::sync::watch::Receiver<bool>;

impl Alerter {
    pub fn new(observer: Arc<Observer>) -> Arc<Self> {
        Arc::new(Self {
            outlets: Mutex::new(Arc::new(Outlets::new(observer.setup().config))),
            observer,
            lanes: Mutex::default(),
            mail_account: courier::MailAccount::default(),
            heard: Mutex::default(),
            watch_bell: Notify::new(),
            dispatch_bell: Notify::new(),
            look_bell: Notify::new(),
            tries: AtomicU64::new(0),
        })
    }

    pub fn hear(&self, event: Event) {
        if locked(&self.heard).hear(event) {
            self.watch_bell.notify_one();
        }
        match event {
            Event::Filed { report, .. } => AlertKind::all_of(report).for_each(|kind| self.ring_for(&report.feed, kind)),
            Event::Grew { feed, .. } => self.ring_for(feed, AlertKind::Grew),
            Event::Reloaded { .. } => self.look_bell.notify_one(),
            _ => {}
        }
    }

    /// Alerts for as long as the agent works, and then sends what is due. A run goes on for as long as it gets anywhere.
    pub async fn beside<T>(
        self: Arc<Self>,
        agent: impl Future<Output = Result<T>>,
        once: bool,
        events: Events,
    ) -> Result<T> {
        let [close_watch, close_senders] = [false; 2].map(tokio::sync::watch::Sender::new);
        let watch = tokio::spawn(watch::run(self.clone(), events.clone(), once, close_watch.subscribe()));
        let senders = tokio::spawn(dispatch::run(self.clone(), events, once, close_senders.subscribe()));
        let outcome = agent.await?;
        let longest_send = self.current().1.all().map(|outlet| outlet.route.timeout).max().unwrap_or_default();
        let allowed = if once { 2 * LEDGER_PATIENCE + longest_send } else { STOPPING_TIME };
        let mut close = pin!(async {
            close_watch.send_replace(true);
            _ = watch.await;
            close_senders.send_replace(true);
            _ = senders.await;
        });
        loop {
            let tries = self.tries.load(Ordering::Relaxed);
            let is_done = tokio::time::timeout(allowed, &mut close).await.is_ok();
            if is_done || !once || tries == self.tries.load(Ordering::Relaxed) {
                return Ok(outcome);
            }
        }
    }

    /// The settings in force, and their outlets.
    fn current(&self) -> (Setup, Arc<Outlets>) {
        let (setup, mut outlets) = (self.observer.setup(), locked(&self.outlets));
        if !Arc::ptr_eq(&outlets.config, &setup.config) {
            *outlets = Arc::new(Outlets::new(setup.config.clone()));
        }
        (setup, outlets.clone())
    }

    fn wake(&self, key: &str) -> Arc<Lane> {
        let lane = locked(&self.lanes).entry(key.to_owned()).or_default().clone();
        lane.want();
        self.dispatch_bell.notify_one();
        lane
    }

    /// The outbox has a new alert of the feed for these channels.
    fn ring(&self, feed: &str, channels: &[String]) {
        let outlets = self.current().1;
        for key in channels.iter().filter_map(|channel| outlets.key(feed, channel)) {
            self.wake(key).news_bell.notify_one();
        }
    }

    fn ring_for(&self, feed: &str, kind: AlertKind) {
        let outlets = self.current().1;
        let routes = outlets.feed(feed).into_iter().flat_map(|feed| feed.routes());
        let to_sender =
            routes.filter(|route| route.is_to_sender() && route.takes(kind)).map(|route| route.channel.clone());
        self.ring(feed, &Vec::from_iter(outlets.channels_for(feed, kind).into_iter().chain(to_sender)));
    }

    /// For when the ledger can be reached. It does not interrupt the senders' calls to the ledger.
    fn send_in_turn(&self, channels: &[String], alert: &Alert) -> Vec<Arc<Lane>> {
        let outlets = self.current().1;
        let keep = |channel: &String| {
            let key = outlets.key(&alert.feed, channel)?;
            let lane = self.wake(key);
            lane.keep(alert, &outlets.get(key)?.route);
            Some(lane)
        };
        channels.iter().filter_map(keep).collect()
    }

    fn send_from_memory(&self, channels: &[String], alert: &Alert) {
        self.send_in_turn(channels, alert).iter().for_each(|lane| lane.memory_bell.notify_one());
    }
}

async fn in_ledger<T: Send + 'static>(
    setup: &Setup,
    work: impl FnOnce(&Ledger, &mut Session) -> Result<T> + Send + 'static,
) -> Result<T> {
    in_session(&setup.pool, &setup.config, setup.config.database.call_timeout, work).await
}

/// Runs `work` on a session of the pool. If the future is dropped, the work commits nothing more.
async fn in_session<T: Send + 'static>(
    pool: &Pool,
    config: &Config,
    timeout: Duration,
    work: impl FnOnce(&Ledger, &mut Session) -> Result<T> + Send + 'static,
) -> Result<T> {
    struct Cancel(Arc<Pulse>);
    impl Drop for Cancel {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }
    let (lease, mut session) = pool.get().await?;
    let (ledger, cancel) = (Ledger::new(&config.database), Cancel(Arc::default()));
    session.pulse = cancel.0.clone();
    let job = blocking(move || {
        session.set_action("alerts");
        Ok((work(&ledger, &mut session).inspect_err(|_| session.rollback()), session))
    });
    let (result, session) = within(timeout, "the database", job).await?;
    lease.give_back(session);
    result
}
