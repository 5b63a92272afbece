//! Decides which uploads may read on, which must pause and which are evicted. It does no I/O.
//!
//! Nobody can tell a forged body from a real one before its last byte, so the rules use only what
//! can be observed:
//!
//! - An upload pays for bytes as they arrive. One that declares much and sends little holds little.
//! - Large bodies share half of the budget. When that is used up they pause, and those that have
//!   stalled are evicted to make room.
//! - They resume oldest first, a few at a time. If all resumed together, they would split the
//!   memory between them and none could finish.
//! - One large body at a time may overflow that half, which rules out a deadlock.
//! - Small uploads never queue behind other uploads. When the whole budget is used up, those that
//!   have wasted the most of it are evicted at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::limits::Limits;
use super::upload::{LARGE, Upload};

/// Uploads are numbered in the order in which they began.
pub(super) type UploadId = u64;

/// The memory that requests hold.
#[derive(Debug)]
pub(super) struct Ledger {
    /// Everything, which is kept under `total_limit`.
    total: usize,
    total_limit: usize,
    /// Bodies that have arrived whole, except the one in `overflow`. These are never evicted.
    complete: usize,
    complete_limit: usize,
    /// Large uploads, except the one in `overflow`. Their limit covers `complete` too.
    large: usize,
    large_limit: usize,
    /// The body that may exceed `large_limit`. It may be complete already.
    overflow: Option<UploadId>,
    uploads: BTreeMap<UploadId, Upload>,
    next_id: UploadId,
    /// Whether large uploads are waiting for their turn, so that a new one must join the queue.
    has_queue: bool,
}

/// What an upload does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Reading,
    Paused,
    Evicted,
}

/// What a complete body holds until it is released.
#[derive(Debug, Clone, Copy)]
pub(super) struct Holding {
    bytes: usize,
    is_overflow: bool,
}

/// However small the budget, this much is left for small uploads and open requests.
const LEAST_ROOM_FOR_SMALL: usize = 16 << 20;

/// An upload that lags by this much has had time to retransmit a lost packet.
const STALLED: Duration = Duration::from_millis(250);

/// An upload that lags by this much stops holding younger ones back.
const MAX_LAG_FOR_PRIORITY: Duration = Duration::from_millis(50);

/// An upload that holds less than this has not yet made use of its right to overflow.
const UNUSED_OVERFLOW: usize = 256 << 10;

/// Leaves time to answer within the ten seconds that GitHub waits.
const LONGEST_PAUSE: Duration = Duration::from_secs(9);

impl Ledger {
    pub(super) fn new(limits: &Limits) -> Self {
        let large_limit = limits.memory / 2;
        let least_total = large_limit
            .saturating_add(limits.max_form_size())
            .saturating_add(LEAST_ROOM_FOR_SMALL);
        Self {
            total: 0,
            // An eighth is left for what the allocator wastes.
            total_limit: least_total.max(limits.memory / 8 * 7),
            complete: 0,
            complete_limit: limits.memory / 4 * 3,
            large: 0,
            large_limit,
            overflow: None,
            uploads: BTreeMap::new(),
            next_id: 0,
            has_queue: false,
        }
    }

    /// Counts a small body that has arrived whole. No flood of uploads can hold it up: this returns
    /// `None` only when complete bodies fill the budget by themselves.
    pub(super) fn admit_whole(&mut self, bytes: usize) -> Option<Holding> {
        if bytes >= LARGE || self.complete > self.complete_limit {
            return None;
        }
        Some(self.hold(bytes, false))
    }

    pub(super) fn begin(&mut self, mut upload: Upload, now: Instant) -> (UploadId, Arc<Notify>) {
        let id = self.next_id;
        self.next_id += 1;
        let changed = upload.changed.clone();
        upload.has_turn = !self.has_queue;
        self.total += upload.held();
        self.uploads.insert(id, upload);
        self.enforce_total_limit(now);
        (id, changed)
    }

    /// Counts a frame that has arrived.
    pub(super) fn receive(&mut self, id: UploadId, bytes: usize, now: Instant) -> Status {
        let Some(upload) = self.uploads.get_mut(&id) else {
            return Status::Evicted;
        };
        let held_before = upload.held();
        let large_before = upload.held_as_large();
        upload.receive(bytes, now);
        self.total += upload.held() - held_before;

        if self.overflow != Some(id) {
            self.large += upload.held_as_large() - large_before;
            let may_read = if upload.is_large() {
                upload.has_turn && self.complete + self.large <= self.large_limit
            } else {
                self.complete <= self.complete_limit
            };
            if !may_read {
                upload.pause(now);
            }
        }
        self.enforce_total_limit(now);
        self.status(id)
    }

    pub(super) fn status(&self, id: UploadId) -> Status {
        match self.uploads.get(&id) {
            Some(upload) if upload.is_paused() => Status::Paused,
            Some(_) => Status::Reading,
            None => Status::Evicted,
        }
    }

    /// Turns an upload into a complete body of `bytes`, even if it was evicted a moment ago.
    pub(super) fn finish(&mut self, id: UploadId, bytes: usize) -> Holding {
        let had_overflow = self.overflow == Some(id);
        self.remove(id);
        let needs_overflow = had_overflow && bytes > self.room_for_large();
        if needs_overflow {
            self.overflow = Some(id);
        }
        self.hold(bytes, needs_overflow)
    }

    /// Counts more bytes for a complete body, such as its decoded form.
    pub(super) fn extend(&mut self, holding: &mut Holding, bytes: usize) {
        holding.bytes += self.hold(bytes, holding.is_overflow).bytes;
    }

    pub(super) fn release(&mut self, holding: Holding) {
        self.total -= holding.bytes;
        if holding.is_overflow {
            self.overflow = None;
        } else {
            self.complete -= holding.bytes;
        }
    }

    /// Forgets an upload, and wakes its task in case that is still waiting.
    pub(super) fn remove(&mut self, id: UploadId) {
        let Some(upload) = self.uploads.remove(&id) else {
            return;
        };
        self.total -= upload.held();
        if self.overflow == Some(id) {
            self.overflow = None;
        } else {
            self.large -= upload.held_as_large();
        }
        upload.changed.notify_one();
    }

    /// Whether enough is in use that [`rebalance`](Self::rebalance) should be called regularly.
    pub(super) fn needs_rebalancing(&self) -> bool {
        let could_fill_up = self.complete + self.large > self.large_limit / 8;
        self.has_queue || (could_fill_up && !self.uploads.is_empty())
    }

    /// Makes room for the paused uploads, and resumes those whose turn it is.
    pub(super) fn rebalance(&mut self, now: Instant) {
        for id in self.most_wasteful(now, |upload| upload.time_paused(now) >= LONGEST_PAUSE) {
            self.remove(id);
        }
        self.evict_stalled(now);
        self.assign_overflow(now);
        self.assign_turns(now);
    }

    fn evict_stalled(&mut self, now: Instant) {
        let paused = self.uploads.values().filter(|upload| upload.is_paused());
        let Some(longest_wait) = paused.map(|upload| upload.time_paused(now)).max() else {
            return;
        };
        let max_lag = max_lag(longest_wait);
        let wanted: usize = self
            .uploads
            .values()
            .map(|upload| reserved_growth(upload, now))
            .sum();

        let has_stalled = |upload: &Upload| {
            upload.is_large() && upload.lag(now) > max_lag && !upload.was_catching_up()
        };
        for id in self.most_wasteful(now, has_stalled) {
            if self.room_for_large() > wanted {
                break;
            }
            self.remove(id);
        }
    }

    fn assign_overflow(&mut self, now: Instant) {
        // If the upload that may exceed the limit lags before doing so, another gets that right.
        if let Some(upload) = self.overflow.and_then(|id| self.uploads.get(&id))
            && upload.held() < UNUSED_OVERFLOW
            && upload.lag(now) > MAX_LAG_FOR_PRIORITY
        {
            self.large += upload.held_as_large();
            self.overflow = None;
        }
        if self.overflow.is_none()
            && let Some((&id, upload)) = self.uploads.iter().find(|(_, upload)| upload.is_paused())
        {
            self.large -= upload.held_as_large();
            self.overflow = Some(id);
        }
    }

    fn assign_turns(&mut self, now: Instant) {
        let room = self.room_for_large();
        let mut reserved = 0;
        for (&id, upload) in &mut self.uploads {
            if self.overflow == Some(id) {
                upload.resume(now);
                continue;
            }
            // The oldest may use whatever room there is. A younger one must fit in beside it.
            let growth = reserved_growth(upload, now);
            upload.has_turn = if reserved == 0 {
                room > 0
            } else {
                reserved + growth < room
            };
            let may_read = if upload.is_large() {
                upload.has_turn
            } else {
                self.complete <= self.complete_limit
            };
            if may_read {
                upload.resume(now);
            }
            reserved += growth;
        }
        self.has_queue = reserved >= room && !self.uploads.is_empty();
    }

    fn enforce_total_limit(&mut self, now: Instant) {
        if self.total <= self.total_limit {
            return;
        }
        // Uploads can arrive faster than stalls are detected. Then either the paused or the small
        // uploads are evicted, whichever hold more, so that neither group displaces the other.
        let paused = self.held_by(Upload::is_paused);
        let small = self.held_by(|upload| !upload.is_large());
        let is_evictable = |upload: &Upload| {
            let is_in_flood = if paused > small {
                upload.is_paused()
            } else {
                !upload.is_large()
            };
            is_in_flood || upload.lag(now) > STALLED
        };
        // More than needed is freed, so that this is not repeated for each request.
        let target = self.total_limit - LEAST_ROOM_FOR_SMALL / 4;
        for id in self.most_wasteful(now, is_evictable) {
            if self.total <= target {
                break;
            }
            self.remove(id);
        }
    }

    fn hold(&mut self, bytes: usize, is_overflow: bool) -> Holding {
        self.total += bytes;
        if !is_overflow {
            self.complete += bytes;
        }
        Holding { bytes, is_overflow }
    }

    fn room_for_large(&self) -> usize {
        self.large_limit.saturating_sub(self.complete + self.large)
    }

    fn held_by(&self, filter: impl Fn(&Upload) -> bool) -> usize {
        let selected = self.uploads.values().filter(|upload| filter(upload));
        selected.map(Upload::held).sum()
    }

    /// Sorts uploads by the memory that they hold times how far they lag, most first.
    fn most_wasteful(&self, now: Instant, filter: impl Fn(&Upload) -> bool) -> Vec<UploadId> {
        let mut selected = Vec::new();
        for (&id, upload) in &self.uploads {
            if filter(upload) {
                let waste = upload.held() as u128 * upload.lag(now).as_micros();
                selected.push((Reverse(waste), id));
            }
        }
        selected.sort_unstable();
        selected.into_iter().map(|(_, id)| id).collect()
    }
}

/// How long a large upload may lag while others are paused. The longer they have waited, the
/// closer they are to being lost themselves.
fn max_lag(longest_wait: Duration) -> Duration {
    match longest_wait.as_secs() {
        0 => STALLED * 4,
        1..4 => STALLED,
        4.. => STALLED / 2,
    }
}

/// The memory that is kept free for a large upload while it keeps pace.
fn reserved_growth(upload: &Upload, now: Instant) -> usize {
    if upload.is_large() && upload.lag(now) <= MAX_LAG_FOR_PRIORITY {
        upload.likely_growth()
    } else {
        0
    }
}

#[cfg(test)]
mod tests;
