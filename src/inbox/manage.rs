//! What an operator does with an inbox. These calls have no timeout: a large inbox takes a while.

use std::time::Duration;

use super::settings::Inbox;
use crate::delivery::Delivery;
use crate::runtime::offload;
use crate::store::{Entry, Filter, Stats, StoreError};

/// Rows in one transaction: few enough that a waiting delivery does not notice.
const BATCH: u32 = 500;

impl Inbox {
    /// Counts by state, and the age of the oldest pending entry.
    pub async fn stats(&self) -> Result<Stats, StoreError> {
        self.settings.store.stats(self.name(), true).await
    }

    /// One page of entries, oldest first. [`Filter::after`](Filter::after()) asks for the next.
    pub async fn list(&self, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        self.settings.store.list(self.name(), filter).await
    }

    /// An entry's delivery, unless its payload has been erased.
    pub async fn show(&self, entry: &Entry) -> Result<Option<Delivery>, StoreError> {
        let Some(record) = self.settings.store.payload(entry.number).await? else {
            return Ok(None);
        };
        let (codec, key) = (self.settings.codec.clone(), entry.key);
        offload(entry.summary.size as usize, move || {
            codec.decode(&record, key)
        })
        .await
        .map(|facts| Some(Delivery::new(facts)))
        .map_err(StoreError::new)
    }

    /// Runs failed and dead entries again with a fresh retry budget, and completed ones whose payload
    /// was [kept](Self::keep_payloads). Others are left alone. Returns how many will run.
    pub async fn replay(&self, entries: &[Entry]) -> Result<u64, StoreError> {
        let mut replayed = 0;
        for batch in batches(entries) {
            replayed += self.settings.store.replay(&batch).await?;
        }
        Ok(replayed)
    }

    /// Gives up received, failed and dead entries for good: their payloads are erased and their
    /// redeliveries suppressed. Others are left alone. Returns how many were discarded.
    pub async fn discard(&self, entries: &[Entry]) -> Result<u64, StoreError> {
        let mut discarded = 0;
        for batch in batches(entries) {
            discarded += self.settings.store.discard(&batch).await?;
        }
        Ok(discarded)
    }

    /// Forgets entries that finished at least `age` ago, so a redelivery of one would run again.
    /// Workers do this by themselves after the [retention](Self::retention). Returns how many.
    pub async fn prune(&self, age: Duration) -> Result<u64, StoreError> {
        let mut pruned = 0;
        loop {
            let batch = self.settings.store.prune(self.name(), age, BATCH).await?;
            pruned += batch;
            if batch < BATCH.into() {
                return Ok(pruned);
            }
        }
    }

    /// Sets the gauges for backlog, oldest pending age and dead letters. Call it before each scrape,
    /// from a process that is up even when the workers are not.
    #[cfg(feature = "metrics")]
    pub async fn record_metrics(&self) -> Result<(), StoreError> {
        let stats = crate::store::timed(
            self.settings.store_timeout,
            self.settings.store.stats(self.name(), false),
        )
        .await?;
        let set = |gauge: &'static str, value: f64| {
            metrics::gauge!(gauge, "inbox" => self.settings.name.clone()).set(value)
        };
        set("webhook_backlog", stats.pending() as f64);
        set("webhook_backlog_bytes", stats.pending_bytes() as f64);
        set(
            "webhook_oldest_pending_seconds",
            stats.oldest_pending().unwrap_or_default().as_secs_f64(),
        );
        set(
            "webhook_dead_letters",
            stats.count(crate::store::State::Dead) as f64,
        );
        Ok(())
    }
}

impl Inbox {
    pub(crate) fn decode(
        &self,
        record: &[u8],
        key: crate::store::Digest,
    ) -> Result<Delivery, super::Unreadable> {
        self.settings.codec.decode(record, key).map(Delivery::new)
    }
}

fn batches(entries: &[Entry]) -> impl Iterator<Item = Vec<i64>> + Send {
    let numbers = |batch: &[Entry]| batch.iter().map(|entry| entry.number).collect();
    entries
        .chunks(BATCH as usize)
        .map(numbers)
        .collect::<Vec<_>>()
        .into_iter()
}
