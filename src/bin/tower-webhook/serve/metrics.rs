//! Prometheus metrics, on an address of their own so that they need not face the internet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tower_webhook::Inbox;
use tower_webhook::body::Buffered;

use super::routes::text;
use super::server::{self, RequestBody, Responder};

const SECONDS_BUCKETS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0];
const BYTES_BUCKETS: &[f64] = &[1e3, 1e4, 1e5, 1e6, 1e7, 1e8];
const MAX_CONNECTIONS: usize = 16;

pub async fn start(addr: &str, inbox: Option<Inbox>) -> Result<()> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(SECONDS_BUCKETS)?
        .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), BYTES_BUCKETS)?
        .install_recorder()?;
    tokio::spawn(run_upkeep(recorder.clone()));

    let listener = server::listen(addr, "/metrics").await?;
    let scrapes = Scrapes { recorder, inbox };
    let never = std::future::pending::<()>();
    tokio::spawn(server::serve(listener, MAX_CONNECTIONS, scrapes, never));
    Ok(())
}

/// Samples pile up until they are folded into their buckets, whether or not anyone scrapes.
async fn run_upkeep(recorder: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        recorder.run_upkeep();
    }
}

struct Scrapes {
    recorder: PrometheusHandle,
    inbox: Option<Inbox>,
}

impl Responder for Scrapes {
    type Body = Buffered;

    async fn respond(self: Arc<Self>, request: Request<RequestBody>) -> Response<Buffered> {
        if request.uri().path() != "/metrics" {
            return text(
                StatusCode::NOT_FOUND,
                "not found: metrics are at /metrics\n",
            );
        }
        // The counters matter most during an outage, so a scrape then succeeds with the last gauges.
        if let Some(inbox) = &self.inbox
            && let Err(error) = inbox.record_metrics().await
        {
            tracing::warn!(%error, "cannot measure the backlog");
        }
        let mut response = text(StatusCode::OK, self.recorder.render());
        let content_type = HeaderValue::from_static("text/plain; version=0.0.4");
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        response
    }
}
