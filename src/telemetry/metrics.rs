//! The metrics. They are recorded through the `metrics` facade if the feature of that name is on.

use std::time::Duration;

#[cfg(feature = "metrics")]
use metrics::{counter, gauge, histogram};

#[cfg(feature = "metrics")]
use super::labels::{event_label, secret_label};
use crate::delivery::Delivery;
use crate::response::Outcome;
#[cfg(feature = "metrics")]
use crate::store::{State, Stats};

#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(super) enum Metric<'a> {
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
    pub(super) fn record(self) {}

    #[cfg(feature = "metrics")]
    pub(super) fn record(self) {
        match self {
            Self::Unverified(outcome) => count_request(outcome, "unverified"),
            Self::Verified {
                delivery,
                outcome,
                elapsed,
            } => {
                count_request(outcome, event_label(delivery));
                let secret = secret_label(delivery);
                counter!("webhook_secret_matches_total", "secret" => secret).increment(1);
                histogram!("webhook_body_bytes").record(delivery.raw_body().len() as f64);
                histogram!("webhook_request_seconds").record(elapsed);
            }
            Self::Attempted {
                delivery,
                outcome,
                elapsed,
            } => {
                let event = event_label(delivery);
                counter!("webhook_attempts_total", "outcome" => outcome, "event" => event)
                    .increment(1);
                histogram!("webhook_handler_seconds").record(elapsed);
                // After a snooze the next attempt is again the first, and would be counted twice.
                if delivery.attempt() == 1 && outcome != "snoozed" {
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

/// Sets the gauges that describe an inbox.
#[cfg(feature = "metrics")]
pub(crate) fn record_backlog(inbox: &str, stats: &Stats) {
    let oldest = stats.oldest_pending().unwrap_or_default();
    let gauges = [
        ("webhook_backlog", stats.pending() as f64),
        ("webhook_backlog_bytes", stats.pending_bytes() as f64),
        ("webhook_oldest_pending_seconds", oldest.as_secs_f64()),
        ("webhook_dead_letters", stats.count(State::Dead) as f64),
    ];
    for (name, value) in gauges {
        gauge!(name, "inbox" => inbox.to_owned()).set(value);
    }
}

#[cfg(feature = "metrics")]
fn count_request(outcome: Outcome, event: &'static str) {
    let outcome = outcome.name();
    counter!("webhook_requests_total", "outcome" => outcome, "event" => event).increment(1);
}
