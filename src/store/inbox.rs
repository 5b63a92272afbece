//! The contract for a durable inbox.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::{
    Digest, Entry, Filter, Job, JobRequest, Receipt, Settlement, State, Stats, StoreError, Summary,
    Ticket,
};

/// Stores deliveries until workers have handled them, and keeps their receipts afterwards.
///
/// Every method that changes something must be atomic, and must return only once the change is
/// durable. Leases and delays are measured by the store's own clock. The caller takes care of the
/// retry policy, compression and encryption.
///
/// Entries with the same ordering key ([`NewEntry::line`]) run one at a time, in the order in which
/// they were queued. Only the first pending one is ever due.
///
/// Test your implementation with `testing::conformance::inbox`.
#[async_trait]
pub trait InboxStore: Send + Sync + 'static {
    /// Stores a delivery, unless its receipt matches an existing entry.
    ///
    /// If the key or the fingerprint matches a completed or discarded entry, nothing changes.
    /// Otherwise a match on the key takes precedence over a match on the fingerprint.
    ///
    /// The matching entry keeps its payload. If it is failed or dead, or its lease has expired, it
    /// becomes due and its attempts are reset to zero. A dead entry is queued behind the others
    /// with its ordering key.
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError>;

    /// Claims entries that are due or whose lease has expired, starting with the most overdue.
    ///
    /// Each claimed entry gets a new token, and its attempts go up by one.
    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError>;

    /// Extends each ticket's lease to `lease` from now. Returns whether each ticket is still valid.
    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError>;

    /// Records how attempts ended, and invalidates their tickets.
    ///
    /// Returns each entry's new state, or `None` if its ticket was not valid. If the handler has
    /// completed an entry in a transaction, the entry stays completed whatever its settlement says.
    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Option<State>>, StoreError>;

    /// Returns a channel that changes when there may be new work.
    ///
    /// Workers also poll, so a store does not have to report every change.
    fn wakeups(&self) -> watch::Receiver<()>;

    /// Returns the sorted names of the inboxes that have entries in this store.
    async fn receivers(&self) -> Result<Vec<String>, StoreError>;

    /// Counts the entries of the inbox named `receiver`.
    ///
    /// If `with_finished` is false, the store may save time by leaving out completed and discarded
    /// entries.
    async fn stats(&self, receiver: &str, with_finished: bool) -> Result<Stats, StoreError>;

    /// Lists the matching entries of the inbox named `receiver`, sorted by `(received_at, number)`.
    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError>;

    /// Returns whether an entry with this key exists, in any state.
    async fn holds(&self, key: Digest) -> Result<bool, StoreError>;

    /// Returns an entry's payload, or `None` if it has been erased.
    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError>;

    /// Makes entries due again and resets their attempts to zero. Returns how many changed.
    ///
    /// This applies to failed and dead entries, and to completed entries that still have their
    /// payload. A failed entry keeps its place among those with its ordering key. The others are
    /// queued at the back, in the order given.
    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError>;

    /// Discards entries and erases their payloads. Returns how many changed.
    ///
    /// This applies to received, failed and dead entries.
    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError>;

    /// Deletes up to `limit` entries that were completed or discarded at least `age` ago. Returns
    /// how many it deleted.
    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError>;
}

/// A delivery to be stored by [`InboxStore::accept`].
#[derive(Clone)]
#[non_exhaustive]
pub struct NewEntry {
    /// The inbox's name.
    pub receiver: String,
    /// The digests that identify the delivery.
    pub receipt: Receipt,
    /// A hash of the delivery's ordering key, if it has one. Entries with the same hash run one at
    /// a time, in the order in which they arrived.
    pub line: Option<Digest>,
    /// The facts that lists show about the delivery.
    pub summary: Summary,
    /// The encoded delivery. It is already compressed, and the store does not look inside it.
    pub payload: Bytes,
    /// Whether the inbox has room for another entry. If it is false and the receipt matches no
    /// entry, the store must store nothing and return [`Admission::Full`].
    pub has_room: bool,
}

impl fmt::Debug for NewEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewEntry")
            .field("receiver", &self.receiver)
            .field("receipt", &self.receipt)
            .finish_non_exhaustive()
    }
}

/// What [`InboxStore::accept`] did with a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Admission {
    /// The delivery is new, and was stored.
    Stored,
    /// The delivery matches an unfinished entry. That entry is pending.
    Known,
    /// The key matches a completed or discarded entry.
    Duplicate,
    /// The fingerprint matches a completed or discarded entry, and the key does not.
    Replay,
    /// The delivery is new, and was not stored because the inbox is full.
    Full,
}

/// Lets a program choose its store at run time, as an `Arc<dyn InboxStore>`.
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
