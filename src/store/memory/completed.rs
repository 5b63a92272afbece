//! Completed receipts, oldest first, in about 60 bytes each.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::Duration;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::store::{Digest, Receipt};

#[derive(Default)]
pub(super) struct Completed {
    ring: Ring,
    by_key: Index,
    by_fingerprint: Index,
}

/// Entries are numbered as they join, so an index needs four bytes for one rather than its digest.
#[derive(Default)]
struct Ring {
    entries: VecDeque<(Receipt, ExpirySeconds)>,
    first_number: u32,
}

type ExpirySeconds = u32;

#[derive(Default)]
struct Index {
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Completed {
    pub(super) fn len(&self) -> usize {
        self.ring.entries.len()
    }

    pub(super) fn has_key(&self, key: Digest) -> bool {
        self.by_key
            .contains(key, |number| self.ring.get(number).key == key)
    }

    pub(super) fn has_fingerprint(&self, fingerprint: Digest) -> bool {
        self.by_fingerprint.contains(fingerprint, |number| {
            self.ring.get(number).fingerprint == Some(fingerprint)
        })
    }

    pub(super) fn push(&mut self, receipt: Receipt, expires: Duration) {
        let number = self.ring.first_number.wrapping_add(self.len() as u32);
        self.ring
            .entries
            .push_back((receipt, expires.as_secs().try_into().unwrap_or(u32::MAX)));
        self.by_key
            .insert(number, |number| Some(self.ring.get(number).key));
        self.by_fingerprint
            .insert(number, |number| self.ring.get(number).fingerprint);
    }

    /// Forgets a few at a time, so that no request pays for a whole burst.
    pub(super) fn forget_expired(&mut self, now: Duration) {
        for _ in 0..4 {
            if self
                .ring
                .entries
                .front()
                .is_some_and(|&(_, expires)| u64::from(expires) < now.as_secs())
            {
                self.forget_oldest();
            }
        }
    }

    pub(super) fn forget_oldest(&mut self) -> bool {
        let Some((receipt, _)) = self.ring.entries.pop_front() else {
            return false;
        };
        self.by_key
            .remove(self.ring.first_number, Some(receipt.key));
        self.by_fingerprint
            .remove(self.ring.first_number, receipt.fingerprint);
        self.ring.first_number = self.ring.first_number.wrapping_add(1);
        true
    }
}

impl Ring {
    fn get(&self, number: u32) -> &Receipt {
        &self.entries[number.wrapping_sub(self.first_number) as usize].0
    }
}

impl Index {
    fn contains(&self, digest: Digest, has_digest: impl Fn(u32) -> bool) -> bool {
        self.numbers
            .find(self.hasher.hash_one(Some(digest)), |&number| {
                has_digest(number)
            })
            .is_some()
    }

    fn insert(&mut self, number: u32, digest_of: impl Fn(u32) -> Option<Digest>) {
        let hash = |&number: &u32| self.hasher.hash_one(digest_of(number));
        if digest_of(number).is_some() {
            self.numbers.insert_unique(hash(&number), number, hash);
        }
    }

    fn remove(&mut self, number: u32, digest: Option<Digest>) {
        if let Ok(entry) = self
            .numbers
            .find_entry(self.hasher.hash_one(digest), |&found| found == number)
        {
            entry.remove();
        }
    }
}
