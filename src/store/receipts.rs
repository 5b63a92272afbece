//! The contract for inline deduplication.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::error::StoreError;

/// Records which deliveries are running and which have completed.
///
/// Each method is one atomic step, judged by the store's own clock. Check an implementation with
/// `testing::conformance::receipts`.
#[async_trait]
pub trait ReceiptStore: Send + Sync + 'static {
    /// Starts an attempt, unless the delivery has completed or is running.
    ///
    /// A completed match on either digest suppresses the request and changes nothing. Otherwise the
    /// key's match wins, then the fingerprint's; receipts never merge. A match that has failed, or
    /// whose lease has run out, is claimed again under a fresh token.
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError>;

    /// Makes the lease end [`Terms::lease`] from now.
    ///
    /// Like `complete` and `fail`, this returns false once the token is replaced or spent. A lease
    /// that has merely run out is still good.
    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError>;

    /// Marks the receipt completed, for at least [`Terms::retention`], and spends the token.
    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError>;

    /// Lets a redelivery run at once, and spends the token.
    async fn fail(&self, lease: Lease) -> Result<bool, StoreError>;

    /// Whether the receipt with this key has completed.
    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError>;
}

/// So that `Arc<dyn ReceiptStore>` can be chosen at run time.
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

/// The two ways to recognise a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Receipt {
    /// A hash of the receiver's name, the sender, the tenant, the event, the delivery id and the installation.
    pub key: Digest,
    /// A hash of the receiver's name, the sender, the tenant, the event and the MAC, for bytes that cannot honestly repeat.
    pub fingerprint: Option<Digest>,
}

/// A hash that displays as hex. Digests that can meet in one receipt share their first two bytes,
/// so a sharded store can keep them together.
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

/// How long a claim and its receipt last.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Terms {
    /// How long an attempt may go without renewing before another may take over.
    pub lease: Duration,
    /// How long to remember the receipt. The store forgets old ones by itself.
    pub retention: Duration,
}

impl Default for Terms {
    /// A crash is recovered from in 30 seconds. 30 days is well past the 7 that redelivery reaches back.
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            retention: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

/// The answer to [`ReceiptStore::claim`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// Run the delivery.
    Granted {
        /// What renews, completes or fails this attempt.
        lease: Lease,
        /// How often the receipt has been claimed, this time included.
        attempt: u32,
    },
    /// Another attempt holds a lease that has not run out.
    InProgress,
    /// The key matches a completed receipt.
    Duplicate,
    /// Only the fingerprint matches a completed receipt.
    Replay,
}

/// One attempt's hold on a receipt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    /// The key of the receipt that was claimed; not the request's when only the fingerprint matched.
    pub key: Digest,
    /// Different for every claim.
    pub token: i64,
}
