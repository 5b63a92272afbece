//! The contract for a durable inbox.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::entry::{Entry, Filter, State, Stats, Summary};
use super::error::StoreError;
use super::receipts::{Digest, Receipt};
use crate::store::Ticket;

/// Holds deliveries until workers have handled them, and their receipts afterwards.
///
/// A method that changes something is atomic and returns only once the change is durable. The
/// store's own clock judges time. Retry policy, compression and encryption are the caller's
/// business. Check an implementation with `testing::conformance::inbox`.
#[async_trait]
pub trait InboxStore: Send + Sync + 'static {
    /// Stores a delivery, unless its receipt is known.
    ///
    /// A completed or discarded match on either digest suppresses it and changes nothing. Otherwise
    /// the key's match wins, then the fingerprint's. A match keeps its payload; if it is failed, dead
    /// or abandoned it is due at once with no attempts counted, and a dead one joins its line's tail.
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError>;

    /// Takes entries that are due or whose lease has run out, longest overdue first. Each gets a
    /// fresh token and its attempt counted. Of a line, only the first pending entry is ever due.
    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError>;

    /// Makes these leases end `lease` from now, and says of each ticket whether it is still good.
    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError>;

    /// Ends attempts and spends their tickets. Gives each entry's new state, or `None` for a ticket that is not good.
    ///
    /// An entry that its handler has completed in a transaction becomes completed, whatever is asked.
    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Option<State>>, StoreError>;

    /// Changes when there may be new work. Workers also poll, so a store may miss changes.
    fn wakeups(&self) -> watch::Receiver<()>;

    /// The names of the receivers that have entries, in order.
    async fn receivers(&self) -> Result<Vec<String>, StoreError>;

    /// Counts a receiver's entries. Without `with_finished`, it may leave out the completed and discarded, to be quick.
    async fn stats(&self, receiver: &str, with_finished: bool) -> Result<Stats, StoreError>;

    /// A receiver's matching entries, by `(received_at, number)`.
    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError>;

    /// Whether an entry with this key exists, in any state.
    async fn holds(&self, key: Digest) -> Result<bool, StoreError>;

    /// An entry's payload, unless it has been erased.
    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError>;

    /// Makes failed and dead entries, and completed ones that still have their payload, due with no
    /// attempts counted. All but the failed join their line's tail, in the order given. Returns how many.
    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError>;

    /// Discards received, failed and dead entries and erases their payloads. Returns how many.
    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError>;

    /// Deletes up to `limit` entries that were completed or discarded at least `age` ago. Returns how many.
    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError>;
}

/// A delivery on its way into the store.
#[derive(Clone)]
#[non_exhaustive]
pub struct NewEntry {
    /// The inbox's name.
    pub receiver: String,
    /// How it is recognised.
    pub receipt: Receipt,
    /// A hash of its ordering key. Entries with the same one form a line and run in arrival order.
    pub line: Option<Digest>,
    /// What lists show.
    pub summary: Summary,
    /// Opaque bytes, already compressed.
    pub payload: Bytes,
    /// When false, an unknown delivery is not stored and the answer is [`Admission::Full`].
    pub has_room: bool,
}

/// The answer to [`InboxStore::accept`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// A new entry.
    Stored,
    /// It matches an entry that is now pending.
    Known,
    /// The key matches a completed or discarded entry.
    Duplicate,
    /// Only the fingerprint matches a completed or discarded entry.
    Replay,
    /// It is unknown, and there was no room.
    Full,
}

/// What a worker asks for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct JobRequest {
    /// The inbox's name.
    pub receiver: String,
    /// Only entries that match one of these; `None` for all.
    pub topics: Option<Arc<[Topic]>>,
    /// At most this many.
    pub limit: u32,
    /// Take no further entry once the sizes of those taken add up to this.
    pub bytes: u64,
    /// How long the claims last.
    pub lease: Duration,
}

/// An event, or one action of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topic {
    /// The event.
    pub event: String,
    /// `None` for every action.
    pub action: Option<String>,
}

/// A claimed entry.
#[derive(Clone)]
pub struct Job {
    /// What renews and settles it.
    pub ticket: Ticket,
    /// The receipt's key.
    pub key: Digest,
    /// How often it has been claimed, this time included.
    pub attempt: u32,
    /// How many attempts in a row have been abandoned: claimed, then taken over without a settlement.
    pub crashes: u32,
    /// Its handler completed it in a transaction and then vanished. It only needs settling, and no attempt is counted.
    pub is_completed: bool,
    /// [`Summary::size`].
    pub size: u64,
    /// [`NewEntry::payload`].
    pub payload: Bytes,
}

/// How an attempt ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settlement {
    /// The claim.
    pub ticket: Ticket,
    /// What becomes of the entry.
    pub next: Next,
    /// Replaces the entry's error, if given. It is short and holds no control character.
    pub error: Option<String>,
    /// True resets [`Job::crashes`]. False gives the attempt back; then a retry without delay regains
    /// its place at the front, and one with no attempts left counted is [`State::Received`] again.
    pub counts: bool,
}

/// What a [`Settlement`] makes of an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Completed; its error and, unless kept, its payload are erased.
    Complete,
    /// Due again after this delay. It still blocks its line.
    Retry(Duration),
    /// Dead. It leaves its line.
    Dead,
}

impl std::fmt::Debug for NewEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NewEntry")
            .field("receiver", &self.receiver)
            .field("receipt", &self.receipt)
            .finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job")
            .field("ticket", &self.ticket)
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}

/// So that `Arc<dyn InboxStore>` can be chosen at run time.
#[async_trait]
impl<T: InboxStore + ?Sized> InboxStore for Arc<T> {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        (**self).accept(entry).await
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        (**self).claim(request).await
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        (**self).renew(tickets, lease).await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Option<State>>, StoreError> {
        (**self).settle(settlements, keep_payloads).await
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        (**self).wakeups()
    }

    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        (**self).receivers().await
    }

    async fn stats(&self, receiver: &str, with_finished: bool) -> Result<Stats, StoreError> {
        (**self).stats(receiver, with_finished).await
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        (**self).list(receiver, filter).await
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        (**self).holds(key).await
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        (**self).payload(entry).await
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        (**self).replay(entries).await
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        (**self).discard(entries).await
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        (**self).prune(receiver, age, limit).await
    }
}
