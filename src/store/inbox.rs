//! The contract for a durable inbox.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::{
    Digest, InboxAdmin, Job, JobRequest, Receipt, Settled, Settlement, Stats, StoreError, Summary,
    Ticket,
};

/// Stores deliveries until workers have handled them, and keeps their receipts afterwards.
///
/// This trait has what a queue needs. [`InboxAdmin`] has what an operator asks.
///
/// Every method that changes something must be atomic, and must return only once the change is
/// durable. Leases and delays are measured by the store's own clock. The caller takes care of the
/// retry policy, compression and encryption.
///
/// Entries with the same [ordering key](NewEntry::ordering_key) run one at a time, in the order in
/// which they were queued. Only the first pending one is ever due.
///
/// Test your implementation with `testing::conformance::inbox`.
#[async_trait]
pub trait InboxStore: InboxAdmin {
    /// Stores a delivery, unless its receipt matches an existing entry.
    ///
    /// If the key or the fingerprint matches a completed or discarded entry, nothing changes.
    /// Otherwise a match on the key takes precedence over a match on the fingerprint.
    ///
    /// The matching entry keeps its payload. If it is failed or dead, or its lease has expired, it
    /// becomes due and its attempts are reset to zero. A dead entry is queued behind the others
    /// with its ordering key.
    ///
    /// The sender is told that a matching entry is safe, so that entry must be durable too.
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError>;

    /// Claims entries that are due or whose lease has expired, starting with the most overdue.
    ///
    /// Each claimed entry gets the request's token, and its attempts go up by one.
    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError>;

    /// Undoes a claim whose answer was lost, by settling each entry that still has its token with
    /// [`Next::Release`](super::Next::Release). One that is completed already is only made due, so that
    /// a later claim settles it.
    ///
    /// A worker calls this after every claim that failed, and claims again only once it succeeds.
    async fn release(&self, receiver: &str, token: i64) -> Result<(), StoreError>;

    /// Returns an entry's payload, or `None` if it has been erased.
    ///
    /// An error of the kind [`Damaged`](super::StoreErrorKind::Damaged) makes a worker turn the
    /// entry into a dead letter.
    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError>;

    /// Extends each ticket's lease to `lease` from now. Returns whether each ticket is still valid.
    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError>;

    /// Records how attempts ended, and invalidates their tickets. Returns a result for each.
    ///
    /// If the handler has completed an entry in a transaction, the entry stays completed whatever
    /// its settlement says.
    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError>;

    /// Counts the pending and dead entries of the inbox named `receiver`.
    ///
    /// It is called every few seconds, so a store should not read its finished entries for this.
    /// The counts of those are ignored.
    async fn backlog(&self, receiver: &str) -> Result<Stats, StoreError>;

    /// Returns a channel that changes when there may be new work.
    ///
    /// Workers also poll, so a store does not have to report every change.
    fn wakeups(&self) -> watch::Receiver<()>;

    /// Does the upkeep that workers ask for every few seconds, which is to
    /// [prune](InboxAdmin::prune) up to `limit` entries that are past their retention.
    ///
    /// Nobody watches this call, so a store may hold back when it doubts its clock. It may also do
    /// other work in small steps. Workers call again at once if the result is `limit` or more.
    async fn expire(
        &self,
        receiver: &str,
        retention: Duration,
        limit: u32,
    ) -> Result<u64, StoreError> {
        self.prune(receiver, retention, limit).await
    }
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
    pub ordering_key: Option<Digest>,
    /// The facts that lists show about the delivery.
    pub summary: Summary,
    /// The encoded delivery. It is already compressed, and the store does not look inside it.
    pub payload: Bytes,
    /// Names the key that the payload is encrypted with, for [`JobRequest::skipped_keys`].
    pub key_id: Option<[u8; 8]>,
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

    async fn release(&self, receiver: &str, token: i64) -> Result<(), StoreError> {
        (**self).release(receiver, token).await
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        (**self).payload(entry).await
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        (**self).renew(tickets, lease).await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError> {
        (**self).settle(settlements, keep_payloads).await
    }

    async fn backlog(&self, receiver: &str) -> Result<Stats, StoreError> {
        (**self).backlog(receiver).await
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        (**self).wakeups()
    }

    async fn expire(
        &self,
        receiver: &str,
        retention: Duration,
        limit: u32,
    ) -> Result<u64, StoreError> {
        (**self).expire(receiver, retention, limit).await
    }
}
