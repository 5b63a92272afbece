//! One entry of the memory inbox, and its changes of state.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::store::{
    Digest, Entry, Job, JobRequest, NewEntry, Next, Settlement, State, Summary, Ticket,
};

pub(super) struct Row {
    pub(super) number: i64,
    pub(super) receiver: String,
    pub(super) summary: Summary,
    pub(super) state: State,
    pub(super) queued_at: Duration,
    key: Digest,
    pub(super) ordering_key: Option<Digest>,
    key_id: Option<[u8; 8]>,
    pub(super) payload: Option<Bytes>,
    attempts: u32,
    crashes: u32,
    pub(super) token: Option<i64>,
    /// Whether its handler has completed it, and no worker has settled it yet.
    is_unsettled: bool,
    error: Option<String>,
    received_at: Duration,
    /// While the row is claimed, this is the end of its lease.
    pub(super) due_at: Duration,
    /// Meaningful only while the row is completed or discarded.
    pub(super) finished_at: Duration,
}

impl Row {
    pub(super) fn new(number: i64, new: NewEntry, now: Duration) -> Self {
        Self {
            number,
            receiver: new.receiver,
            summary: new.summary,
            state: State::Received,
            queued_at: now,
            key: new.receipt.key,
            ordering_key: new.ordering_key,
            key_id: new.key_id,
            payload: Some(new.payload),
            attempts: 0,
            crashes: 0,
            token: None,
            is_unsettled: false,
            error: None,
            received_at: now,
            due_at: now,
            finished_at: Duration::ZERO,
        }
    }

    pub(super) fn to_entry(&self, started_at: SystemTime, is_unblocked: bool) -> Entry {
        let due_at = if is_unblocked && self.state.is_pending() {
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

    /// Completes the row for its handler. It blocks its ordering key until it is settled.
    pub(super) fn complete(&mut self) {
        self.state = State::Completed;
        self.error = None;
        self.is_unsettled = true;
    }

    /// Whether a worker has yet to deal with the row.
    pub(super) fn is_queued(&self) -> bool {
        self.state.is_pending() || self.is_unsettled
    }

    pub(super) fn can_be_replayed(&self) -> bool {
        match self.state {
            State::Failed | State::Dead => true,
            State::Completed => self.payload.is_some() && !self.is_unsettled,
            _ => false,
        }
    }

    pub(super) fn is_wanted_by(&self, request: &JobRequest) -> bool {
        let is_skipped = self
            .key_id
            .is_some_and(|id| request.skipped_keys.contains(&id));
        if self.receiver != request.receiver || is_skipped {
            return false;
        }
        match &request.topics {
            Some(topics) => topics.iter().any(|topic| topic.matches(&self.summary)),
            None => true,
        }
    }

    pub(super) fn claim(&mut self, token: i64, lease_ends: Duration) -> Job {
        if self.state == State::Processing {
            self.crashes += 1;
        }
        if !self.is_unsettled {
            self.state = State::Processing;
            self.attempts += 1;
        }
        self.token = Some(token);
        self.due_at = lease_ends;
        Job {
            ticket: Ticket::new(self.number, token),
            key: self.key,
            attempt: self.attempts,
            crashes: self.crashes,
            is_completed: self.is_unsettled,
            size: self.summary.size,
            payload: self.payload.clone(),
        }
    }

    /// A completed row is left for the next claim, whose worker knows whether to keep its payload.
    pub(super) fn release(&mut self) {
        self.token = None;
        self.due_at = self.queued_at;
        if !self.is_unsettled {
            self.attempts = self.attempts.saturating_sub(1);
            self.state = self.waiting_state();
        }
    }

    pub(super) fn settle(
        &mut self,
        settlement: &Settlement,
        keep_payload: bool,
        now: Duration,
    ) -> State {
        self.token = None;
        if self.is_unsettled {
            self.finish(State::Completed, keep_payload, now);
            return self.state;
        }
        if settlement.error.is_some() {
            self.error.clone_from(&settlement.error);
        }
        if settlement.next.spends_attempt() {
            self.crashes = 0;
        } else {
            // A redelivery may have reset the attempts since the claim.
            self.attempts = self.attempts.saturating_sub(1);
        }
        match settlement.next {
            Next::Complete => self.finish(State::Completed, keep_payload, now),
            Next::Dead | Next::Reject => self.state = State::Dead,
            Next::Retry(delay) => {
                self.state = State::Failed;
                self.due_at = now.saturating_add(delay);
            }
            Next::Postpone(delay) => {
                self.state = self.waiting_state();
                self.due_at = now.saturating_add(delay);
            }
            Next::Release => {
                self.state = self.waiting_state();
                self.due_at = self.queued_at;
            }
        }
        self.state
    }

    /// Makes the row due, as if it had never run.
    pub(super) fn restart(&mut self, now: Duration) {
        self.reset_attempts();
        self.state = State::Received;
        self.error = None;
        self.due_at = now;
    }

    pub(super) fn reset_attempts(&mut self) {
        self.attempts = 0;
        self.crashes = 0;
    }

    pub(super) fn finish(&mut self, state: State, keep_payload: bool, now: Duration) {
        self.state = state;
        self.error = None;
        self.is_unsettled = false;
        self.finished_at = now;
        if !keep_payload {
            self.payload = None;
        }
    }

    /// The state of a row whose attempt has been given back.
    fn waiting_state(&self) -> State {
        if self.attempts == 0 {
            State::Received
        } else {
            State::Failed
        }
    }
}
