//! The log lines and metrics of requests and attempts.
//!
//! Text from a delivery is always recorded as a field's value, never formatted into a message.

/// Logs an event with a delivery's audit fields.
///
/// The fields are on the event rather than on its span, so a filter that drops spans keeps them.
macro_rules! audit {
    ($level:ident, $delivery:expr, $($rest:tt)+) => {
        tracing::event!(
            target: $crate::telemetry::AUDIT,
            tracing::Level::$level,
            id = $delivery.id(),
            event = $delivery.event(),
            action = $delivery.action(),
            repository = $delivery.repository().and_then($crate::delivery::Identity::name),
            installation = $delivery.installation(),
            tenant = $delivery.tenant(),
            secret = $delivery.secret_label(),
            attempt = $delivery.attempt(),
            $($rest)+
        )
    };
}

#[cfg(feature = "metrics")]
mod labels;
mod metrics;
mod request;
mod throttle;
mod worker;

use self::metrics::Metric;
#[cfg(feature = "metrics")]
pub(crate) use self::metrics::record_backlog;
pub(crate) use self::request::{Audit, unverified};
use self::throttle::Throttle;
pub(crate) use self::worker::{
    AttemptLog, AttemptOutcome, attempt_span, circuit_closed, circuit_opened, crashed,
    result_blocked, result_refused, routes_without_sender, uncommitted,
};
use crate::delivery::Delivery;

/// The target of the audit log.
const AUDIT: &str = "tower_webhook::audit";

/// Reports that a store or another dependency failed.
///
/// During an outage every call fails in the same way, so the log line is throttled.
pub(crate) fn outage(what: &'static str, error: &str) {
    static THROTTLE: Throttle = Throttle::new();
    Metric::Outage.record();
    if let Some(suppressed) = THROTTLE.allow() {
        tracing::error!(error, suppressed, "{what}");
    }
}

/// Reports that an inline handler succeeded, but its receipt could not be stored.
pub(crate) fn unrecorded(delivery: &Delivery) {
    Metric::Unrecorded.record();
    audit!(
        ERROR,
        delivery,
        "unrecorded: the handler succeeded but the store failed, so the delivery may run again"
    );
}

/// Reports that the memory store dropped a receipt to make room.
pub(crate) fn evicted() {
    static THROTTLE: Throttle = Throttle::new();
    Metric::Evicted.record();
    if let Some(suppressed) = THROTTLE.allow() {
        tracing::warn!(
            suppressed,
            "the memory store is full and evicts its oldest completed receipts, \
             so their deliveries can run again"
        );
    }
}
