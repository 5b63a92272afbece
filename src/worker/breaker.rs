use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::telemetry::Metric;

/// Stops a worker from spending every delivery's attempts while its destination is down.
///
/// After enough deliveries fail in a row, the worker claims only one at a time, as a probe whose
/// failure costs no attempt. The first success closes the circuit. A delivery counts only the first
/// time it fails and a failed probe goes to the back, so a few that always fail cannot hold it open.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct CircuitBreaker {
    failures: u32,
    probe_every: Duration,
}

impl CircuitBreaker {
    /// Opens after 10 deliveries have failed in a row, and then probes every 5 seconds.
    pub fn new() -> Self {
        Self {
            failures: 10,
            probe_every: Duration::from_secs(5),
        }
    }

    /// How many different deliveries must fail in a row. Permanent failures do not count.
    pub fn failures(self, deliveries: u32) -> Self {
        Self {
            failures: deliveries,
            ..self
        }
    }

    /// The pause between probes.
    pub fn probe_every(self, pause: Duration) -> Self {
        Self {
            probe_every: pause,
            ..self
        }
    }
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::new()
    }
}

/// One worker's circuit. Without a breaker it never opens.
pub(super) struct Circuit {
    breaker: Option<CircuitBreaker>,
    streak: u32,
    recently_failed: VecDeque<i64>,
    /// `Some` while open.
    next_probe: Option<Instant>,
}

impl Circuit {
    pub(super) fn new(breaker: Option<CircuitBreaker>) -> Self {
        Self {
            breaker,
            streak: 0,
            recently_failed: VecDeque::new(),
            next_probe: None,
        }
    }

    /// While open, when the next probe may start.
    pub(super) fn next_probe(&self) -> Option<Instant> {
        self.next_probe
    }

    /// While open, how long a failed probe steps back so that others get their turn.
    pub(super) fn probe_penalty(&self) -> Option<Duration> {
        self.next_probe
            .and(self.breaker)
            .map(|breaker| breaker.probe_every.saturating_mul(breaker.failures.max(2)))
    }

    pub(super) fn succeeded(&mut self) {
        self.streak = 0;
        if self.next_probe.take().is_some() {
            Metric::Circuit { is_open: false }.record();
            tracing::info!("the circuit is closed again");
        }
    }

    pub(super) fn failed(&mut self, entry: i64) {
        let Some(breaker) = self.breaker else { return };
        if !self.recently_failed.contains(&entry) {
            self.recently_failed.truncate(1023);
            self.recently_failed.push_front(entry);
            self.streak = self.streak.saturating_add(1);
        }
        if self.streak >= breaker.failures
            && self
                .next_probe
                .replace(crate::runtime::after(breaker.probe_every))
                .is_none()
        {
            Metric::Circuit { is_open: true }.record();
            tracing::warn!(
                failures = self.streak,
                "the circuit is open; probing with one delivery at a time"
            );
        }
    }
}
