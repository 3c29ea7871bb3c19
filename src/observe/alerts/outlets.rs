//! Which route sends the alerts of each feed and channel.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::{Config, Feed, Route};
use crate::model::AlertKind;

/// A route, with the feeds whose alerts it sends. Feeds that tell the same people share one, so that an outage is one
/// message to them.
pub struct Outlet {
    pub route: Arc<Route>,
    pub feeds: Vec<String>,
}

pub struct Outlets {
    pub config: Arc<Config>,
    /// A key outlasts a reload that leaves its route alone.
    by_key: HashMap<String, Outlet>,
    /// Each feed's place in the configuration, and the keys of its entries by their channels.
    by_feed: HashMap<String, (Option<usize>, HashMap<String, String>)>,
}

impl Outlets {
    pub fn new(config: Arc<Config>) -> Self {
        let (mut by_key, mut by_feed) = (HashMap::new(), HashMap::new());
        for route in config.alerts.channels().into_iter().flat_map(|channel| Route::of_channel(&config.alerts, channel))
        {
            let feeds = config.feed_names().map(String::from).collect();
            by_key.insert(route.channel.clone(), Outlet { route: Arc::new(route), feeds });
        }
        by_feed.extend(config.broken_feeds.iter().map(|feed| (feed.name.clone(), (None, HashMap::new()))));
        for (index, feed) in config.feeds.iter().enumerate() {
            let mut keys = HashMap::new();
            for route in feed.routes() {
                let owner = if route.sends_one_by_one() { feed.name.clone() } else { route.fingerprint().to_string() };
                let key = format!("{} {owner}", route.channel);
                if keys.insert(route.channel.clone(), key.clone()).is_none() {
                    let outlet =
                        by_key.entry(key).or_insert_with(|| Outlet { route: route.clone(), feeds: Vec::new() });
                    outlet.feeds.push(feed.name.clone());
                }
            }
            by_feed.insert(feed.name.clone(), (Some(index), keys));
        }
        Self { config, by_key, by_feed }
    }

    pub fn all(&self) -> impl Iterator<Item = &Outlet> {
        self.by_key.values()
    }

    pub fn get(&self, key: &str) -> Option<&Outlet> {
        self.by_key.get(key)
    }

    /// `None` for a broken feed, and for one of another configuration.
    pub fn feed(&self, name: &str) -> Option<&Feed> {
        Some(&self.config.feeds[self.by_feed.get(name)?.0?])
    }

    pub fn key(&self, feed: &str, channel: &str) -> Option<&str> {
        let of_the_agent = || self.by_key.get_key_value(channel).map(|(key, _)| key);
        self.by_feed.get(feed)?.1.get(channel).or_else(of_the_agent).map(String::as_str)
    }

    /// A broken feed's entries cannot be trusted, so it has only the agent's channels.
    pub fn channels_for(&self, feed: &str, kind: AlertKind) -> Vec<String> {
        let of_the_agent = || self.config.alerts.channels().iter().map(|channel| channel.as_str().into()).collect();
        self.feed(feed).map_or_else(of_the_agent, |feed| feed.channels_for(kind))
    }

    /// Whether anyone hears of the feed's troubles that come and go.
    pub fn has_listeners(&self, feed: &str) -> bool {
        let mut kinds = AlertKind::ROUTED.into_iter().filter(|kind| kind.is_all_clear() || kind.all_clear().is_some());
        kinds.any(|kind| !self.channels_for(feed, kind).is_empty())
    }
}
