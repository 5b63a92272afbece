//! The state of one worker's circuit breaker.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::later;
use crate::telemetry;
use crate::worker::CircuitBreaker;
use crate::worker::ending::Health;

/// How many failed entries are remembered, so that each counts only once.
const REMEMBERED_FAILURES: usize = 1024;

pub(super) struct Circuit {
    /// Without a breaker, the circuit never opens.
    breaker: Option<CircuitBreaker>,
    failures_in_a_row: u32,
    recently_failed: VecDeque<i64>,
    next_probe: Option<Instant>,
}

impl Circuit {
    pub(super) fn new(breaker: Option<CircuitBreaker>) -> Self {
        Self {
            breaker,
            failures_in_a_row: 0,
            recently_failed: VecDeque::new(),
            next_probe: None,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.next_probe.is_some()
    }

    /// When the next probe may start, if the circuit is open.
    pub(super) fn next_probe(&self) -> Option<Instant> {
        self.next_probe
    }

    /// Whether the circuit is open and it is too early for the next probe.
    pub(super) fn is_waiting_to_probe(&self, now: Instant) -> bool {
        self.next_probe.is_some_and(|next_probe| now < next_probe)
    }

    /// How long a failed probe waits so that others get their turn, if the circuit is open.
    pub(super) fn probe_delay(&self) -> Option<Duration> {
        let breaker = self.breaker?;
        let delay = breaker.probe_every.saturating_mul(breaker.failures.max(2));
        self.is_open().then_some(delay)
    }

    pub(super) fn record(&mut self, entry: i64, health: Health, now: Instant) {
        match health {
            Health::Up => self.record_success(),
            Health::Down => self.record_failure(entry, now),
            // This leaves `next_probe` in the past, so another probe follows without a pause.
            Health::Unknown => {}
        }
    }

    fn record_success(&mut self) {
        if self.is_open() {
            telemetry::circuit_closed();
        }
        self.failures_in_a_row = 0;
        self.next_probe = None;
    }

    fn record_failure(&mut self, entry: i64, now: Instant) {
        let Some(breaker) = self.breaker else { return };
        if !self.recently_failed.contains(&entry) {
            self.recently_failed.push_front(entry);
            self.recently_failed.truncate(REMEMBERED_FAILURES);
            self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        }
        if self.failures_in_a_row >= breaker.failures {
            if !self.is_open() {
                telemetry::circuit_opened(self.failures_in_a_row);
            }
            self.next_probe = Some(later(now, breaker.probe_every));
        }
    }
}
