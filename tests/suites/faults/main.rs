//! Crashes, outages and replicas on the Oracle stand-in, which `tests/lab/run faults` starts.

mod logins;
mod outages;
mod replicas;
mod tls;

#[path = "../../support"]
mod support {
    mod crash_points;
    pub mod faults;
    mod harness;

    pub use harness::*;
}

use support::proxy::Proxy;
use support::{ITEMS_RULE, Site, faults, oracle_url};

const BACKEND: support::Backend = support::Backend::Oracle;

/// Creates a site whose agents reach the database through a proxy. `database` holds more `[database]` settings.
fn behind_a_proxy(database: &str, feed: &str) -> (Site, Proxy) {
    assert!(oracle_url().contains("@127.0.0.1:"), "this suite needs a local stand-in");
    let (mut site, proxy) = (faults::new_site(""), Proxy::before_the_database());
    site.database = format!("url = '{}'\n{database}", proxy.redirect(&oracle_url()));
    site.feed(feed, ITEMS_RULE);
    (site, proxy)
}
