//! The leases that a worker holds, from each claim until the store has recorded its end.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::later;
use crate::runtime::renewal_period;
use crate::store::Ticket;

/// A lease is timed from when we asked for it. The store starts its own clock later than that, so
/// we always give a lease up before the store hands it to another worker.
pub(super) struct Leases {
    length: Duration,
    /// When each lease ends, or `None` once it has been reported as lost.
    ends: HashMap<Ticket, Option<Instant>>,
    /// No lease ends before this, which saves looking at each of them on every turn.
    next_expiry: Option<Instant>,
    next_renewal: Instant,
    renewal: Option<Renewal>,
}

/// A renewal that the store has yet to answer.
struct Renewal {
    tickets: Vec<Ticket>,
    asked_at: Instant,
}

impl Leases {
    pub(super) fn new(length: Duration, now: Instant) -> Self {
        Self {
            length,
            ends: HashMap::new(),
            next_expiry: None,
            next_renewal: now,
            renewal: None,
        }
    }

    pub(super) fn insert(&mut self, ticket: Ticket, asked_at: Instant) {
        if self.ends.is_empty() {
            self.next_renewal = later(asked_at, renewal_period(self.length));
        }
        self.set_end(ticket, later(asked_at, self.length));
    }

    pub(super) fn remove(&mut self, ticket: Ticket) {
        self.ends.remove(&ticket);
    }

    /// Returns the tickets to renew, if a renewal is due.
    pub(super) fn start_renewal(&mut self, now: Instant) -> Option<Vec<Ticket>> {
        if self.ends.is_empty() || self.renewal.is_some() || now < self.next_renewal {
            return None;
        }
        let tickets: Vec<_> = self.ends.keys().copied().collect();
        self.next_renewal = later(now, renewal_period(self.length));
        self.renewal = Some(Renewal {
            tickets: tickets.clone(),
            asked_at: now,
        });
        Some(tickets)
    }

    /// Takes the store's answer for each ticket of the renewal.
    pub(super) fn renewed(&mut self, are_held: Vec<bool>) {
        let Some(Renewal { tickets, asked_at }) = self.renewal.take() else {
            return;
        };
        for (ticket, is_held) in tickets.into_iter().zip(are_held) {
            if !self.ends.contains_key(&ticket) {
                continue;
            }
            let length = if is_held { self.length } else { Duration::ZERO };
            self.set_end(ticket, later(asked_at, length));
        }
    }

    pub(super) fn renewal_failed(&mut self, retry_at: Instant) {
        self.renewal = None;
        self.next_renewal = self.next_renewal.min(retry_at);
    }

    /// Returns the leases that have been lost since the last call.
    pub(super) fn take_lost(&mut self, now: Instant) -> Vec<Ticket> {
        let mut lost = Vec::new();
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            for (ticket, end) in &mut self.ends {
                if end.is_some_and(|end| end <= now) {
                    *end = None;
                    lost.push(*ticket);
                }
            }
            self.next_expiry = self.ends.values().flatten().min().copied();
        }
        lost
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.next_expiry
    }

    pub(super) fn next_renewal(&self) -> Option<Instant> {
        (!self.ends.is_empty()).then_some(self.next_renewal)
    }

    fn set_end(&mut self, ticket: Ticket, end: Instant) {
        self.ends.insert(ticket, Some(end));
        if self.next_expiry.is_none_or(|expiry| end < expiry) {
            self.next_expiry = Some(end);
        }
    }
}
