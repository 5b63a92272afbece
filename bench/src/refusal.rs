//! The time to refuse a request without a usable signature, compared with tower-github-webhook.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::Result;
use http::{HeaderValue, Request, Response};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_github_webhook::ValidateGitHubWebhookLayer;
use tower_webhook::Webhook;
use tower_webhook::body::Buffered;
use tower_webhook::store::MemoryStore;

use crate::measure::{header, median, row};
use crate::payloads::{self, SECRET, SECRETS};

const ROUNDS: usize = 2001;
const REQUESTS_PER_ROUND: usize = 100;
const SIGNATURE_HEADER: &str = "x-hub-signature-256";

pub async fn run() -> Result<()> {
    let ours = Webhook::github(SECRETS.clone())
        .all_events()
        .dedupe("bench", MemoryStore::new())
        .build()?
        .layer(service_fn(handle));
    let theirs = ValidateGitHubWebhookLayer::new(SECRET).layer(service_fn(handle));

    header(
        "time to refuse, without a socket",
        ["tower-github-webhook", "tower-webhook", "ratio"],
    );
    for (size_name, size) in [("8 KB", 8000), ("25 MB", 25_000_000)] {
        for (fault, signature) in [("missing", None), ("malformed", Some("sha256=zz"))] {
            let request = request_with(signature, size);
            let mut their_rounds = Vec::new();
            let mut our_rounds = Vec::new();
            for _ in 0..ROUNDS {
                their_rounds.push(nanos_per_refusal(theirs.clone(), &request).await);
                our_rounds.push(nanos_per_refusal(ours.clone(), &request).await);
            }

            let their_nanos = median(&their_rounds);
            let our_nanos = median(&our_rounds);
            let cells = [
                format!("{their_nanos:.0} ns"),
                format!("{our_nanos:.0} ns"),
                format!("{:.2}x", our_nanos / their_nanos),
            ];
            row(&format!("{fault} signature, {size_name}"), cells);
        }
    }
    Ok(())
}

async fn handle<B>(_: Request<B>) -> Result<Response<Buffered>, Infallible> {
    Ok(Response::default())
}

/// Returns a push of about `size` bytes, with its signature replaced or removed.
fn request_with(signature: Option<&'static str>, size: usize) -> Request<Buffered> {
    let mut request = payloads::push(size).unique().signed(&SECRETS);
    let headers = request.headers_mut();
    headers.remove(SIGNATURE_HEADER);
    if let Some(signature) = signature {
        headers.insert(SIGNATURE_HEADER, HeaderValue::from_static(signature));
    }
    request
}

async fn nanos_per_refusal<S, B>(service: S, request: &Request<Buffered>) -> f64
where
    S: Service<Request<Buffered>, Response = Response<B>, Error = Infallible> + Clone,
{
    let requests = vec![request.clone(); REQUESTS_PER_ROUND];
    let started = Instant::now();
    for request in requests {
        let response = service.clone().oneshot(request).await.unwrap();
        assert_eq!(response.status(), 401);
    }
    started.elapsed().as_nanos() as f64 / REQUESTS_PER_ROUND as f64
}
