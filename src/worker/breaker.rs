//! The circuit breaker's settings.

use std::time::Duration;

/// Keeps a worker from spending every delivery's attempts while its destination is down.
///
/// When enough deliveries fail in a row, the circuit opens. The worker then runs one delivery at a
/// time as a probe, with a pause after each that fails. A failed probe costs no attempt, and the
/// first success closes the circuit.
///
/// A few deliveries that always fail cannot hold the circuit open: each counts only the first time
/// that it fails, and a failed probe waits while others get their turn.
///
/// A [`Failure`](crate::Failure) or a [`PayloadError`](crate::PayloadError) concerns one delivery
/// and says nothing about the destination, so it does not count. If a probe returns one, that
/// delivery is treated as if the circuit were closed, and the next probe starts at once.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct CircuitBreaker {
    pub(super) failures: u32,
    pub(super) probe_every: Duration,
}

impl CircuitBreaker {
    /// Returns a breaker that opens after 10 failed deliveries, and then probes every 5 seconds.
    pub fn new() -> Self {
        Self {
            failures: 10,
            probe_every: Duration::from_secs(5),
        }
    }

    /// Sets how many different deliveries must fail in a row to open the circuit.
    pub fn failures(mut self, deliveries: u32) -> Self {
        self.failures = deliveries;
        self
    }

    /// Sets the pause after a failed probe.
    pub fn probe_every(mut self, pause: Duration) -> Self {
        self.probe_every = pause;
        self
    }
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::new()
    }
}
