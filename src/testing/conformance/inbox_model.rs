//! A simple model of an inbox, to compare a store with.
//!
//! It has no clock. A wait is either zero, and so over at once, or too long to end during a test.

use std::time::Duration;

use crate::store::{
    Admission, Digest, JobRequest, NewEntry, Next, Settled, Settlement, State, Ticket,
};

#[derive(Default)]
pub(super) struct Model {
    /// In the order in which they were queued.
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) new: NewEntry,
    pub(super) state: State,
    pub(super) attempts: u32,
    pub(super) crashes: u32,
    pub(super) has_payload: bool,
    pub(super) error: Option<String>,
    /// Whether its handler has completed it, and no worker has settled it yet.
    pub(super) is_unsettled: bool,
    ticket: Option<Ticket>,
    /// Whether its delay or its lease is over.
    is_due: bool,
}

impl Model {
    pub(super) fn holds(&self, key: Digest) -> bool {
        self.rows.iter().any(|row| row.key() == key)
    }

    pub(super) fn row(&self, key: Digest) -> &Row {
        &self.rows[self.index(key)]
    }

    pub(super) fn accept(&mut self, new: NewEntry) -> Admission {
        let receipt = new.receipt;
        let by_key = self.rows.iter().find(|row| row.key() == receipt.key);
        let by_fingerprint = self.rows.iter().find(|row| {
            receipt.fingerprint.is_some() && row.new.receipt.fingerprint == receipt.fingerprint
        });
        if by_key.is_some_and(|row| row.state.is_finished()) {
            return Admission::Duplicate;
        }
        if by_fingerprint.is_some_and(|row| row.state.is_finished()) {
            return Admission::Replay;
        }
        if let Some(known) = by_key.or(by_fingerprint) {
            self.redeliver(known.key());
            return Admission::Known;
        }
        if !new.has_room {
            return Admission::Full;
        }
        self.rows.push(Row {
            new,
            state: State::Received,
            attempts: 0,
            crashes: 0,
            has_payload: true,
            error: None,
            is_unsettled: false,
            ticket: None,
            is_due: true,
        });
        Admission::Stored
    }

    /// Returns the keys of the rows that a claim may take.
    pub(super) fn claimable(&self, request: &JobRequest) -> Vec<Digest> {
        let mut claimable = Vec::new();
        let mut blocked_ordering_keys = Vec::new();
        for row in self.rows.iter().filter(|row| row.is_queued()) {
            if let Some(ordering_key) = row.new.ordering_key {
                if blocked_ordering_keys.contains(&ordering_key) {
                    continue;
                }
                blocked_ordering_keys.push(ordering_key);
            }
            let is_skipped = row
                .new
                .key_id
                .is_some_and(|id| request.skipped_keys.contains(&id));
            if row.is_due && !is_skipped {
                claimable.push(row.key());
            }
        }
        claimable
    }

    pub(super) fn claim(&mut self, key: Digest, ticket: Ticket, lease: Duration) -> &Row {
        let row = self.row_mut(key);
        if row.state == State::Processing {
            row.crashes += 1;
        }
        if !row.is_unsettled {
            row.attempts += 1;
            row.state = State::Processing;
        }
        row.ticket = Some(ticket);
        row.is_due = lease.is_zero();
        row
    }

    /// Returns the valid tickets that have this token, each with its row.
    pub(super) fn held_with(&self, token: i64) -> Vec<(Ticket, &Row)> {
        let held = self.rows.iter().filter_map(|row| Some((row.ticket?, row)));
        held.filter(|(ticket, _)| ticket.token == token).collect()
    }

    pub(super) fn renew(&mut self, ticket: Ticket, lease: Duration) -> bool {
        let Some(row) = self.held_by(ticket) else {
            return false;
        };
        row.is_due = lease.is_zero();
        true
    }

    /// Returns whether a handler with this ticket can complete its entry.
    pub(super) fn complete(&mut self, ticket: Ticket) -> bool {
        match self.held_by(ticket) {
            Some(row) if !row.is_unsettled => {
                row.finish(State::Completed, true);
                row.is_unsettled = true;
                true
            }
            _ => false,
        }
    }

    pub(super) fn settle(&mut self, settlement: Settlement, keep_payload: bool) -> Settled {
        let Some(row) = self.held_by(settlement.ticket) else {
            return Settled::Stale;
        };
        row.ticket = None;
        if row.is_unsettled {
            row.finish(State::Completed, keep_payload);
            return Settled::Recorded(row.state);
        }
        if settlement.error.is_some() {
            row.error = settlement.error;
        }
        if settlement.next.spends_attempt() {
            row.crashes = 0;
        } else {
            row.attempts = row.attempts.saturating_sub(1);
        }
        match settlement.next {
            Next::Complete => row.finish(State::Completed, keep_payload),
            Next::Dead | Next::Reject => row.state = State::Dead,
            Next::Retry(delay) => {
                row.state = State::Failed;
                row.is_due = delay.is_zero();
            }
            Next::Postpone(delay) => row.postpone(delay),
            Next::Release => row.postpone(Duration::ZERO),
        }
        Settled::Recorded(row.state)
    }

    pub(super) fn replay(&mut self, key: Digest) -> bool {
        let index = self.index(key);
        let row = &mut self.rows[index];
        let is_under_way = matches!(row.state, State::Received | State::Processing);
        if is_under_way || row.is_unsettled || !row.has_payload {
            return false;
        }
        let keeps_its_place = row.state == State::Failed;
        row.state = State::Received;
        row.attempts = 0;
        row.crashes = 0;
        row.error = None;
        row.is_due = true;
        if !keeps_its_place {
            let row = self.rows.remove(index);
            self.rows.push(row);
        }
        true
    }

    pub(super) fn discard(&mut self, key: Digest) -> bool {
        let row = self.row_mut(key);
        if !matches!(row.state, State::Received | State::Failed | State::Dead) {
            return false;
        }
        row.finish(State::Discarded, false);
        true
    }

    pub(super) fn prune(&mut self, age: Duration) -> u64 {
        let before = self.rows.len();
        if age.is_zero() {
            self.rows
                .retain(|row| !row.state.is_finished() || row.is_unsettled);
        }
        (before - self.rows.len()) as u64
    }

    fn redeliver(&mut self, key: Digest) {
        let row = self.row_mut(key);
        if row.state == State::Processing && row.is_due {
            row.attempts = 0;
            row.crashes = 0;
        } else {
            self.replay(key);
        }
    }

    fn index(&self, key: Digest) -> usize {
        self.rows
            .iter()
            .position(|row| row.key() == key)
            .expect("the store has an entry that it should not have")
    }

    fn row_mut(&mut self, key: Digest) -> &mut Row {
        let index = self.index(key);
        &mut self.rows[index]
    }

    fn held_by(&mut self, ticket: Ticket) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| row.ticket == Some(ticket))
    }
}

impl Row {
    fn key(&self) -> Digest {
        self.new.receipt.key
    }

    fn is_queued(&self) -> bool {
        self.state.is_pending() || self.is_unsettled
    }

    fn postpone(&mut self, delay: Duration) {
        self.is_due = delay.is_zero();
        self.state = match self.attempts {
            0 => State::Received,
            _ => State::Failed,
        };
    }

    fn finish(&mut self, state: State, keep_payload: bool) {
        self.state = state;
        self.has_payload = keep_payload;
        self.is_unsettled = false;
        self.error = None;
    }
}
