//! The log lines and metrics of requests and attempts.
//!
//! Text from a delivery is recorded as a string value, never formatted into a message.

#[cfg(feature = "metrics")]
mod labels;
mod metrics;
mod throttle;

use std::time::{Duration, Instant};

use http::StatusCode;
use tracing::{Instrument, Level, Span};

pub(crate) use self::metrics::Metric;
use self::throttle::Throttle;
use crate::delivery::Delivery;
use crate::delivery::Identity;
use crate::response::Reply;
use crate::response::{Outcome, Refusal};

/// An event with the audit fields of a delivery. They stand on the event, so they outlast a filter that drops the span.
macro_rules! audit {
    ($level:expr, $delivery:expr, $($rest:tt)+) => {
        tracing::event!(
            target: "tower_webhook::audit",
            $level,
            id = $delivery.id(),
            event = $delivery.event(),
            action = $delivery.action(),
            repository = $delivery.repository().and_then(Identity::name),
            installation = $delivery.installation(),
            tenant = $delivery.tenant(),
            secret = $delivery.secret_label(),
            attempt = $delivery.attempt(),
            $($rest)+
        )
    };
}

/// Times one request, and reports how it ended.
pub(crate) struct Audit {
    started: Instant,
}

impl Audit {
    pub(crate) fn start() -> Self {
        Self {
            started: Instant::now(),
        }
    }

    /// Runs the stages behind verification in the delivery's span.
    pub(crate) async fn observe<B, E>(
        self,
        delivery: &Delivery,
        stages: impl Future<Output = Result<Reply<B>, E>>,
    ) -> Result<Reply<B>, E> {
        let span = tracing::info_span!(
            "delivery",
            id = delivery.id(),
            event = delivery.event(),
            request = delivery.facts().request_id
        );
        let result = stages.instrument(span.clone()).await;
        let (outcome, status, refusal) = match &result {
            Ok(reply) => (
                reply
                    .extensions()
                    .get()
                    .copied()
                    .unwrap_or(Outcome::Processed),
                reply.status(),
                reply.extensions().get(),
            ),
            Err(_) => (Outcome::Failed, StatusCode::INTERNAL_SERVER_ERROR, None),
        };
        span.in_scope(|| self.report(delivery, outcome, status, refusal));
        result
    }

    fn report(
        self,
        delivery: &Delivery,
        outcome: Outcome,
        status: StatusCode,
        refusal: Option<&Refusal>,
    ) {
        let (name, status_code, elapsed) =
            (outcome.name(), status.as_u16(), self.started.elapsed());
        if status.is_success() {
            audit!(
                Level::INFO,
                delivery,
                outcome = name,
                status = status_code,
                "answered"
            );
        } else {
            let error = refusal.map_or("the inner service's", |refusal| refusal.text.trim_end());
            audit!(
                Level::WARN,
                delivery,
                outcome = name,
                status = status_code,
                error,
                "answered"
            );
        }
        // An operator alerts on the label, and a handler's 500 is no success.
        let label = if outcome == Outcome::Processed && !status.is_success() {
            Outcome::Failed
        } else {
            outcome
        };
        Metric::Verified {
            delivery,
            outcome: label,
            elapsed,
        }
        .record();
    }
}

/// Reports a request that was refused before it proved anything. Anyone can cause this, so it is throttled.
pub(crate) fn unverified(refusal: Refusal) -> Refusal {
    static THROTTLES: [Throttle; 32] = [const { Throttle::new() }; 32];
    Metric::Unverified(refusal.outcome()).record();
    if tracing::enabled!(target: "tower_webhook::audit", Level::WARN)
        && let Some(suppressed) = THROTTLES[refusal.outcome() as usize].pass()
    {
        let (outcome, status, error) = (
            refusal.outcome().name(),
            refusal.status().as_u16(),
            refusal.text.trim_end(),
        );
        tracing::warn!(target: "tower_webhook::audit", outcome, status, error, suppressed, "refused");
    }
    refusal
}

/// Reports why a store or lookup failed. Every request fails alike in an outage, so it is throttled.
pub(crate) fn outage(what: &'static str, error: &str) {
    static THROTTLE: Throttle = Throttle::new();
    Metric::Outage.record();
    if let Some(suppressed) = THROTTLE.pass() {
        tracing::error!(error, suppressed, "{what}");
    }
}

pub(crate) fn unrecorded(delivery: &Delivery) {
    Metric::Unrecorded.record();
    audit!(
        Level::ERROR,
        delivery,
        "unrecorded: the handler succeeded but the store failed, so the delivery may run again"
    );
}

pub(crate) fn evicted() {
    static THROTTLE: Throttle = Throttle::new();
    Metric::Evicted.record();
    if let Some(suppressed) = THROTTLE.pass() {
        tracing::warn!(
            suppressed,
            "the memory store is full and evicts its oldest completed receipts, which can then run again"
        );
    }
}

/// A worker's span. Its `request` field is that of the span in which the delivery was accepted.
pub(crate) fn attempt_span(delivery: &Delivery) -> Span {
    let (id, event, request) = (delivery.id(), delivery.event(), delivery.facts().request_id);
    tracing::info_span!(parent: None, "attempt", id, event, request, attempt = delivery.attempt())
}

/// Reports how a handler ended. `error` is its kind and its text.
pub(crate) fn attempted(
    delivery: &Delivery,
    outcome: &'static str,
    error: Option<(&str, &str)>,
    elapsed: Duration,
) {
    Metric::Attempted {
        delivery,
        outcome,
        elapsed,
    }
    .record();
    match error {
        None => audit!(Level::INFO, delivery, outcome, "handled"),
        Some((_, error)) if outcome == "snoozed" => {
            audit!(Level::INFO, delivery, outcome, error, "handled")
        }
        Some((error_kind, error)) if outcome == "dead" => {
            audit!(
                Level::ERROR,
                delivery,
                outcome,
                error_kind,
                error,
                "handled"
            )
        }
        Some((error_kind, error)) => {
            audit!(Level::WARN, delivery, outcome, error_kind, error, "handled")
        }
    }
}
