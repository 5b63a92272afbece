//! The contract for inline deduplication.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::error::StoreError;

/// Records which deliveries are running and which have completed.
///
/// Every method must be atomic. Leases are measured by the store's own clock. Test your
/// implementation with `testing::conformance::receipts`.
#[async_trait]
pub trait ReceiptStore: Send + Sync + 'static {
    /// Starts an attempt, unless the delivery has completed or is running.
    ///
    /// If the key or the fingerprint matches a completed receipt, nothing changes. Otherwise a
    /// match on the key takes precedence over a match on the fingerprint, and two receipts are
    /// never merged. If the matching receipt has failed or its lease has expired, it is claimed
    /// again with a new token.
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError>;

    /// Extends the lease to [`Terms::lease`] from now.
    ///
    /// Returns false if the token is not valid, as `complete` and `fail` do. A token is valid until
    /// it is passed to one of those two or another claim replaces it, even if its lease expires.
    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError>;

    /// Marks the receipt as completed, and keeps it for at least [`Terms::retention`].
    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError>;

    /// Marks the receipt as failed, so that a redelivery can run at once.
    async fn fail(&self, lease: Lease) -> Result<bool, StoreError>;

    /// Returns whether the receipt with this key has completed.
    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError>;
}

/// Lets a program choose its store at run time, as an `Arc<dyn ReceiptStore>`.
#[async_trait]
impl<T: ReceiptStore + ?Sized> ReceiptStore for Arc<T> {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        (**self).claim(receipt, terms).await
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        (**self).renew(lease, terms).await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        (**self).complete(lease, terms).await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        (**self).fail(lease).await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        (**self).is_completed(key).await
    }
}

/// The two digests that identify a delivery.
///
/// Both cover the receiver's name, the sender, the tenant and the event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// Identifies the delivery by its id and its installation.
    pub key: Digest,
    /// Identifies the delivery by its signature, which catches a replay under a new id. It is
    /// `None` if the sender may legitimately send the same bytes twice.
    pub fingerprint: Option<Digest>,
}

impl Receipt {
    /// Creates a receipt from its digests.
    pub const fn new(key: Digest, fingerprint: Option<Digest>) -> Self {
        Self { key, fingerprint }
    }
}

/// A 16-byte hash, which displays as hex.
///
/// Digests that can belong to the same receipt have the same first two bytes, so a sharded store
/// can keep them on one shard.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 16]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(const_hex::Buffer::<16>::new().format(&self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How long a lease lasts, and how long a receipt is kept.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Terms {
    /// How long an attempt can go without renewing its lease before another may take over.
    pub lease: Duration,
    /// How long to keep the receipt. The store deletes older receipts by itself.
    pub retention: Duration,
}

impl Default for Terms {
    /// A lease of 30 seconds and a retention of 30 days, which is well beyond the 7 days in which a
    /// delivery can be redelivered.
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            retention: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

/// The result of [`ReceiptStore::claim`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// The caller may run the delivery.
    Granted {
        /// Pass this to the store to renew, complete or fail the attempt.
        lease: Lease,
        /// The number of times that the receipt has been claimed, including this one.
        attempt: u32,
    },
    /// Another attempt holds a lease that has not expired.
    InProgress,
    /// The key matches a completed receipt.
    Duplicate,
    /// The fingerprint matches a completed receipt, and the key does not.
    Replay,
}

/// Proves that an attempt holds a receipt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// The key of the receipt that was claimed. It differs from the request's key if only the
    /// fingerprint matched.
    pub key: Digest,
    /// The fencing token, which is different for every claim.
    pub token: i64,
}

impl Lease {
    /// Creates a lease on the receipt with this key.
    pub const fn new(key: Digest, token: i64) -> Self {
        Self { key, token }
    }
}
