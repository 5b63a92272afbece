//! The cap on pending entries.
//!
//! A counter in the store would make every commit queue for one row. So each process counts the
//! store's backlog now and then, adds what it has stored since, and counts again before it refuses.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::store::{InboxStore, StoreError};

pub(super) struct Backlog {
    cap: Load,
    estimate: Mutex<Estimate>,
    /// Held while counting, so that requests share one count.
    last_count: tokio::sync::Mutex<Option<Count>>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    entries: u64,
    bytes: u64,
}

#[derive(Default)]
struct Estimate {
    counted: Load,
    stored_since: Load,
    on_their_way: Load,
    /// `None` before the first count.
    stale_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Count {
    began: Instant,
    took: Duration,
}

impl Backlog {
    pub(super) fn new(entries: u64, bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            cap: Load { entries, bytes },
            estimate: Mutex::default(),
            last_count: tokio::sync::Mutex::default(),
        })
    }

    /// A place for a body of `size`, or `None` when the inbox is full.
    pub(super) async fn reserve(
        self: &Arc<Self>,
        store: &Arc<dyn InboxStore>,
        name: &str,
        size: u64,
    ) -> Result<Option<Place<'_>>, StoreError> {
        let now = Instant::now();
        let Some(place) = self.try_reserve(size) else {
            self.count(&**store, name, now).await?;
            return Ok(self.try_reserve(size));
        };
        let mut estimate = self.lock();
        if estimate.stale_at.is_some_and(|stale_at| stale_at < now) {
            estimate.stale_at = Some(now + Duration::from_secs(5));
            let (backlog, store, name) = (self.clone(), store.clone(), name.to_owned());
            tokio::spawn(async move {
                backlog
                    .count(&*store, &name, now)
                    .await
                    .inspect_err(StoreError::report)
            });
        }
        Ok(Some(place))
    }

    fn try_reserve(&self, size: u64) -> Option<Place<'_>> {
        let (mut estimate, load) = (
            self.lock(),
            Load {
                entries: 1,
                bytes: size,
            },
        );
        let total = estimate
            .counted
            .plus(estimate.stored_since)
            .plus(estimate.on_their_way)
            .plus(load);
        if estimate.stale_at.is_none()
            || total.entries > self.cap.entries
            || total.bytes > self.cap.bytes
        {
            return None;
        }
        estimate.on_their_way = estimate.on_their_way.plus(load);
        Some(Place {
            backlog: self,
            load,
        })
    }

    async fn count(
        &self,
        store: &dyn InboxStore,
        name: &str,
        asked_at: Instant,
    ) -> Result<(), StoreError> {
        let mut last = self.last_count.lock().await;
        // Counting a huge backlog is slow, and must not become all that the store does.
        let is_recent = |count: Count| {
            count.took > Duration::from_millis(20) && count.began.elapsed() < count.took * 10
        };
        if last.is_some_and(|count| count.began >= asked_at || is_recent(count)) {
            return Ok(());
        }
        let (began, stored_before) = (Instant::now(), self.lock().stored_since);
        let stats = store.stats(name, false).await?;
        let (took, mut estimate) = (began.elapsed(), self.lock());
        estimate.counted = Load {
            entries: stats.pending(),
            bytes: stats.pending_bytes(),
        };
        estimate.stored_since = estimate.stored_since.minus(stored_before);
        estimate.stale_at = Some(Instant::now() + (took * 100).max(Duration::from_secs(5)));
        *last = Some(Count { began, took });
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Estimate> {
        self.estimate.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Room for one entry, given back when dropped unfilled.
pub(super) struct Place<'a> {
    backlog: &'a Backlog,
    load: Load,
}

impl Place<'_> {
    pub(super) fn fill(self) {
        let mut estimate = self.backlog.lock();
        estimate.stored_since = estimate.stored_since.plus(self.load);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut estimate = self.backlog.lock();
        estimate.on_their_way = estimate.on_their_way.minus(self.load);
    }
}

impl Load {
    fn plus(self, other: Self) -> Self {
        Self {
            entries: self.entries + other.entries,
            bytes: self.bytes + other.bytes,
        }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            entries: self.entries - other.entries,
            bytes: self.bytes - other.bytes,
        }
    }
}
