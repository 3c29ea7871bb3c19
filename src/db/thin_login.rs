//! Logs in with the thin driver. If the driver lacks a feature that the server needs, the error says what to set.

use std::any::Any;
use std::net::ToSocketAddrs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use oracledb::ErrorKind;

use super::thin::{Thin, fault};
use super::thin_address::Route;
use super::thin_wallet::Wallet;
use crate::config::{Database, Secret};
use crate::model::{Fault, Result};

/// Oracle's code for a closed connection. dropload supplies it, because the driver reports no code.
pub(super) const CONNECTION_CLOSED: u32 = 12537;
pub(super) const USE_OCI: &str = "set driver = \"oci\" (for sqlldr, DROPLOAD_DRIVER=oci)";
const NO_ENCRYPTION: &str = "native network encryption or checksums, which the thin driver lacks: use a TCPS listener";
const NEEDS_VERIFIER: &str = "thin driver needs an account with a 12C password verifier";

impl Thin {
    /// `time_limit` is this route's share of `connect_timeout`.
    pub fn connect(
        settings: &Database,
        user: &str,
        password: Option<&Secret>,
        route: &Route,
        packet_size: usize,
        time_limit: Duration,
    ) -> Result<Self> {
        let password =
            password.ok_or_else(|| Fault::setup("there is no password: set password_file or DROPLOAD_PASSWORD"))?;
        let wallet = Wallet::open(settings, route)?;
        let config = oracledb::Config::default()
            .set_credentials(user, password.expose())
            .set_transport_connect_timeout(Some(time_for_each_ip_address(route, time_limit)?))
            .set_connect_string(&route.descriptor(packet_size))
            .map_err(fault)?;
        // If the server needs a feature that the driver lacks, the driver either panics or sends a password proof that
        // the server refuses.
        let connection = catch_unwind(AssertUnwindSafe(|| oracledb::connect(wallet.add_to(config))))
            .map_err(|panic| explain_panic(&*panic))?
            .map_err(|error| wallet.explain(&error).unwrap_or_else(|| explain(error)))?;
        connection
            .set_call_timeout(Some(settings.call_timeout))
            .and_then(|()| connection.set_module("dropload"))
            .map_err(fault)?;
        Ok(Self::new(connection))
    }
}

/// Divides the time limit among a host's IP addresses. One name, such as a cluster's SCAN, can have several, and the
/// driver tries them in turn.
fn time_for_each_ip_address(route: &Route, time_limit: Duration) -> Result<Duration> {
    let addresses = (route.host.as_str(), route.port).to_socket_addrs();
    let count = addresses.map_err(|error| Fault::transient(format!("cannot resolve {}: {error}", route.host)))?.count();
    let share = (time_limit / count.max(1) as u32).max(Duration::from_millis(1));
    Ok(route.transport_connect_timeout().map_or(share, |asked| asked.min(share)))
}

/// The driver reaches a `todo!()` when the server says that it requires encryption.
fn explain_panic(panic: &(dyn Any + Send)) -> Fault {
    Fault::setup(if panic.downcast_ref::<&str>() == Some(&"not yet implemented") {
        format!("the server requires {NO_ENCRYPTION}, or {USE_OCI}")
    } else {
        format!("the driver does not support the server's login method. The {NEEDS_VERIFIER}: otherwise {USE_OCI}")
    })
}

fn explain(error: oracledb::Error) -> Fault {
    let text = error.to_string();
    let was_closed = match error.kind() {
        ErrorKind::ServerVersionNotSupported => {
            return Fault::setup(format!("the server is too old for the thin driver: {USE_OCI}"));
        }
        // No call has started yet, so it is the TCP connection that has timed out.
        ErrorKind::CallTimeoutExceeded => return Fault::transient("the database's host did not answer in time"),
        ErrorKind::DeadConnection => true,
        _ => text.contains("Connection reset") || text.contains("Broken pipe"),
    };
    let mut fault = fault(error);
    fault.code = fault.code.or(was_closed.then_some(CONNECTION_CLOSED));
    let hint = match fault.code {
        Some(1017 | 28040) => format!("the {NEEDS_VERIFIER}: otherwise {USE_OCI}"),
        Some(12650 | 12660) => format!("the server requires {NO_ENCRYPTION}, or {USE_OCI}"),
        Some(CONNECTION_CLOSED) => format!("if this persists, the server may require {NO_ENCRYPTION}, or {USE_OCI}"),
        _ => return fault,
    };
    Fault { message: format!("{}; {hint}", fault.message), ..fault }
}
