//! The results that the store has yet to record.

use std::mem;

use crate::store::{Settlement, State, Ticket};
use crate::telemetry;
use crate::worker::ending::Ending;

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
#[derive(Default)]
pub(super) struct Results {
    waiting: Vec<(Ticket, Ending)>,
    sent: Vec<(Ticket, Ending)>,
    totals: Drained,
}

impl Results {
    pub(super) fn push(&mut self, ticket: Ticket, ending: Ending) {
        self.waiting.push((ticket, ending));
    }

    pub(super) fn unrecorded(&self) -> usize {
        self.waiting.len() + self.sent.len()
    }

    pub(super) fn totals(&self) -> Drained {
        self.totals
    }

    /// Returns the next batch, unless it would be empty or the last one is still unanswered.
    pub(super) fn start_batch(&mut self) -> Option<Vec<Settlement>> {
        if self.waiting.is_empty() || !self.sent.is_empty() {
            return None;
        }
        self.sent = mem::take(&mut self.waiting);
        let batch = self.sent.iter();
        let batch = batch.map(|(ticket, ending)| ending.to_settlement(*ticket));
        Some(batch.collect())
    }

    /// Takes the new state of each entry in the batch, and returns the batch's tickets.
    pub(super) fn batch_recorded(&mut self, states: &[Option<State>]) -> Vec<Ticket> {
        for ((ticket, ending), state) in self.sent.iter().zip(states) {
            // The store's state takes precedence, because a handler may have completed its own
            // delivery.
            match (state, ending) {
                (None, _) => telemetry::result_refused(ticket.entry),
                (Some(State::Completed), _) => self.totals.completed += 1,
                (Some(State::Dead), _) => self.totals.dead += 1,
                (Some(_), Ending::Snoozed { .. } | Ending::Released) => {}
                (Some(_), _) => self.totals.failed += 1,
            }
        }
        self.sent.drain(..).map(|(ticket, _)| ticket).collect()
    }

    /// Keeps the batch, to send it again.
    pub(super) fn batch_failed(&mut self) {
        self.waiting.append(&mut self.sent);
    }
}
