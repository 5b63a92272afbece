//! Decides what a worker claims, when it backs off and which deliveries run alone.
//!
//! The [`Scheduler`] calls no store and no handler, and reads no clock. The driver tells it what
//! has happened and what time it is, and asks it what to do next.

mod circuit;
mod leases;
mod missing_keys;
mod results;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use self::circuit::Circuit;
use self::leases::Leases;
use self::missing_keys::MissingKeys;
pub use self::results::Drained;
use self::results::Results;
use super::attempt::Cancel;
use super::builder::Config;
use super::ending::{Ending, Health, Report};
use crate::store::{Job, Settled, Settlement, Ticket};
use crate::telemetry;

/// The most deliveries in one claim or settlement. A claim needs a ready clone of the service for
/// each.
const MAX_BATCH: usize = 1024;

/// How long a claim waits for the handlers of the last batch. If they are quick, they all end in
/// this time and leave room for a whole batch, rather than for one delivery after another.
const BATCH_WINDOW: Duration = Duration::from_millis(1);

/// How long to back off after an error from the store.
const STORE_BACKOFF: Duration = Duration::from_millis(200);

/// How long to back off after an error from the service's `poll_ready`.
pub(super) const SERVICE_BACKOFF: Duration = Duration::from_secs(1);

/// A claim that passes over undecryptable entries can be slow. The worker then rests for this many
/// times as long as the claim took.
const SKIPPING_REST_FACTOR: u32 = 4;

const CRASHED: &str = "the process died or stalled during each of the last attempts";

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

/// A claim that the store has yet to answer.
struct Claim {
    limit: usize,
    token: i64,
    asked_at: Instant,
}

/// A claim that failed, but that the store may have made. It is released before the next claim, so
/// that an outage spends no attempts.
struct LostClaim {
    token: i64,
    is_releasing: bool,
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

    /// How many deliveries to claim now, if the service is ready for that many.
    pub(super) fn capacity(&self, now: Instant) -> usize {
        if !self.may_claim(now) {
            0
        } else if self.is_isolating || self.circuit.is_open() {
            usize::from(self.is_idle())
        } else if self.expects_work {
            (self.config.concurrency - self.running.len()).min(MAX_BATCH)
        } else {
            // A poll rarely finds anything, so it reserves as little of the service as it can.
            1
        }
    }

    fn may_claim(&self, now: Instant) -> bool {
        // A claim would take over this worker's own entries, and void the results that it holds.
        if self.leases.has_lapsed() {
            return false;
        }
        let has_reason = self.expects_work || self.next_poll <= now;
        let is_resting = now < self.store_rest_ends
            || now < self.service_rest_ends
            || self.circuit.is_waiting_to_probe(now)
            || (now < self.batch_window_ends && !self.running.is_empty());
        // Results are recorded while the next batch runs, but they must not pile up.
        let has_room = self.running.len() < self.config.concurrency
            && self.running_bytes < self.config.memory
            && self.results.unrecorded() <= self.config.concurrency;
        let is_claiming = self.claim.is_some() || self.lost_claim.is_some();
        has_reason && has_room && !is_resting && !is_claiming && !self.is_stopping()
    }

    /// The encryption keys whose entries the next claim should pass over.
    pub(super) fn skipped_keys(&mut self, now: Instant) -> Vec<[u8; 8]> {
        self.missing_keys.current(now)
    }

    /// Notes a claim for up to `limit` deliveries, and returns how many bytes it may ask for.
    pub(super) fn start_claim(&mut self, limit: usize, token: i64, now: Instant) -> u64 {
        self.expects_work = false;
        self.claim = Some(Claim {
            limit,
            token,
            asked_at: now,
        });
        self.config.memory - self.running_bytes
    }

    /// Takes the store's answer to the claim, and returns the jobs to run.
    pub(super) fn claimed(&mut self, jobs: Vec<Job>, now: Instant) -> Vec<Job> {
        let Some(claim) = self.claim.take() else {
            return Vec::new();
        };
        let is_alone = jobs.len() == 1 && self.is_idle();
        self.is_isolating = false;
        self.next_poll = later(now, self.config.poll_interval);
        if jobs.len() == claim.limit {
            self.expects_work = true;
        }
        if jobs.len() > 1 {
            self.batch_window_ends = now + BATCH_WINDOW;
        }
        if !self.missing_keys.is_empty() {
            let rest = (now - claim.asked_at) * SKIPPING_REST_FACTOR;
            self.service_rest_ends = self.service_rest_ends.max(now + rest);
        }
        // Another worker may have these jobs by now.
        let is_too_late = later(claim.asked_at, self.config.lease) <= now;

        let mut to_run = Vec::with_capacity(jobs.len());
        for job in jobs {
            self.leases.insert(job.ticket, claim.asked_at, now);
            if let Phase::Draining {
                postponed,
                set_aside,
            } = &mut self.phase
                && postponed.contains(&job.ticket.entry)
            {
                set_aside.push(job.ticket);
                // Its size may have kept others out of this claim.
                self.expects_work = true;
            } else if is_too_late {
                self.results.push(job.ticket, job.attempt, Ending::Released);
            } else if let Some(ending) = self.end_without_running(&job, is_alone) {
                self.results.push(job.ticket, job.attempt, ending);
            } else {
                let running = Running {
                    attempt: job.attempt,
                    size: job.size,
                };
                self.running.insert(job.ticket, running);
                self.running_bytes += job.size;
                to_run.push(job);
            }
        }
        to_run
    }

    /// Returns how the job ends if it must not run now.
    fn end_without_running(&mut self, job: &Job, is_alone: bool) -> Option<Ending> {
        if job.is_completed {
            return Some(Ending::Completed);
        }
        if self.config.retries.crashed_in_isolation(job) {
            telemetry::crashed(job.ticket.entry, CRASHED);
            let error = CRASHED.to_owned();
            return Some(Ending::Rejected { error });
        }
        if self.config.retries.needs_isolation(job) {
            self.is_isolating = true;
            if !is_alone {
                return Some(Ending::Released);
            }
        }
        self.is_stopping().then_some(Ending::Released)
    }

    pub(super) fn claim_failed(&mut self, now: Instant) {
        self.lost_claim = self.claim.take().map(|claim| LostClaim {
            token: claim.token,
            is_releasing: false,
        });
        self.next_poll = now;
        self.store_rest_ends = now + STORE_BACKOFF;
    }

    /// Returns the token of a lost claim that the store should release now, if any.
    pub(super) fn start_release(&mut self, now: Instant) -> Option<i64> {
        let lost = self.lost_claim.as_mut()?;
        if lost.is_releasing || now < self.store_rest_ends {
            return None;
        }
        lost.is_releasing = true;
        Some(lost.token)
    }

    pub(super) fn released(&mut self) {
        self.lost_claim = None;
    }

    pub(super) fn release_failed(&mut self, now: Instant) {
        if let Some(lost) = &mut self.lost_claim {
            lost.is_releasing = false;
        }
        self.store_rest_ends = now + STORE_BACKOFF;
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
