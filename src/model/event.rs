//! What happens in the agent. Logs, metrics and alerts are all fed from here.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{DeliveryId, Fault, Gap, Report, Suspension, TableName};

#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// A feed is set to work, at start or after a reload.
    Started {
        feed: &'a str,
        tables: &'a [&'a TableName],
    },
    /// With why the new settings were refused, if they were.
    Reloaded {
        refusal: Option<&'a str>,
    },
    Scanned {
        feed: &'a str,
        waiting: usize,
        oldest: Duration,
    },
    /// A committed verdict's folder has been moved. `since_arrival` is known for files we saw arrive.
    Filed {
        report: &'a Report,
        path: &'a Path,
        took: Duration,
        since_arrival: Option<Duration>,
    },
    /// A passing fault: the work will be tried again.
    Retrying {
        feed: &'a str,
        fault: &'a Fault,
    },
    Paused {
        feed: &'a str,
        fault: &'a Fault,
    },
    /// The feed's folders, login and tables work: at start, or again after a fault.
    Working {
        feed: &'a str,
    },
    /// The feed has been paused by a person or has left its window; or, with `None`, that is over.
    Suspended {
        feed: &'a str,
        suspension: Option<&'a Suspension>,
    },
    /// The gaps in the feed's sequences have changed, and are now these.
    Gaps {
        feed: &'a str,
        gaps: &'a [Gap],
    },
    /// A file changed after its rows were committed. If that can be mended, its delivery has been queued again.
    Grew {
        feed: &'a str,
        delivery: &'a DeliveryId,
        file: &'a str,
        is_mendable: bool,
    },
    /// A remote source was polled, and this many files were put into the inbox.
    Fetched {
        feed: &'a str,
        source: &'a str,
        files: u64,
        bytes: u64,
    },
    FetchFailed {
        feed: &'a str,
        source: &'a str,
        fault: &'a Fault,
    },
    /// How the feed's source of this number stands: why the poll failed, or else why it left a file behind.
    Polled {
        feed: &'a str,
        number: usize,
        source: &'a str,
        failure: Option<&'a Fault>,
        refusal: Option<&'a Fault>,
    },
    /// A feed's `expect` was held against the ledger.
    Expected {
        feed: &'a str,
        is_overdue: bool,
    },
    /// One message went out, with this many alerts.
    Alerted {
        channel: &'a str,
        alerts: u64,
    },
    AlertFailed {
        channel: &'a str,
        fault: &'a Fault,
    },
}

pub type Events = Arc<dyn Fn(Event<'_>) + Send + Sync>;
