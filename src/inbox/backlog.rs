//! The limit on pending entries.
//!
//! A counter in the store would make every commit wait for the same row. Instead, each process
//! counts the backlog now and then and adds what it has stored since. It counts again before it
//! refuses a delivery.

use std::ops::{Add, Sub};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::settings::Inbox;
use crate::store::StoreError;

/// The shortest time between two counts while there is room.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

/// Counting a huge backlog is slow, and must not become all that the store does. A count that takes
/// longer than this is reused for a multiple of the time that it took.
const SLOW_COUNT: Duration = Duration::from_millis(20);
const REUSE_FACTOR_WHEN_FULL: u32 = 10;
const REUSE_FACTOR_WITH_ROOM: u32 = 100;
const LONGEST_REUSE: Duration = Duration::from_secs(60);

pub(super) struct Backlog {
    limit: Load,
    estimate: Mutex<Estimate>,
    /// Locked during a count, so that concurrent requests share it.
    last_count: tokio::sync::Mutex<Option<Count>>,
}

impl Backlog {
    pub(super) fn new(entries: u64, bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            limit: Load { entries, bytes },
            estimate: Mutex::default(),
            last_count: tokio::sync::Mutex::default(),
        })
    }

    /// Reserves room for a body of `size` bytes. Returns `None` if the inbox is full.
    pub(super) async fn reserve(
        self: &Arc<Self>,
        inbox: &Inbox,
        size: u64,
    ) -> Result<Option<Reservation<'_>>, StoreError> {
        let now = Instant::now();
        if let Some(reservation) = self.try_reserve(size) {
            self.refresh_if_stale(inbox, now);
            return Ok(Some(reservation));
        }
        self.count(inbox, now).await?;
        Ok(self.try_reserve(size))
    }

    fn try_reserve(&self, size: u64) -> Option<Reservation<'_>> {
        let load = Load {
            entries: 1,
            bytes: size,
        };
        let mut estimate = self.estimate();
        let has_counted = estimate.stale_at.is_some();
        let total = estimate.counted + estimate.stored_since + estimate.reserved + load;
        if !has_counted || total.entries > self.limit.entries || total.bytes > self.limit.bytes {
            return None;
        }
        estimate.reserved = estimate.reserved + load;
        Some(Reservation {
            backlog: self,
            load,
        })
    }

    /// Counts in the background, so that no request waits for it.
    fn refresh_if_stale(self: &Arc<Self>, inbox: &Inbox, now: Instant) {
        let mut estimate = self.estimate();
        if estimate.stale_at.is_none_or(|stale_at| now <= stale_at) {
            return;
        }
        estimate.stale_at = Some(now + REFRESH_INTERVAL);
        let backlog = self.clone();
        let inbox = inbox.clone();
        tokio::spawn(async move {
            if let Err(error) = backlog.count(&inbox, now).await {
                error.report();
            }
        });
    }

    /// Counts the backlog, unless the last count is good enough for a request made at `asked_at`.
    async fn count(&self, inbox: &Inbox, asked_at: Instant) -> Result<(), StoreError> {
        let mut last_count = self.last_count.lock().await;
        if last_count.is_some_and(|count| count.is_reusable(asked_at)) {
            return Ok(());
        }
        let began = Instant::now();
        let stored_before = self.estimate().stored_since;
        let stats = inbox.pending_stats().await?;
        let took = began.elapsed();
        *last_count = Some(Count { began, took });

        let mut estimate = self.estimate();
        estimate.counted = Load {
            entries: stats.pending(),
            bytes: stats.pending_bytes(),
        };
        estimate.stored_since = estimate.stored_since - stored_before;
        let fresh_for = (took * REUSE_FACTOR_WITH_ROOM).clamp(REFRESH_INTERVAL, LONGEST_REUSE);
        estimate.stale_at = Some(Instant::now() + fresh_for);
        Ok(())
    }

    fn estimate(&self) -> MutexGuard<'_, Estimate> {
        self.estimate.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Room for one entry. It is given back if it is dropped without a commit.
pub(super) struct Reservation<'a> {
    backlog: &'a Backlog,
    load: Load,
}

impl Reservation<'_> {
    /// Notes that the entry has been stored.
    pub(super) fn commit(self) {
        let mut estimate = self.backlog.estimate();
        estimate.stored_since = estimate.stored_since + self.load;
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut estimate = self.backlog.estimate();
        estimate.reserved = estimate.reserved - self.load;
    }
}

#[derive(Default)]
struct Estimate {
    /// What the store held at the last count.
    counted: Load,
    /// What this process has stored since that count began.
    stored_since: Load,
    /// What this process is storing right now.
    reserved: Load,
    /// When to count again. It is `None` before the first count.
    stale_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Count {
    began: Instant,
    took: Duration,
}

impl Count {
    fn is_reusable(self, asked_at: Instant) -> bool {
        // One count that an outage held up must not keep a drained inbox refusing for long.
        let lifetime = (self.took * REUSE_FACTOR_WHEN_FULL).min(self.took + REFRESH_INTERVAL);
        let is_recent = self.began.elapsed() < lifetime;
        // On a paused clock, a count from the same instant may be out of date.
        self.began > asked_at || (self.took > SLOW_COUNT && is_recent)
    }
}

#[derive(Clone, Copy, Default)]
struct Load {
    entries: u64,
    bytes: u64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            entries: self.entries + other.entries,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            entries: self.entries - other.entries,
            bytes: self.bytes - other.bytes,
        }
    }
}
