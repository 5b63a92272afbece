//! The memory that all requests share.
//!
//! A body pays for bytes as they arrive, so an upload that declares much and sends little holds
//! little. Half-read bodies could then block one another for ever; the overflow lane prevents that
//! by letting one of them at a time finish in memory that is set aside.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::limits::Limits;

/// Bodies from this size on leave a part of the budget to smaller ones.
pub(super) const LARGE: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Budget {
    shared: usize,
    used: AtomicUsize,
    freed: Notify,
    overflow_lane: Arc<Semaphore>,
}

impl Budget {
    pub(super) fn new(limits: &Limits) -> Arc<Self> {
        Arc::new(Self {
            shared: limits.memory - limits.max_form_size().min(limits.memory / 2),
            used: AtomicUsize::new(0),
            freed: Notify::new(),
            overflow_lane: Arc::new(Semaphore::new(1)),
        })
    }
}

/// One request's share of the budget, returned when dropped.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    held: usize,
    overflow_lane: Option<OwnedSemaphorePermit>,
}

impl Reservation {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self {
            budget,
            held: 0,
            overflow_lane: None,
        }
    }

    /// Takes `bytes` more, if they are free for a body of this class.
    pub(super) fn try_grow(&mut self, bytes: usize, is_large: bool) -> bool {
        if self.overflow_lane.is_some() {
            return true;
        }
        let ceiling = if is_large {
            self.budget.shared / 4 * 3
        } else {
            self.budget.shared
        };
        let take = |used: usize| used.checked_add(bytes).filter(|&total| total <= ceiling);
        self.budget
            .used
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, take)
            .map(|_| self.held += bytes)
            .is_ok()
    }

    /// Waits until they are free, or until it is this body's turn in the overflow lane.
    pub(super) async fn grow(&mut self, bytes: usize, is_large: bool) {
        let budget = self.budget.clone();
        let mut turn = pin!(budget.overflow_lane.clone().acquire_owned());
        loop {
            let freed = budget.freed.notified();
            if self.try_grow(bytes, is_large) {
                return;
            }
            tokio::select! {
                () = freed => {}
                lane = &mut turn => return self.overflow_lane = lane.ok(),
            }
        }
    }

    /// Counts bytes that are in memory already and that waiting would not free.
    pub(crate) fn charge(&mut self, bytes: usize) {
        if self.overflow_lane.is_none() {
            self.budget.used.fetch_add(bytes, Ordering::SeqCst);
            self.held += bytes;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.held > 0 {
            self.budget.used.fetch_sub(self.held, Ordering::SeqCst);
            self.budget.freed.notify_waiters();
        }
    }
}
