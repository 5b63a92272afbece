//! What a worker and an inbox store exchange: requests for work, claimed entries and their results.
//! To *settle* a job is to record the result of its attempt.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Digest, State, Summary};

/// An entry that a worker has claimed.
#[derive(Clone)]
#[non_exhaustive]
pub struct Job {
    /// Pass this to the store to renew or settle the job.
    pub ticket: Ticket,
    /// The [`Receipt::key`](super::Receipt::key) of the delivery.
    pub key: Digest,
    /// The number of times that the entry has been claimed, including this one.
    pub attempt: u32,
    /// The number of consecutive attempts whose lease expired and was taken over before their
    /// worker recorded a result.
    pub crashes: u32,
    /// Whether a handler completed the entry in a transaction, but its worker never settled it.
    /// Such a job only needs settling, and claiming it does not count as an attempt.
    pub is_completed: bool,
    /// The [`Summary::size`] of the delivery.
    pub size: u64,
    /// The [`NewEntry::payload`](super::NewEntry::payload) that was stored.
    ///
    /// A store may leave out one that is large or that it cannot read, so that it does not hold up
    /// the claim. The worker then [asks for it](super::InboxStore::payload).
    pub payload: Option<Bytes>,
}

impl Job {
    /// Creates a job that has no crashes and is not completed. Set those fields afterwards.
    pub fn new(
        ticket: Ticket,
        key: Digest,
        attempt: u32,
        size: u64,
        payload: Option<Bytes>,
    ) -> Self {
        Self {
            ticket,
            key,
            attempt,
            crashes: 0,
            is_completed: false,
            size,
            payload,
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("ticket", &self.ticket)
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}

/// Proves that a worker holds an inbox entry.
///
/// A ticket is valid until its attempt is settled or another worker claims the entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Ticket {
    /// The entry's number in its store.
    pub entry: i64,
    /// The fencing token, which is different for every claim of the entry.
    pub token: i64,
}

impl Ticket {
    /// Creates a ticket for the entry with this number.
    pub const fn new(entry: i64, token: i64) -> Self {
        Self { entry, token }
    }
}

/// Says which entries a worker wants to claim.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct JobRequest {
    /// The inbox's name.
    pub receiver: String,
    /// Claim only entries that match one of these topics. `None` matches every entry.
    pub topics: Option<Arc<[Topic]>>,
    /// Pass over the entries whose [`key_id`](super::NewEntry::key_id) is one of these. The worker
    /// cannot decrypt them.
    pub skipped_keys: Vec<[u8; 8]>,
    /// The [`Ticket::token`] for the claimed entries. It is random and above zero.
    pub token: i64,
    /// Claim at most this many entries.
    pub limit: u32,
    /// Stop once the sizes of the claimed entries add up to this many bytes or more.
    pub bytes: u64,
    /// How long each claim lasts unless it is renewed.
    pub lease: Duration,
}

/// Selects entries by their event and action.
///
/// A topic with an action matches exactly that event and that action.
///
/// A topic without an action matches every action of its event. It also matches events whose names
/// start with its own and a dot: `customer.subscription` matches `customer.subscription.updated`,
/// but `invoice.payment` does not match `invoice.payment_failed`.
///
/// Names are case-sensitive, and no character is a wildcard.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// The event's name.
    pub event: String,
    /// The action, or `None` for every action.
    pub action: Option<String>,
}

impl Topic {
    /// Creates a topic for one action of an event, or for all of them.
    pub fn new(event: &str, action: Option<&str>) -> Self {
        Self {
            event: event.to_owned(),
            action: action.map(str::to_owned),
        }
    }

    pub(super) fn matches(&self, summary: &Summary) -> bool {
        match self.action {
            Some(_) => summary.event == self.event && summary.action == self.action,
            None => summary.is_event_under(&self.event),
        }
    }
}

/// Says how an attempt ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settlement {
    /// The ticket of the attempt.
    pub ticket: Ticket,
    /// What happens to the entry.
    pub next: Next,
    /// The entry's new error, or `None` to keep the current one. It is short, and contains no
    /// control characters.
    pub error: Option<String>,
}

/// What happens to an entry after a claim.
///
/// The first three variants spend the attempt, and reset [`Job::crashes`] to zero. The others
/// subtract the attempt again, and leave the crashes as they are.
///
/// This enum is exhaustive, because a store has to handle every variant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// The entry is completed. Its error is erased, and so is its payload unless payloads are kept.
    Complete,
    /// The entry has failed, and is due again after this delay. It still blocks its ordering key.
    Retry(Duration),
    /// The entry becomes a dead letter, and stops blocking its ordering key.
    Dead,
    /// Like `Retry`, but the entry is [`State::Received`] if its attempts are back at zero.
    Postpone(Duration),
    /// Like `Postpone`, but the entry is due from the time when it was queued, so it keeps its
    /// place.
    Release,
    /// Like `Dead`, for an entry that was not run.
    Reject,
}

impl Next {
    pub(crate) fn spends_attempt(self) -> bool {
        matches!(self, Self::Complete | Self::Retry(_) | Self::Dead)
    }
}

/// What a store did with a [`Settlement`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settled {
    /// The entry is now in this state.
    Recorded(State),
    /// The ticket was not valid, so nothing changed.
    Stale,
    /// Another transaction has locked the entry. Nothing changed, and the worker will ask again.
    Locked,
    /// The settlement is [`Next::Complete`], but the transaction in which the handler completed the
    /// entry is still open. Nothing changed, and the worker will ask again.
    ///
    /// Any other settlement must be recorded, and must keep that transaction from committing.
    Uncommitted,
}
