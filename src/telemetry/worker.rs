//! What is reported about workers and their attempts.

use std::time::Duration;

use tracing::Span;

use super::metrics::Metric;
use super::throttle::Throttle;
use crate::delivery::Delivery;

/// Reports the attempts of one worker.
pub(crate) struct AttemptLog {
    warnings: Throttle,
}

/// How an attempt ended. `kind` is a short name for what went wrong, such as `timeout`.
#[derive(Clone, Copy)]
pub(crate) enum AttemptOutcome<'a> {
    Completed,
    Snoozed { cause: &'a str },
    Failed { kind: &'a str, error: &'a str },
    Dead { kind: &'a str, error: &'a str },
}

impl AttemptLog {
    pub(crate) fn new() -> Self {
        Self {
            warnings: Throttle::new(),
        }
    }

    pub(crate) fn record(&self, delivery: &Delivery, ended: AttemptOutcome<'_>, elapsed: Duration) {
        let outcome = ended.name();
        let metric = Metric::Attempted {
            delivery,
            outcome,
            elapsed,
        };
        metric.record();

        match ended {
            AttemptOutcome::Completed => audit!(INFO, delivery, outcome, "handled"),
            AttemptOutcome::Snoozed { cause } => {
                audit!(INFO, delivery, outcome, error = cause, "handled");
            }
            AttemptOutcome::Failed { kind, error } => self.log_failure(delivery, kind, error),
            AttemptOutcome::Dead { kind, error } => {
                let error_kind = kind;
                audit!(ERROR, delivery, outcome, error_kind, error, "handled");
            }
        }
    }

    /// While a destination is down, every attempt fails. Only a few of those are warnings, and the
    /// rest are logged at INFO, so that the audit log still has them all.
    fn log_failure(&self, delivery: &Delivery, error_kind: &str, error: &str) {
        let outcome = "failed";
        let Some(suppressed) = self.warnings.allow() else {
            audit!(INFO, delivery, outcome, error_kind, error, "handled");
            return;
        };
        let suppressed = (suppressed > 0).then_some(suppressed);
        audit!(
            WARN, delivery, outcome, error_kind, error, suppressed, "handled"
        );
    }
}

impl AttemptOutcome<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Snoozed { .. } => "snoozed",
            Self::Failed { .. } => "failed",
            Self::Dead { .. } => "dead",
        }
    }
}

/// The span of one attempt. It has the same `request` field as the span that accepted the delivery.
pub(crate) fn attempt_span(delivery: &Delivery) -> Span {
    tracing::info_span!(
        parent: None,
        "attempt",
        id = delivery.id(),
        event = delivery.event(),
        request = delivery.facts().request_id,
        attempt = delivery.attempt()
    )
}

/// Reports that an entry became a dead letter because it keeps killing the process.
pub(crate) fn crashed(entry: i64, error: &str) {
    tracing::error!(
        entry,
        outcome = "dead",
        error_kind = "crash",
        error,
        "handled"
    );
}

/// Reports that an attempt has failed after all, because its transaction stayed open.
pub(crate) fn uncommitted(entry: i64, error: &str) {
    tracing::warn!(
        entry,
        outcome = "failed",
        error_kind = "uncommitted",
        error,
        "handled"
    );
}

pub(crate) fn result_blocked(entry: i64) {
    tracing::warn!(
        entry,
        "this result cannot be recorded until another transaction unlocks the delivery's row"
    );
}

pub(crate) fn result_refused(entry: i64) {
    tracing::warn!(
        entry,
        "the store did not record this result: it was recorded already, or another worker took over"
    );
}

pub(crate) fn routes_without_sender(routes: &str) {
    tracing::error!(
        routes,
        "this inbox has several senders, but these routes name none, so their deliveries become \
         dead letters; put each route inside `Handlers::provider`"
    );
}

pub(crate) fn circuit_opened(failures: u32) {
    Metric::Circuit { is_open: true }.record();
    tracing::warn!(
        failures,
        "the circuit is open; probing with one delivery at a time"
    );
}

pub(crate) fn circuit_closed() {
    Metric::Circuit { is_open: false }.record();
    tracing::info!("the circuit is closed again");
}
