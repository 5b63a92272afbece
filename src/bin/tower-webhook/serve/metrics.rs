//! Prometheus metrics, on an address of their own so that they need not face the internet.

use std::time::Duration;

use anyhow::Result;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, StatusCode};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use tower_webhook::Inbox;

use super::handler::text;
use super::server;

pub async fn start(addr: Option<&str>, inbox: Option<Inbox>) -> Result<()> {
    let Some(addr) = addr else { return Ok(()) };
    let recorder = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0])?
        .set_buckets_for_metric(
            Matcher::Suffix("_bytes".into()),
            &[1e3, 1e4, 1e5, 1e6, 1e7, 1e8],
        )?
        .install_recorder()?;

    let upkept = recorder.clone();
    tokio::spawn(async move {
        // Samples pile up until they are folded into their buckets, whether or not anyone scrapes.
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            upkept.run_upkeep();
        }
    });
    let respond = move |request: Request<_>, _| {
        let (recorder, inbox, is_metrics) = (
            recorder.clone(),
            inbox.clone(),
            request.uri().path() == "/metrics",
        );
        async move {
            if !is_metrics {
                return text(
                    StatusCode::NOT_FOUND,
                    "not found: metrics are at /metrics\n",
                );
            }
            // The counters matter most during an outage, so the scrape succeeds with the last gauges.
            if let Some(inbox) = inbox
                && let Err(error) = inbox.record_metrics().await
            {
                tracing::warn!(%error, "cannot measure the backlog");
            }
            let mut response = text(StatusCode::OK, recorder.render());
            response.headers_mut().insert(
                CONTENT_TYPE,
                HeaderValue::from_static("text/plain; version=0.0.4"),
            );
            response
        }
    };
    tokio::spawn(server::serve(
        server::listen(addr, "/metrics").await?,
        respond,
        std::future::pending::<()>(),
    ));
    Ok(())
}
