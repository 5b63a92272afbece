//! The memory inbox's entries and their queue. Times are measured from its creation.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;

use super::row::Row;
use crate::store::{
    Admission, Digest, Job, JobRequest, NewEntry, Settled, Settlement, State, Ticket,
};

#[derive(Default)]
pub(super) struct Entries {
    by_number: BTreeMap<i64, Row>,
    /// Each row's number, under its key and under its fingerprint.
    by_digest: HashMap<Digest, i64>,
    /// The numbers of the [queued](Row::is_queued) rows, in the order in which they were queued.
    queue: Vec<i64>,
    last_number: i64,
}

impl Entries {
    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.by_number.values()
    }

    /// Returns the queued rows that do not wait for an earlier row with their ordering key.
    pub(super) fn unblocked(&self) -> impl Iterator<Item = &Row> {
        let mut seen = HashSet::new();
        self.queue
            .iter()
            .map(|number| &self.by_number[number])
            .filter(move |row| row.ordering_key.is_none_or(|key| seen.insert(key)))
    }

    pub(super) fn find(&self, digest: Digest) -> Option<&Row> {
        self.by_number.get(self.by_digest.get(&digest)?)
    }

    pub(super) fn payload(&self, number: i64) -> Option<Bytes> {
        self.by_number.get(&number)?.payload.clone()
    }

    pub(super) fn accept(&mut self, new: NewEntry, now: Duration) -> Admission {
        let by_key = self.find(new.receipt.key);
        let by_fingerprint = new.receipt.fingerprint.and_then(|digest| self.find(digest));
        if by_key.is_some_and(|row| row.state.is_finished()) {
            return Admission::Duplicate;
        }
        if by_fingerprint.is_some_and(|row| row.state.is_finished()) {
            return Admission::Replay;
        }
        if let Some(known) = by_key.or(by_fingerprint) {
            self.redeliver(known.number, now);
            return Admission::Known;
        }
        if !new.has_room {
            return Admission::Full;
        }

        self.last_number += 1;
        let number = self.last_number;
        self.by_digest.insert(new.receipt.key, number);
        if let Some(fingerprint) = new.receipt.fingerprint {
            self.by_digest.insert(fingerprint, number);
        }
        self.by_number.insert(number, Row::new(number, new, now));
        self.queue.push(number);
        Admission::Stored
    }

    pub(super) fn claim(&mut self, request: &JobRequest, now: Duration) -> Vec<Job> {
        let mut due: Vec<_> = self
            .unblocked()
            .filter(|row| row.due_at <= now && row.is_wanted_by(request))
            .map(|row| (row.due_at, row.number))
            .collect();
        due.sort_unstable();
        due.truncate(request.limit as usize);

        let lease_ends = now.saturating_add(request.lease);
        let mut jobs = Vec::new();
        let mut bytes = 0;
        for (_, number) in due {
            if bytes >= request.bytes {
                break;
            }
            if let Some(row) = self.by_number.get_mut(&number) {
                bytes += row.summary.size;
                jobs.push(row.claim(request.token, lease_ends));
            }
        }
        jobs
    }

    pub(super) fn release(&mut self, receiver: &str, token: i64) {
        for row in self.by_number.values_mut() {
            if row.token == Some(token) && row.receiver == receiver {
                row.release();
            }
        }
    }

    pub(super) fn renew(&mut self, ticket: Ticket, lease_ends: Duration) -> bool {
        let Some(row) = self.held_by(ticket) else {
            return false;
        };
        row.due_at = lease_ends;
        true
    }

    /// Returns the row that a handler with this ticket may complete.
    pub(super) fn completable_by(&mut self, ticket: Ticket) -> Option<&mut Row> {
        self.held_by(ticket)
            .filter(|row| row.state == State::Processing)
    }

    pub(super) fn settle(
        &mut self,
        settlements: &[Settlement],
        keep_payloads: bool,
        now: Duration,
    ) -> Vec<Settled> {
        let mut results = Vec::new();
        for settlement in settlements {
            results.push(match self.held_by(settlement.ticket) {
                Some(row) => Settled::Recorded(row.settle(settlement, keep_payloads, now)),
                None => Settled::Stale,
            });
        }
        self.tidy_queue();
        results
    }

    pub(super) fn replay(&mut self, numbers: &[i64], now: Duration) -> u64 {
        let mut replayed = 0;
        for number in numbers {
            let Some(row) = self.by_number.get_mut(number) else {
                continue;
            };
            if !row.can_be_replayed() {
                continue;
            }
            if !row.state.is_pending() {
                self.queue.push(row.number);
                row.queued_at = now;
            }
            row.restart(now);
            replayed += 1;
        }
        replayed
    }

    pub(super) fn discard(&mut self, numbers: &[i64], now: Duration) -> u64 {
        let mut discarded = 0;
        for number in numbers {
            if let Some(row) = self.by_number.get_mut(number)
                && matches!(row.state, State::Received | State::Failed | State::Dead)
            {
                row.finish(State::Discarded, false, now);
                discarded += 1;
            }
        }
        self.tidy_queue();
        discarded
    }

    pub(super) fn prune(
        &mut self,
        receiver: &str,
        age: Duration,
        limit: u32,
        now: Duration,
    ) -> u64 {
        let old: Vec<i64> = self
            .rows()
            .filter(|row| row.receiver == receiver && row.state.is_finished() && !row.is_queued())
            .filter(|row| now.saturating_sub(row.finished_at) >= age)
            .map(|row| row.number)
            .take(limit as usize)
            .collect();
        for number in &old {
            self.by_number.remove(number);
        }
        self.by_digest
            .retain(|_, number| self.by_number.contains_key(number));
        old.len() as u64
    }

    /// Resets an unfinished row's attempts and makes it run again, unless it is running.
    fn redeliver(&mut self, number: i64, now: Duration) {
        if let Some(row) = self.by_number.get_mut(&number)
            && row.state == State::Processing
            && row.due_at <= now
        {
            // It is due already, and its ticket stays valid until another worker claims it.
            row.reset_attempts();
        } else {
            self.replay(&[number], now);
        }
    }

    fn held_by(&mut self, ticket: Ticket) -> Option<&mut Row> {
        self.by_number
            .get_mut(&ticket.entry)
            .filter(|row| row.token == Some(ticket.token))
    }

    fn tidy_queue(&mut self) {
        self.queue
            .retain(|number| self.by_number[number].is_queued());
    }
}
