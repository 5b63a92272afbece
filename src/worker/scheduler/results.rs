//! The results that the store has yet to record.

use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use super::MAX_BATCH;
use crate::store::{Settled, Settlement, State, Ticket};
use crate::telemetry;
use crate::worker::ending::Ending;
use crate::worker::failure::FailureKind;
use crate::worker::retry::RetryPolicy;

/// How long to wait before sending a result again that the store could not record yet.
const DEFERRAL: Duration = Duration::from_millis(50);

/// How long a completing transaction may stay open after its handler has returned.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

const UNCOMMITTED: &str = "the handler returned without committing the transaction that completes \
                           the delivery";

/// What [`Worker::drain`](crate::worker::Worker::drain) did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// The number of deliveries that were completed.
    pub completed: u64,
    /// The number of attempts that failed and will be retried. A snooze is not a failure.
    pub failed: u64,
    /// The number of deliveries that became dead letters.
    pub dead: u64,
}

/// Results go to the store in batches: those that arrive while one is being recorded form the next.
pub(super) struct Results {
    retries: RetryPolicy,
    waiting: Vec<Unrecorded>,
    sent: Vec<Unrecorded>,
    /// Results that the store could not record yet. They hold up no others.
    deferred: Vec<Unrecorded>,
    next_retry: Option<Instant>,
    totals: Drained,
}

struct Unrecorded {
    ticket: Ticket,
    attempt: u32,
    ending: Ending,
    /// When the store first said that the completing transaction is open.
    uncommitted_since: Option<Instant>,
    /// When to warn if the entry is still locked.
    warn_at: Option<Instant>,
}

impl Results {
    pub(super) fn new(retries: RetryPolicy) -> Self {
        Self {
            retries,
            waiting: Vec::new(),
            sent: Vec::new(),
            deferred: Vec::new(),
            next_retry: None,
            totals: Drained::default(),
        }
    }

    pub(super) fn push(&mut self, ticket: Ticket, attempt: u32, ending: Ending) {
        self.waiting.push(Unrecorded {
            ticket,
            attempt,
            ending,
            uncommitted_since: None,
            warn_at: None,
        });
    }

    /// The number of results that are on their way to the store.
    pub(super) fn unrecorded(&self) -> usize {
        self.waiting.len() + self.sent.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unrecorded() == 0 && self.deferred.is_empty()
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.next_retry
    }

    pub(super) fn totals(&self) -> Drained {
        self.totals
    }

    /// Returns the next batch, unless it would be empty or the last one is still unanswered.
    pub(super) fn start_batch(&mut self, now: Instant) -> Option<Vec<Settlement>> {
        if self.next_retry.take_if(|at| *at <= now).is_some() {
            self.waiting.append(&mut self.deferred);
        }
        if self.waiting.is_empty() || !self.sent.is_empty() {
            return None;
        }
        let size = self.waiting.len().min(MAX_BATCH);
        self.sent = self.waiting.drain(..size).collect();
        let batch = self.sent.iter();
        let batch = batch.map(|result| result.ending.to_settlement(result.ticket));
        Some(batch.collect())
    }

    /// Takes the store's answer for each result in the batch, and returns the tickets that are
    /// done with.
    pub(super) fn batch_answered(&mut self, answers: &[Settled], now: Instant) -> Vec<Ticket> {
        let mut done = Vec::new();
        for (mut result, answer) in mem::take(&mut self.sent).into_iter().zip(answers) {
            match answer {
                Settled::Recorded(state) => {
                    self.count(*state, &result.ending);
                    done.push(result.ticket);
                }
                Settled::Stale => {
                    telemetry::result_refused(result.ticket.entry);
                    done.push(result.ticket);
                }
                Settled::Locked => {
                    if *result.warn_at.get_or_insert(now + COMMIT_GRACE) <= now {
                        telemetry::result_blocked(result.ticket.entry);
                        result.warn_at = Some(now + WARNING_INTERVAL);
                    }
                    self.defer(result, now);
                }
                Settled::Uncommitted => {
                    let since = *result.uncommitted_since.get_or_insert(now);
                    if now - since >= COMMIT_GRACE {
                        result.ending = self.fail_uncommitted(&result);
                    }
                    self.defer(result, now);
                }
            }
        }
        done
    }

    /// Keeps the batch, to send it again.
    pub(super) fn batch_failed(&mut self) {
        self.waiting.append(&mut self.sent);
    }

    /// Leaves the deferred results to whoever claims their entries when the leases have run out.
    pub(super) fn abandon_deferred(&mut self) {
        self.deferred.clear();
    }

    /// The store's state takes precedence, because a handler may have completed its own delivery.
    fn count(&mut self, state: State, ending: &Ending) {
        match (state, ending) {
            (State::Completed, _) => self.totals.completed += 1,
            (State::Dead, _) => self.totals.dead += 1,
            (_, Ending::Snoozed { .. } | Ending::Released) => {}
            _ => self.totals.failed += 1,
        }
    }

    fn defer(&mut self, result: Unrecorded, now: Instant) {
        self.deferred.push(result);
        self.next_retry.get_or_insert(now + DEFERRAL);
    }

    /// The transaction's effects have not happened, so the delivery must not count as completed.
    /// Recording a failure also keeps the transaction from committing later.
    fn fail_uncommitted(&self, result: &Unrecorded) -> Ending {
        telemetry::uncommitted(result.ticket.entry, UNCOMMITTED);
        let error = UNCOMMITTED.to_owned();
        self.retries
            .after_failure(result.attempt, FailureKind::ORDINARY, error)
    }
}
