//! When the scheduler claims, and what it does with the store's answer.

use std::time::Duration;

use tokio::time::Instant;

use super::{MAX_BATCH, Phase, Running, STORE_BACKOFF, Scheduler, later};
use crate::store::Job;
use crate::telemetry;
use crate::worker::ending::Ending;

/// How long a claim waits for the handlers of the last batch. If they are quick, they all end in
/// this time and leave room for a whole batch, rather than for one delivery after another.
pub(super) const BATCH_WINDOW: Duration = Duration::from_millis(1);

/// A claim that passes over undecryptable entries can be slow. The worker then rests for this many
/// times as long as the claim took.
const SKIPPING_REST_FACTOR: u32 = 4;

const CRASHED: &str = "the process died or stalled during each of the last attempts";

/// A claim that the store has yet to answer.
pub(super) struct Claim {
    limit: usize,
    token: i64,
    asked_at: Instant,
}

/// A claim that failed, but that the store may have made. It is released before the next claim, so
/// that an outage spends no attempts.
pub(super) struct LostClaim {
    token: i64,
    is_releasing: bool,
}

impl Scheduler {
    /// How many deliveries to claim now, if the service is ready for that many.
    pub(in crate::worker) fn capacity(&self, now: Instant) -> usize {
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
    pub(in crate::worker) fn skipped_keys(&mut self, now: Instant) -> Vec<[u8; 8]> {
        self.missing_keys.current(now)
    }

    /// Notes a claim for up to `limit` deliveries, and returns how many bytes it may ask for.
    pub(in crate::worker) fn start_claim(&mut self, limit: usize, token: i64, now: Instant) -> u64 {
        self.expects_work = false;
        self.claim = Some(Claim {
            limit,
            token,
            asked_at: now,
        });
        self.config.memory - self.running_bytes
    }

    /// Takes the store's answer to the claim, and returns the jobs to run.
    pub(in crate::worker) fn claimed(&mut self, jobs: Vec<Job>, now: Instant) -> Vec<Job> {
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

    pub(in crate::worker) fn claim_failed(&mut self, now: Instant) {
        self.lost_claim = self.claim.take().map(|claim| LostClaim {
            token: claim.token,
            is_releasing: false,
        });
        self.next_poll = now;
        self.store_rest_ends = now + STORE_BACKOFF;
    }

    /// Returns the token of a lost claim that the store should release now, if any.
    pub(in crate::worker) fn start_release(&mut self, now: Instant) -> Option<i64> {
        let lost = self.lost_claim.as_mut()?;
        if lost.is_releasing || now < self.store_rest_ends {
            return None;
        }
        lost.is_releasing = true;
        Some(lost.token)
    }

    pub(in crate::worker) fn released(&mut self) {
        self.lost_claim = None;
    }

    pub(in crate::worker) fn release_failed(&mut self, now: Instant) {
        if let Some(lost) = &mut self.lost_claim {
            lost.is_releasing = false;
        }
        self.store_rest_ends = now + STORE_BACKOFF;
    }
}
