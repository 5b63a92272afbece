//! Counts of an inbox's entries.

use std::time::Duration;

use super::State;

/// The number of entries in each state, and the size and age of the backlog.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stats {
    counts: [u64; State::ALL.len()],
    pending_bytes: u64,
    oldest_pending: Option<Duration>,
}

impl Stats {
    /// Returns the number of entries in this state.
    pub fn count(&self, state: State) -> u64 {
        self.counts[state as usize]
    }

    /// Returns the number of pending entries: those that are received, processing or failed.
    pub fn pending(&self) -> u64 {
        State::ALL
            .into_iter()
            .filter(|state| state.is_pending())
            .map(|state| self.count(state))
            .sum()
    }

    /// Returns the total size of the pending entries' bodies.
    pub fn pending_bytes(&self) -> u64 {
        self.pending_bytes
    }

    /// Returns how long the oldest pending entry has been queued.
    ///
    /// The time starts again when a dead or completed entry is queued again.
    pub fn oldest_pending(&self) -> Option<Duration> {
        self.oldest_pending
    }

    /// Adds a group of entries that are in one state, given their number, their total size and the
    /// age of the oldest. Use this when you implement a store.
    pub fn add(&mut self, state: State, entries: u64, bytes: u64, oldest: Duration) {
        self.counts[state as usize] += entries;
        if state.is_pending() && entries > 0 {
            self.pending_bytes += bytes;
            self.oldest_pending = self.oldest_pending.max(Some(oldest));
        }
    }
}
