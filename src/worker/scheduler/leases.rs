//! The leases that a worker holds, from each claim until the store has recorded its end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::later;
use crate::runtime::renewal_period;
use crate::store::Ticket;
use crate::worker::attempt::Cancel;

/// A lease is timed from when we asked for it. The store starts its own clock later than that, so
/// we always give a lease up before the store hands it to another worker.
pub(super) struct Leases {
    length: Duration,
    ends: BTreeMap<Ticket, Instant>,
    /// The leases that have run out. Their tickets are valid until someone claims their entries.
    lapsed: BTreeSet<Ticket>,
    /// The tickets that the store has refused to renew, until they are reported as lost.
    refused: Vec<Ticket>,
    /// No lease ends before this, which saves looking at each of them on every turn.
    next_expiry: Option<Instant>,
    /// It is never set to a time in the past, so it also shows whether the worker is running late.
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
            ends: BTreeMap::new(),
            lapsed: BTreeSet::new(),
            refused: Vec::new(),
            next_expiry: None,
            next_renewal: now,
            renewal: None,
        }
    }

    pub(super) fn insert(&mut self, ticket: Ticket, asked_at: Instant, now: Instant) {
        // After a slow claim, this lease needs renewing sooner than the others.
        let renew_at = later(asked_at, renewal_period(self.length)).max(now);
        if self.is_empty() || renew_at < self.next_renewal {
            self.next_renewal = renew_at;
        }
        self.set_end(ticket, later(asked_at, self.length));
    }

    /// Returns whether the ticket was held.
    pub(super) fn remove(&mut self, ticket: Ticket) -> bool {
        self.ends.remove(&ticket).is_some() || self.lapsed.remove(&ticket)
    }

    /// Whether a lease has run out, and the store has yet to say what became of its entry.
    pub(super) fn has_lapsed(&self) -> bool {
        !self.lapsed.is_empty()
    }

    /// Returns the tickets to renew, if a renewal is due.
    pub(super) fn start_renewal(&mut self, now: Instant) -> Option<Vec<Ticket>> {
        if self.is_empty() || self.renewal.is_some() || now < self.next_renewal {
            return None;
        }
        let tickets: Vec<_> = self.ends.keys().chain(&self.lapsed).copied().collect();
        self.next_renewal = later(now, renewal_period(self.length));
        self.renewal = Some(Renewal {
            tickets: tickets.clone(),
            asked_at: now,
        });
        Some(tickets)
    }

    /// Takes the store's answer for each ticket of the renewal.
    pub(super) fn renewed(&mut self, are_held: Vec<bool>, now: Instant) {
        let Some(Renewal { tickets, asked_at }) = self.renewal.take() else {
            return;
        };
        self.next_renewal = self.next_renewal.max(now);
        for (ticket, is_held) in tickets.into_iter().zip(are_held) {
            if !self.remove(ticket) {
                continue;
            }
            if is_held {
                self.set_end(ticket, later(asked_at, self.length));
            } else {
                self.refused.push(ticket);
            }
        }
    }

    pub(super) fn renewal_failed(&mut self, backoff: Duration, now: Instant) {
        self.renewal = None;
        self.next_renewal = self.next_renewal.clamp(now, now + backoff);
    }

    /// Returns the leases that have been lost since the last call, each with the reason.
    pub(super) fn take_lost(&mut self, now: Instant) -> Vec<(Ticket, Cancel)> {
        let refused = self.refused.drain(..);
        let mut lost: Vec<_> = refused.map(|ticket| (ticket, Cancel::LeaseLost)).collect();
        if self.next_expiry.is_none_or(|expiry| now < expiry) {
            return lost;
        }

        let reason = if self.has_missed_renewal(now) {
            Cancel::Stalled
        } else {
            Cancel::LeaseLost
        };
        self.ends.retain(|&ticket, &mut end| {
            if end <= now {
                self.lapsed.insert(ticket);
                lost.push((ticket, reason));
            }
            now < end
        });
        self.next_expiry = self.ends.values().min().copied();
        lost
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.next_expiry
    }

    pub(super) fn next_renewal(&self) -> Option<Instant> {
        (!self.is_empty()).then_some(self.next_renewal)
    }

    fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.lapsed.is_empty()
    }

    /// Whether a renewal has been due for a whole period, and the worker has not even asked for it.
    fn has_missed_renewal(&self, now: Instant) -> bool {
        self.renewal.is_none() && later(self.next_renewal, renewal_period(self.length)) <= now
    }

    fn set_end(&mut self, ticket: Ticket, end: Instant) {
        self.ends.insert(ticket, end);
        if self.next_expiry.is_none_or(|expiry| end < expiry) {
            self.next_expiry = Some(end);
        }
    }
}
