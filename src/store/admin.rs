//! The contract for inspecting and managing an inbox.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Digest, Entry, Filter, Stats, StoreError};

/// What an operator asks of an inbox's store. [`InboxStore`](super::InboxStore) has what a queue
/// needs.
///
/// Every method that changes something must be atomic, and must return only once the change is
/// durable.
#[async_trait]
pub trait InboxAdmin: Send + Sync + 'static {
    /// Returns the sorted names of the inboxes that have stored a delivery. It may leave out those
    /// that have no entries left.
    async fn receivers(&self) -> Result<Vec<String>, StoreError>;

    /// Counts the entries of the inbox named `receiver`, in every state.
    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError>;

    /// Lists the matching entries of the inbox named `receiver`, sorted by `(received_at, number)`.
    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError>;

    /// Returns whether an entry with this key exists, in any state.
    async fn holds(&self, key: Digest) -> Result<bool, StoreError>;

    /// Makes entries due again and resets their attempts to zero. Returns how many changed.
    ///
    /// This applies to failed and dead entries, and to completed entries that are settled and still
    /// have their payload. A failed entry keeps its place among those with its ordering key. The
    /// others are queued at the back, in the order given.
    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError>;

    /// Discards entries and erases their payloads. Returns how many changed.
    ///
    /// This applies to received, failed and dead entries.
    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError>;

    /// Deletes up to `limit` entries that were completed or discarded at least `age` ago. Returns
    /// how many it deleted.
    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError>;
}

#[async_trait]
impl<T: InboxAdmin + ?Sized> InboxAdmin for Arc<T> {
    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        (**self).receivers().await
    }

    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError> {
        (**self).stats(receiver).await
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        (**self).list(receiver, filter).await
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        (**self).holds(key).await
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
