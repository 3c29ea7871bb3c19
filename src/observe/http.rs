//! The listener. It only reads, and nothing but the status page waits on a disk or the database.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::Observer;
use super::health::Health;

const MAX_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub async fn serve(listener: TcpListener, observer: Arc<Observer>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let observer = observer.clone();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| async { Ok::<_, !>(answer(request, &observer).await) });
            let mut server = hyper::server::conn::http1::Builder::new();
            _ = server
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(place);
        });
    }
}

async fn answer(request: Request<Incoming>, observer: &Observer) -> Response<String> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return respond(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "only GET is allowed\n".into());
    }
    match request.uri().path() {
        "/metrics" => respond(
            StatusCode::OK,
            prometheus::TEXT_FORMAT,
            observer.metrics.render(&observer.health(), observer.setup().pool.status()),
        ),
        "/" => {
            let page = super::page::render(observer, request.uri().query().unwrap_or_default()).await;
            let mut response = respond(StatusCode::OK, "text/html; charset=utf-8", page);
            response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(PAGE_POLICY));
            response
        }
        "/feeds.json" => {
            let feeds = serde_json::to_string(&observer.health()).expect("it has only text and numbers");
            respond(StatusCode::OK, "application/json", feeds)
        }
        "/healthz" => respond(StatusCode::OK, PLAIN_TEXT, "ok\n".into()),
        "/readyz" => match troubles(observer) {
            troubles if troubles.is_empty() => respond(StatusCode::OK, PLAIN_TEXT, "ready\n".into()),
            troubles => respond(StatusCode::SERVICE_UNAVAILABLE, PLAIN_TEXT, troubles.join("\n") + "\n"),
        },
        _ => respond(StatusCode::NOT_FOUND, PLAIN_TEXT, "not found\n".into()),
    }
}

/// Why this replica cannot load just now, feed by feed.
fn troubles(observer: &Observer) -> Vec<String> {
    let line = |health: Health| {
        let concern = health.concerns.into_iter().find(|concern| concern.state.prevents_loading())?;
        let reason = String::from_iter(concern.reason.map(|reason| format!(": {reason}")));
        Some(format!("feed {}: {}{reason}", health.feed, concern.state))
    };
    observer.health().into_iter().filter_map(line).collect()
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
