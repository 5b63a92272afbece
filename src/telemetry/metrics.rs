//! The metrics, recorded through the `metrics` facade under the feature of that name.

use std::time::Duration;

use crate::delivery::Delivery;
use crate::response::Outcome;

#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(crate) enum Metric<'a> {
    Unverified(Outcome),
    Verified {
        delivery: &'a Delivery,
        outcome: Outcome,
        elapsed: Duration,
    },
    Attempted {
        delivery: &'a Delivery,
        outcome: &'static str,
        elapsed: Duration,
    },
    Circuit {
        is_open: bool,
    },
    Outage,
    Unrecorded,
    Evicted,
}

impl Metric<'_> {
    #[cfg(not(feature = "metrics"))]
    pub(crate) fn record(self) {}

    #[cfg(feature = "metrics")]
    pub(crate) fn record(self) {
        use metrics::{counter, gauge, histogram};

        use super::labels::{event_label, secret_label};

        match self {
            Self::Unverified(outcome) => {
                counter!("webhook_requests_total", "outcome" => outcome.name(), "event" => "unverified").increment(1)
            }
            Self::Verified { delivery, outcome, elapsed } => {
                counter!("webhook_requests_total", "outcome" => outcome.name(), "event" => event_label(delivery))
                    .increment(1);
                counter!("webhook_secret_matches_total", "secret" => secret_label(delivery)).increment(1);
                histogram!("webhook_body_bytes").record(delivery.raw_body().len() as f64);
                histogram!("webhook_request_seconds").record(elapsed);
            }
            Self::Attempted { delivery, outcome, elapsed } => {
                counter!("webhook_attempts_total", "outcome" => outcome, "event" => event_label(delivery)).increment(1);
                histogram!("webhook_handler_seconds").record(elapsed);
                if delivery.attempt() == 1 {
                    let age = delivery.received_at().elapsed().unwrap_or_default();
                    histogram!("webhook_queue_seconds").record(age.saturating_sub(elapsed));
                }
            }
            Self::Circuit { is_open } => gauge!("webhook_circuit_open").set(u8::from(is_open)),
            Self::Outage => counter!("webhook_dependency_errors_total").increment(1),
            Self::Unrecorded => counter!("webhook_unrecorded_total").increment(1),
            Self::Evicted => counter!("webhook_receipts_evicted_total").increment(1),
        }
    }
}
