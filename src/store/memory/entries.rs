//! The memory inbox's entries and their changes of state. Times are measured from its creation.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::store::{
    Admission, Digest, Entry, Job, JobRequest, NewEntry, Next, Settlement, State, Summary, Ticket,
};

#[derive(Default)]
pub(super) struct Entries {
    by_number: BTreeMap<i64, Row>,
    /// Each row's number, under its key and under its fingerprint.
    by_digest: HashMap<Digest, i64>,
    /// The numbers of the pending rows, in the order in which they were queued.
    queue: Vec<i64>,
    last_number: i64,
    last_token: i64,
}

impl Entries {
    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.by_number.values()
    }

    /// Returns the pending rows that do not wait for an earlier row with their ordering key.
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
                self.last_token += 1;
                bytes += row.summary.size;
                jobs.push(row.claim(self.last_token, lease_ends));
            }
        }
        jobs
    }

    pub(super) fn renew(&mut self, ticket: Ticket, lease_ends: Duration) -> bool {
        let Some(row) = self.held_by(ticket) else {
            return false;
        };
        row.due_at = lease_ends;
        true
    }

    pub(super) fn settle(
        &mut self,
        settlements: &[Settlement],
        keep_payloads: bool,
        now: Duration,
    ) -> Vec<Option<State>> {
        let mut states = Vec::new();
        for settlement in settlements {
            let row = self.held_by(settlement.ticket);
            states.push(row.map(|row| row.settle(settlement, keep_payloads, now)));
        }
        self.keep_only_pending_queued();
        states
    }

    pub(super) fn replay(&mut self, numbers: &[i64], now: Duration) -> u64 {
        let mut replayed = 0;
        for number in numbers {
            let Some(row) = self.by_number.get_mut(number) else {
                continue;
            };
            if row.payload.is_none() || matches!(row.state, State::Received | State::Processing) {
                continue;
            }
            if !row.state.is_pending() {
                self.queue.push(row.number);
                row.queued_at = now;
            }
            row.state = State::Received;
            row.attempts = 0;
            row.crashes = 0;
            row.error = None;
            row.due_at = now;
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
        self.keep_only_pending_queued();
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
            .filter(|row| row.receiver == receiver && row.state.is_finished())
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
            row.attempts = 0;
            row.crashes = 0;
        } else {
            self.replay(&[number], now);
        }
    }

    fn held_by(&mut self, ticket: Ticket) -> Option<&mut Row> {
        self.by_number
            .get_mut(&ticket.entry)
            .filter(|row| row.token == Some(ticket.token))
    }

    fn keep_only_pending_queued(&mut self) {
        self.queue
            .retain(|number| self.by_number[number].state.is_pending());
    }
}

pub(super) struct Row {
    pub(super) number: i64,
    pub(super) receiver: String,
    pub(super) summary: Summary,
    pub(super) state: State,
    pub(super) queued_at: Duration,
    key: Digest,
    ordering_key: Option<Digest>,
    payload: Option<Bytes>,
    attempts: u32,
    crashes: u32,
    token: Option<i64>,
    error: Option<String>,
    received_at: Duration,
    /// While the row is claimed, this is the end of its lease.
    due_at: Duration,
    /// Meaningful only while the row is completed or discarded.
    finished_at: Duration,
}

impl Row {
    fn new(number: i64, new: NewEntry, now: Duration) -> Self {
        Self {
            number,
            receiver: new.receiver,
            summary: new.summary,
            state: State::Received,
            queued_at: now,
            key: new.receipt.key,
            ordering_key: new.ordering_key,
            payload: Some(new.payload),
            attempts: 0,
            crashes: 0,
            token: None,
            error: None,
            received_at: now,
            due_at: now,
            finished_at: Duration::ZERO,
        }
    }

    pub(super) fn to_entry(&self, started_at: SystemTime, is_unblocked: bool) -> Entry {
        let due_at = if is_unblocked {
            started_at.checked_add(self.due_at)
        } else {
            None
        };
        Entry {
            number: self.number,
            key: self.key,
            summary: self.summary.clone(),
            state: self.state,
            attempts: self.attempts,
            received_at: started_at + self.received_at,
            due_at,
            error: self.error.clone(),
        }
    }

    fn is_wanted_by(&self, request: &JobRequest) -> bool {
        if self.receiver != request.receiver {
            return false;
        }
        match &request.topics {
            Some(topics) => topics.iter().any(|topic| topic.matches(&self.summary)),
            None => true,
        }
    }

    fn claim(&mut self, token: i64, lease_ends: Duration) -> Job {
        if self.state == State::Processing {
            self.crashes += 1;
        }
        self.state = State::Processing;
        self.attempts += 1;
        self.token = Some(token);
        self.due_at = lease_ends;
        Job {
            ticket: Ticket::new(self.number, token),
            key: self.key,
            attempt: self.attempts,
            crashes: self.crashes,
            is_completed: false,
            size: self.summary.size,
            payload: self.payload.clone(),
        }
    }

    fn settle(&mut self, settlement: &Settlement, keep_payload: bool, now: Duration) -> State {
        self.token = None;
        if settlement.error.is_some() {
            self.error.clone_from(&settlement.error);
        }
        if settlement.next.spends_attempt() {
            self.crashes = 0;
        } else {
            self.attempts = self.attempts.saturating_sub(1);
        }
        match settlement.next {
            Next::Complete => self.finish(State::Completed, keep_payload, now),
            Next::Dead | Next::Reject => self.state = State::Dead,
            next => {
                let delay = match next {
                    Next::Retry(delay) | Next::Postpone(delay) => delay,
                    _ => Duration::ZERO,
                };
                self.state = State::Failed;
                self.due_at = now.saturating_add(delay);
                if !settlement.next.spends_attempt() && self.attempts == 0 {
                    self.state = State::Received;
                }
                if !settlement.next.spends_attempt() && delay.is_zero() {
                    self.due_at = self.queued_at;
                }
            }
        }
        self.state
    }

    fn finish(&mut self, state: State, keep_payload: bool, now: Duration) {
        self.state = state;
        self.error = None;
        self.finished_at = now;
        if !keep_payload {
            self.payload = None;
        }
    }
}
