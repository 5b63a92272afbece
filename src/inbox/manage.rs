//! What an operator does with an inbox. A large inbox is slow, so the store sets these deadlines.

use std::time::Duration;

use super::settings::Inbox;
use crate::delivery::Delivery;
use crate::runtime::offload;
use crate::store::{Entry, Filter, Stats, StoreError};

/// The most entries in one transaction. It is small so that new deliveries are not held up.
pub(super) const BATCH: u32 = 500;

impl Inbox {
    /// Counts the entries in each state, and finds the age of the oldest pending one.
    pub async fn stats(&self) -> Result<Stats, StoreError> {
        self.store().stats(self.name()).await
    }

    /// Returns a page of entries, oldest first. [`Filter::after`](Filter::after()) gets the next.
    pub async fn list(&self, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        self.store().list(self.name(), filter).await
    }

    /// Returns an entry's delivery, or `None` if its payload has been erased.
    pub async fn show(&self, entry: &Entry) -> Result<Option<Delivery>, StoreError> {
        let Some(record) = self.store().payload(entry.number).await? else {
            return Ok(None);
        };
        let codec = self.settings.codec.clone();
        let key = entry.key;
        let size = entry.summary.size as usize;
        match offload(size, move || codec.decode(&record, key)).await {
            Ok(facts) => Ok(Some(Delivery::new(facts))),
            Err(unreadable) => Err(unreadable.into()),
        }
    }

    /// Makes entries run again with their attempts reset to zero, and returns how many will run.
    ///
    /// This applies to failed and dead entries, and to completed ones whose payload was
    /// [kept](Self::keep_payloads). Others are left alone.
    pub async fn replay(&self, entries: &[Entry]) -> Result<u64, StoreError> {
        let mut replayed = 0;
        for batch in entries.chunks(BATCH as usize) {
            replayed += self.store().replay(&numbers(batch)).await?;
        }
        Ok(replayed)
    }

    /// Discards entries permanently, and returns how many were discarded.
    ///
    /// Their payloads are erased, and their redeliveries are treated as duplicates. This applies to
    /// received, failed and dead entries. Others are left alone.
    pub async fn discard(&self, entries: &[Entry]) -> Result<u64, StoreError> {
        let mut discarded = 0;
        for batch in entries.chunks(BATCH as usize) {
            discarded += self.store().discard(&numbers(batch)).await?;
        }
        Ok(discarded)
    }

    /// Deletes the entries that finished at least `age` ago, and returns how many there were.
    ///
    /// A redelivery of a deleted entry runs again. Workers prune by themselves once the
    /// [retention](Self::retention) has passed.
    pub async fn prune(&self, age: Duration) -> Result<u64, StoreError> {
        let mut pruned = 0;
        loop {
            let batch = self.store().prune(self.name(), age, BATCH).await?;
            pruned += batch;
            if batch < u64::from(BATCH) {
                return Ok(pruned);
            }
        }
    }

    /// Sets the gauges for the backlog, the age of its oldest entry, and the dead letters.
    ///
    /// Call it before each scrape, in a process that stays up when the workers are down. It gives
    /// up after the [store timeout](Self::store_timeout).
    #[cfg(feature = "metrics")]
    pub async fn record_metrics(&self) -> Result<(), StoreError> {
        let stats = self.pending_stats().await?;
        crate::telemetry::record_backlog(self.name(), &stats);
        Ok(())
    }
}

fn numbers(entries: &[Entry]) -> Vec<i64> {
    entries.iter().map(|entry| entry.number).collect()
}
