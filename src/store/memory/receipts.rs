//! Inline receipts in memory.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use hashbrown::HashMap;

use super::Clock;
use super::completed::Completed;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, StoreError, StoreErrorKind, Terms,
};
use crate::telemetry;

/// Keeps inline receipts in this process's memory.
///
/// A restart loses the receipts, and replicas do not share them. When the store is full, it evicts
/// the oldest completed receipts and logs a warning. It never evicts the receipt of a running
/// delivery.
#[derive(Clone)]
pub struct MemoryStore {
    receipts: Arc<Mutex<Receipts>>,
    clock: Clock,
}

impl MemoryStore {
    /// Creates a store for up to a million receipts. It allocates memory as it fills.
    pub fn new() -> Self {
        Self::with_capacity(1_000_000)
    }

    /// Creates a store for up to this many receipts.
    pub fn with_capacity(receipts: u32) -> Self {
        let receipts = Receipts {
            capacity: receipts as usize,
            ..Receipts::default()
        };
        Self {
            receipts: Arc::new(Mutex::new(receipts)),
            clock: Clock::start(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Receipts> {
        self.receipts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl ReceiptStore for MemoryStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let now = self.clock.now();
        self.lock().claim(receipt, terms.lease, now)
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        let now = self.clock.now();
        let mut receipts = self.lock();
        let Some(held) = receipts.held_by(lease) else {
            return Ok(false);
        };
        held.lease_ends = now.saturating_add(terms.lease);
        Ok(true)
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        let expires_at = self.clock.now().saturating_add(terms.retention);
        let mut receipts = self.lock();
        let Some(held) = receipts.held_by(lease) else {
            return Ok(false);
        };
        let receipt = Receipt::new(lease.key, held.fingerprint);
        receipts.unfinished.remove(&receipt.key);
        if let Some(fingerprint) = receipt.fingerprint {
            receipts.key_by_fingerprint.remove(&fingerprint);
        }
        receipts.completed.push(receipt, expires_at);
        Ok(true)
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        let mut receipts = self.lock();
        let Some(held) = receipts.held_by(lease) else {
            return Ok(false);
        };
        held.token = None;
        receipts.has_failures = true;
        Ok(true)
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        Ok(self.lock().completed.has_key(key))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Receipts {
    capacity: usize,
    completed: Completed,
    unfinished: HashMap<Digest, Unfinished>,
    /// Covers the unfinished receipts only.
    key_by_fingerprint: HashMap<Digest, Digest>,
    last_token: i64,
    /// Whether `unfinished` may hold failed receipts, which can be dropped to make room.
    has_failures: bool,
}

/// A receipt that is running or has failed.
struct Unfinished {
    fingerprint: Option<Digest>,
    attempts: u32,
    /// `None` after a failure.
    token: Option<i64>,
    lease_ends: Duration,
}

impl Receipts {
    fn claim(
        &mut self,
        receipt: Receipt,
        lease: Duration,
        now: Duration,
    ) -> Result<Claim, StoreError> {
        self.completed.remove_expired(now);
        if self.completed.has_key(receipt.key) {
            return Ok(Claim::Duplicate);
        }
        if let Some(fingerprint) = receipt.fingerprint
            && self.completed.has_fingerprint(fingerprint)
        {
            return Ok(Claim::Replay);
        }

        let key = match self.find_unfinished(receipt) {
            Some(key) => key,
            None => {
                self.make_room()?;
                if let Some(fingerprint) = receipt.fingerprint {
                    self.key_by_fingerprint.insert(fingerprint, receipt.key);
                }
                receipt.key
            }
        };
        let unfinished = self.unfinished.entry(key).or_insert(Unfinished {
            fingerprint: receipt.fingerprint,
            attempts: 0,
            token: None,
            lease_ends: now,
        });
        if unfinished.token.is_some() && unfinished.lease_ends > now {
            return Ok(Claim::InProgress);
        }

        self.last_token += 1;
        unfinished.token = Some(self.last_token);
        unfinished.attempts = unfinished.attempts.saturating_add(1);
        unfinished.lease_ends = now.saturating_add(lease);
        Ok(Claim::Granted {
            lease: Lease::new(key, self.last_token),
            attempt: unfinished.attempts,
        })
    }

    /// Returns the key of the unfinished receipt that matches by key, or else by fingerprint.
    fn find_unfinished(&self, receipt: Receipt) -> Option<Digest> {
        if self.unfinished.contains_key(&receipt.key) {
            return Some(receipt.key);
        }
        self.key_by_fingerprint.get(&receipt.fingerprint?).copied()
    }

    fn held_by(&mut self, lease: Lease) -> Option<&mut Unfinished> {
        self.unfinished
            .get_mut(&lease.key)
            .filter(|unfinished| unfinished.token == Some(lease.token))
    }

    fn is_full(&self) -> bool {
        self.completed.len() + self.unfinished.len() >= self.capacity
    }

    fn make_room(&mut self) -> Result<(), StoreError> {
        // Failed receipts go first. Only their counts of attempts are lost, since a redelivery runs
        // either way.
        if self.is_full() && self.has_failures {
            self.remove_failed();
        }
        if self.is_full() {
            if !self.completed.remove_oldest() {
                let error = StoreError::message("the memory store is full of running deliveries");
                return Err(error.with_kind(StoreErrorKind::Full));
            }
            telemetry::evicted();
        }
        Ok(())
    }

    fn remove_failed(&mut self) {
        self.unfinished
            .retain(|_, unfinished| unfinished.token.is_some());
        self.key_by_fingerprint
            .retain(|_, key| self.unfinished.contains_key(key));
        self.unfinished.shrink_to_fit();
        self.key_by_fingerprint.shrink_to_fit();
        self.has_failures = false;
    }
}
