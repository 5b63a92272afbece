//! What is reported about requests.

use std::time::Instant;

use http::StatusCode;
use tracing::{Instrument, Level};

use super::AUDIT;
use super::metrics::Metric;
use super::throttle::Throttle;
use crate::delivery::Delivery;
use crate::response::{Outcome, Refusal, Reply};

/// Times one request, and reports how it ended.
pub(crate) struct Audit {
    /// `None` without the `metrics` feature, since only a metric uses it.
    started: Option<Instant>,
}

impl Audit {
    pub(crate) fn start() -> Self {
        Self {
            started: cfg!(feature = "metrics").then(Instant::now),
        }
    }

    /// Runs the layers that follow verification in the delivery's span, and reports their result.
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

        let _entered = span.enter();
        match &result {
            Ok(reply) => {
                let extensions = reply.extensions();
                let outcome = extensions.get().copied().unwrap_or(Outcome::Processed);
                self.report(delivery, outcome, reply.status(), extensions.get());
            }
            Err(_) => {
                let status = StatusCode::INTERNAL_SERVER_ERROR;
                self.report(delivery, Outcome::Failed, status, None);
            }
        }
        result
    }

    fn report(
        self,
        delivery: &Delivery,
        outcome: Outcome,
        status: StatusCode,
        refusal: Option<&Refusal>,
    ) {
        let elapsed = self
            .started
            .map(|started| started.elapsed())
            .unwrap_or_default();
        log_answer(delivery, outcome, status, refusal);
        // Operators alert on this label, so a handler's 500 must not count as processed.
        let outcome = match outcome {
            Outcome::Processed if !status.is_success() => Outcome::Failed,
            outcome => outcome,
        };
        let metric = Metric::Verified {
            delivery,
            outcome,
            elapsed,
        };
        metric.record();
    }
}

/// Reports a request that was refused before it was verified, and returns the refusal.
///
/// Anyone can cause this, so the log line is throttled. Each outcome has its own throttle, so that
/// a flood of one kind hides no other.
pub(crate) fn unverified(refusal: Refusal) -> Refusal {
    const MAX_OUTCOMES: usize = 32;
    static THROTTLES: [Throttle; MAX_OUTCOMES] = [const { Throttle::new() }; MAX_OUTCOMES];

    Metric::Unverified(refusal.outcome()).record();
    if tracing::enabled!(target: AUDIT, Level::WARN)
        && let Some(suppressed) = THROTTLES[refusal.outcome() as usize].allow()
    {
        tracing::warn!(
            target: AUDIT,
            outcome = refusal.outcome().name(),
            status = refusal.status().as_u16(),
            error = refusal.text.trim_end(),
            suppressed,
            "refused"
        );
    }
    refusal
}

fn log_answer(
    delivery: &Delivery,
    outcome: Outcome,
    status: StatusCode,
    refusal: Option<&Refusal>,
) {
    let is_success = status.is_success();
    let outcome = outcome.name();
    let status = status.as_u16();
    if is_success {
        audit!(INFO, delivery, outcome, status, "answered");
    } else {
        let error = match refusal {
            Some(refusal) => refusal.text.trim_end(),
            None => "the inner service did not succeed",
        };
        audit!(WARN, delivery, outcome, status, error, "answered");
    }
}
