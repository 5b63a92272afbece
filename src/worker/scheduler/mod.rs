//! Decides what a worker claims, when it backs off and which deliveries run alone.
//!
//! The [`Scheduler`] calls no store and no handler, and reads no clock. The driver tells it what
//! has happened and what time it is, and asks it what to do next.

mod circuit;
mod claims;
mod leases;
mod missing_keys;
mod results;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use self::circuit::Circuit;
use self::claims::{Claim, LostClaim};
use self::leases::Leases;
use self::missing_keys::MissingKeys;
pub use self::results::Drained;
use self::results::Results;
use super::attempt::Cancel;
use super::builder::Config;
use super::ending::{Ending, Health, Report};
use crate::store::{Settled, Settlement, Ticket};

/// The most deliveries in one claim or settlement. A claim needs a ready clone of the service for
/// each.
const MAX_BATCH: usize = 1024;

/// How long to back off after an error from the store.
const STORE_BACKOFF: Duration = Duration::from_millis(200);

/// How long to back off after an error from the service's `poll_ready`.
pub(super) const SERVICE_BACKOFF: Duration = Duration::from_secs(1);

pub(super) struct Scheduler {
    config: Config,
    phase: Phase,
    circuit: Circuit,
    leases: Leases,
    results: Results,
    missing_keys: MissingKeys,
    running: BTreeMap<Ticket, Running>,
    running_bytes: u64,
    claim: Option<Claim>,
    lost_claim: Option<LostClaim>,
    /// Whether there is a reason to think that something is due. If not, we wait for `next_poll`.
    expects_work: bool,
    /// Whether a delivery that must run alone is running, or is next in the queue.
    is_isolating: bool,
    next_poll: Instant,
    batch_window_ends: Instant,
    store_rest_ends: Instant,
    service_rest_ends: Instant,
}

enum Phase {
    /// Claims until it is told to stop.
    Working,
    /// Claims until nothing is due.
    Draining {
        /// The entries that were postponed without spending an attempt. Running them again could
        /// keep the drain going for ever.
        postponed: HashSet<i64>,
        /// Claims on such entries. They are held without being run, so that the next claim reaches
        /// the entries behind them.
        set_aside: Vec<Ticket>,
    },
    /// Claims nothing, and lets running handlers finish.
    Stopping { grace_ends: Instant },
    /// The grace period is over, and the handlers have been cancelled.
    OutOfTime,
}

struct Running {
    attempt: u32,
    /// The size of the delivery's body.
    size: u64,
}

impl Scheduler {
    pub(super) fn new(config: Config, now: Instant) -> Self {
        Self {
            phase: Phase::Working,
            circuit: Circuit::new(config.breaker),
            leases: Leases::new(config.lease, now),
            results: Results::new(config.retries),
            missing_keys: MissingKeys::default(),
            running: BTreeMap::new(),
            running_bytes: 0,
            claim: None,
            lost_claim: None,
            expects_work: true,
            is_isolating: false,
            next_poll: now,
            batch_window_ends: now,
            store_rest_ends: now,
            service_rest_ends: now,
            config,
        }
    }

    /// Makes the worker stop by itself once nothing is running or due.
    pub(super) fn drain(&mut self) {
        self.phase = Phase::Draining {
            postponed: HashSet::new(),
            set_aside: Vec::new(),
        };
    }

    /// Stops claiming, and starts the grace period for running handlers.
    pub(super) fn stop(&mut self, now: Instant) {
        if let Phase::Draining { set_aside, .. } = &self.phase {
            for ticket in set_aside {
                self.results.push(*ticket, 0, Ending::Released);
            }
        }
        let grace_ends = later(now, self.config.shutdown_grace);
        self.phase = Phase::Stopping { grace_ends };
    }

    /// Moves on to `now`, and returns the handlers that must be cancelled.
    pub(super) fn advance(&mut self, now: Instant) -> Vec<(Ticket, Cancel)> {
        if self.is_out_of_time() {
            self.results.abandon_deferred();
        }
        let is_done =
            self.is_idle() && (!self.expects_work || self.circuit.is_waiting_to_probe(now));
        let mut cancelled = match self.phase {
            Phase::Draining { .. } if is_done => {
                self.stop(now);
                return Vec::new();
            }
            Phase::Stopping { grace_ends } if grace_ends <= now => {
                self.phase = Phase::OutOfTime;
                let running = self.running.keys();
                running.map(|&ticket| (ticket, Cancel::Shutdown)).collect()
            }
            _ => self.leases.take_lost(now),
        };
        cancelled.retain(|(ticket, _)| self.running.contains_key(ticket));
        cancelled
    }

    /// The next time at which there may be something to do, even if nothing else happens.
    pub(super) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let grace_ends = match self.phase {
            Phase::Stopping { grace_ends } => Some(grace_ends),
            _ => None,
        };
        let deadlines = [
            Some(self.next_poll),
            Some(self.batch_window_ends),
            Some(self.store_rest_ends),
            Some(self.service_rest_ends),
            self.results.next_retry(),
            self.circuit.next_probe(),
            self.leases.next_renewal(),
            self.leases.next_expiry(),
            grace_ends,
        ];
        deadlines.into_iter().flatten().filter(|at| now < *at).min()
    }

    /// Whether nothing is being claimed, run or recorded.
    pub(super) fn is_idle(&self) -> bool {
        self.claim.is_none() && self.running.is_empty() && self.results.is_empty()
    }

    pub(super) fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping { .. } | Phase::OutOfTime)
    }

    /// Whether the grace period is over and only the store keeps the worker from stopping.
    pub(super) fn is_out_of_time(&self) -> bool {
        matches!(self.phase, Phase::OutOfTime) && self.running.is_empty()
    }

    pub(super) fn totals(&self) -> Drained {
        self.results.totals()
    }

    pub(super) fn expects_work(&self) -> bool {
        self.expects_work
    }

    pub(super) fn set_expects_work(&mut self, expects_work: bool) {
        self.expects_work = expects_work;
    }

    pub(super) fn service_failed(&mut self, now: Instant) {
        self.service_rest_ends = now + SERVICE_BACKOFF;
    }

    /// How long a job that starts now waits if it fails as a probe. `None` if it is not a probe.
    pub(super) fn probe_delay(&self) -> Option<Duration> {
        self.circuit.probe_delay()
    }

    pub(super) fn attempt_ended(&mut self, report: Report, now: Instant) {
        let Report {
            ticket,
            ending,
            health,
        } = report;
        let Some(running) = self.running.remove(&ticket) else {
            return;
        };
        self.running_bytes -= running.size;
        if let Ending::Unreadable { key_id, .. } = ending {
            match key_id {
                Some(key_id) => self.missing_keys.insert(key_id, now),
                // A claim cannot pass over such entries, so at least go through them slowly.
                None => self.service_failed(now),
            }
        }
        // Failed probes need no such limit, since the circuit's pause ends the drain.
        if let Phase::Draining { postponed, .. } = &mut self.phase
            && matches!(
                ending,
                Ending::Snoozed { .. } | Ending::Postponed { .. } | Ending::Unreadable { .. }
            )
            && health != Health::Down
        {
            postponed.insert(ticket.entry);
        }
        self.circuit.record(ticket.entry, health, now);
        self.results.push(ticket, running.attempt, ending);
    }

    /// Returns the results that the store should record now, if any.
    pub(super) fn start_settlement(&mut self, now: Instant) -> Option<Vec<Settlement>> {
        if now < self.store_rest_ends {
            return None;
        }
        self.results.start_batch(now)
    }

    pub(super) fn settled(&mut self, answers: &[Settled], now: Instant) {
        for ticket in self.results.batch_answered(answers, now) {
            self.leases.remove(ticket);
        }
        // An ordering key may be free now, or memory may have limited the last claim.
        self.expects_work = true;
    }

    pub(super) fn settlement_failed(&mut self, now: Instant) {
        self.results.batch_failed();
        self.store_rest_ends = now + STORE_BACKOFF;
    }

    /// Returns the leases that the store should renew now, if any. Renewals continue while the
    /// worker backs off.
    pub(super) fn start_renewal(&mut self, now: Instant) -> Option<Vec<Ticket>> {
        self.leases.start_renewal(now)
    }

    pub(super) fn renewed(&mut self, are_held: Vec<bool>, now: Instant) {
        self.leases.renewed(are_held, now);
    }

    pub(super) fn renewal_failed(&mut self, now: Instant) {
        self.leases.renewal_failed(STORE_BACKOFF, now);
    }
}

/// Adds a duration from the settings, where `Duration::MAX` means never and must not overflow.
fn later(now: Instant, delay: Duration) -> Instant {
    const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    now + delay.min(NEVER)
}
