use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use hashbrown::HashMap;

use super::Clock;
use super::completed::Completed;
use crate::store::{Claim, Digest, Lease, Receipt, ReceiptStore, StoreError, Terms};
use crate::telemetry;

/// Inline receipts in this process's memory. A restart forgets them, and replicas do not share them.
///
/// When full, it evicts the oldest completed receipts and logs a warning. It never evicts a running one.
#[derive(Clone)]
pub struct MemoryStore {
    receipts: Arc<Mutex<Receipts>>,
    clock: Clock,
}

#[derive(Default)]
struct Receipts {
    capacity: usize,
    completed: Completed,
    unfinished: HashMap<Digest, Unfinished>,
    key_by_fingerprint: HashMap<Digest, Digest>,
    last_token: i64,
    has_failures: bool,
}

struct Unfinished {
    fingerprint: Option<Digest>,
    attempts: u32,
    /// `None` after a failure.
    token: Option<i64>,
    lease_ends: Duration,
}

impl MemoryStore {
    /// Holds up to a million receipts, in memory that it takes as it fills.
    pub fn new() -> Self {
        Self::with_capacity(1_000_000)
    }

    /// Holds up to this many receipts.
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
        let (now, receipts) = (self.clock.now(), &mut *self.lock());
        receipts.completed.forget_expired(now);
        if receipts.completed.has_key(receipt.key) {
            return Ok(Claim::Duplicate);
        }
        if receipt
            .fingerprint
            .is_some_and(|fingerprint| receipts.completed.has_fingerprint(fingerprint))
        {
            return Ok(Claim::Replay);
        }
        let by_fingerprint = || {
            receipts
                .key_by_fingerprint
                .get(&receipt.fingerprint?)
                .copied()
        };
        let matched = receipts
            .unfinished
            .contains_key(&receipt.key)
            .then_some(receipt.key)
            .or_else(by_fingerprint);
        if matched.is_none() {
            receipts.make_room()?;
            receipts.key_by_fingerprint.extend(
                receipt
                    .fingerprint
                    .map(|fingerprint| (fingerprint, receipt.key)),
            );
        }

        let key = matched.unwrap_or(receipt.key);
        let new = Unfinished {
            fingerprint: receipt.fingerprint,
            attempts: 0,
            token: None,
            lease_ends: now,
        };
        let entry = receipts.unfinished.entry(key).or_insert(new);
        if entry.token.is_some() && entry.lease_ends > now {
            return Ok(Claim::InProgress);
        }
        receipts.last_token += 1;
        entry.attempts = entry.attempts.saturating_add(1);
        (entry.token, entry.lease_ends) =
            (Some(receipts.last_token), now.saturating_add(terms.lease));
        Ok(Claim::Granted {
            lease: Lease {
                key,
                token: receipts.last_token,
            },
            attempt: entry.attempts,
        })
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        let lease_ends = self.clock.now().saturating_add(terms.lease);
        Ok(self
            .lock()
            .held(lease)
            .map(|entry| entry.lease_ends = lease_ends)
            .is_some())
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        let (now, mut receipts) = (self.clock.now(), self.lock());
        let Some(fingerprint) = receipts.held(lease).map(|entry| entry.fingerprint) else {
            return Ok(false);
        };
        receipts.unfinished.remove(&lease.key);
        fingerprint.and_then(|fingerprint| receipts.key_by_fingerprint.remove(&fingerprint));
        receipts.completed.push(
            Receipt {
                key: lease.key,
                fingerprint,
            },
            now.saturating_add(terms.retention),
        );
        Ok(true)
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        let mut receipts = self.lock();
        let was_held = receipts
            .held(lease)
            .map(|entry| entry.token = None)
            .is_some();
        receipts.has_failures |= was_held;
        Ok(was_held)
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        Ok(self.lock().completed.has_key(key))
    }
}

impl Receipts {
    fn held(&mut self, lease: Lease) -> Option<&mut Unfinished> {
        self.unfinished
            .get_mut(&lease.key)
            .filter(|entry| entry.token == Some(lease.token))
    }

    fn is_full(&self) -> bool {
        self.completed.len() + self.unfinished.len() >= self.capacity
    }

    fn make_room(&mut self) -> Result<(), StoreError> {
        // Forgetting a failure loses only its count of attempts: a redelivery runs either way.
        if self.is_full() && std::mem::take(&mut self.has_failures) {
            self.unfinished.retain(|_, entry| entry.token.is_some());
            self.key_by_fingerprint
                .retain(|_, key| self.unfinished.contains_key(key));
            self.unfinished.shrink_to_fit();
            self.key_by_fingerprint.shrink_to_fit();
        }
        if self.is_full() {
            if !self.completed.forget_oldest() {
                return Err(StoreError::new(
                    "the memory store is full of running deliveries",
                ));
            }
            telemetry::evicted();
        }
        Ok(())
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
