//! Decides which uploads may read on, which must pause and which are evicted. It does no I/O.
//!
//! Nobody can tell a forged body from a real one before its last byte, so the rules use only what
//! can be observed:
//!
//! - An upload pays for bytes as they arrive. One that declares much and sends little holds little.
//! - When memory is short, uploads pause, and those that have stalled are evicted to make room.
//! - Large uploads resume oldest first, a few at a time. If all resumed together, they would split
//!   the memory between them and none could finish.
//! - Small uploads may use memory that large ones may not, so they never queue behind them.
//! - One upload at a time may finish in memory that is set aside, which rules out a deadlock.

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

/// The memory that bodies hold.
#[derive(Debug)]
pub(super) struct Ledger {
    /// The budget, less what is set aside for the overflow upload.
    shared: usize,
    /// Held by bodies that have arrived whole. These are never evicted.
    complete: usize,
    /// Held by `uploads`, except the one in `overflow`.
    uploading: usize,
    uploads: BTreeMap<UploadId, Upload>,
    next_id: UploadId,
    /// The body that uses the memory set aside. It may be complete already.
    overflow: Option<UploadId>,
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
pub(super) enum Holding {
    Shared(usize),
    Overflow,
}

/// A frame is counted once it is in memory, so use can pass the limit by a frame for each upload.
/// Beyond this margin, uploads are evicted without waiting for them to stall.
const MARGIN: usize = 16 << 20;

/// How long an upload may lag while others are paused: the longest at first, and less the longer
/// they have waited. The shortest still lets a sender retransmit a lost packet.
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);
const SHORTEST_PATIENCE: Duration = Duration::from_millis(250);

/// An upload that lags by this much stops holding younger ones back.
const TURN_LAPSES: Duration = Duration::from_millis(50);

/// Leaves time to answer within the ten seconds that GitHub waits.
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

impl Ledger {
    pub(super) fn new(limits: &Limits) -> Self {
        let set_aside = limits.max_form_size().min(limits.memory / 2);
        Self {
            shared: limits.memory - set_aside,
            complete: 0,
            uploading: 0,
            uploads: BTreeMap::new(),
            next_id: 0,
            overflow: None,
            has_queue: false,
        }
    }

    /// Counts a small body that has arrived whole. No flood of uploads can hold it up: this
    /// returns `None` only when complete bodies fill the budget by themselves.
    pub(super) fn admit_whole(&mut self, bytes: usize) -> Option<Holding> {
        if bytes >= LARGE || self.complete > self.shared {
            return None;
        }
        self.complete += bytes;
        Some(Holding::Shared(bytes))
    }

    pub(super) fn begin(&mut self, mut upload: Upload, now: Instant) -> (UploadId, Arc<Notify>) {
        let id = self.next_id;
        self.next_id += 1;
        let changed = upload.changed.clone();
        upload.has_turn = !self.has_queue;
        self.uploading += upload.held();
        self.uploads.insert(id, upload);
        self.enforce_margin(now);
        (id, changed)
    }

    /// Counts a frame that has arrived.
    pub(super) fn receive(&mut self, id: UploadId, bytes: usize, now: Instant) -> Status {
        let Some(upload) = self.uploads.get_mut(&id) else {
            return Status::Evicted;
        };
        let held_before = upload.held();
        upload.receive(bytes, now);
        if self.overflow == Some(id) {
            return Status::Reading;
        }
        self.uploading += upload.held() - held_before;

        let used = self.complete + self.uploading;
        let may_read = if upload.is_large() {
            upload.has_turn && used <= large_limit(self.shared)
        } else {
            used <= self.shared
        };
        if !may_read {
            upload.pause(now);
        }
        self.enforce_margin(now);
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
        let has_overflow = self.overflow == Some(id);
        self.remove(id);
        if has_overflow && self.used() + bytes > large_limit(self.shared) {
            self.overflow = Some(id);
            return Holding::Overflow;
        }
        self.complete += bytes;
        Holding::Shared(bytes)
    }

    /// Counts more bytes for a complete body, such as its decoded form.
    pub(super) fn extend(&mut self, holding: &mut Holding, bytes: usize) {
        if let Holding::Shared(held) = holding {
            *held += bytes;
            self.complete += bytes;
        }
    }

    pub(super) fn release(&mut self, holding: Holding) {
        match holding {
            Holding::Shared(bytes) => self.complete -= bytes,
            Holding::Overflow => self.overflow = None,
        }
    }

    /// Forgets an upload, and wakes its task in case that is still waiting.
    pub(super) fn remove(&mut self, id: UploadId) {
        let Some(upload) = self.uploads.remove(&id) else {
            return;
        };
        if self.overflow == Some(id) {
            self.overflow = None;
        } else {
            self.uploading -= upload.held();
        }
        upload.changed.notify_one();
    }

    /// Whether enough is in use that [`rebalance`](Self::rebalance) should be called regularly.
    pub(super) fn needs_rebalancing(&self) -> bool {
        let could_fill_up = self.used() > large_limit(self.shared) / 8;
        self.has_queue || (could_fill_up && !self.uploads.is_empty())
    }

    /// Makes room for the paused uploads, and resumes those whose turn it is.
    pub(super) fn rebalance(&mut self, now: Instant) {
        for id in self.slowest_first(now, |upload| upload.time_paused(now) >= LONGEST_PAUSE) {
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
        let patience = LONGEST_PATIENCE
            .saturating_sub(longest_wait)
            .max(SHORTEST_PATIENCE);
        let wanted: usize = self
            .uploads
            .values()
            .map(|upload| room_for(upload, now))
            .sum();

        for id in self.slowest_first(now, |upload| upload.has_stalled(patience, now)) {
            let is_room_short = self.used() + wanted > large_limit(self.shared);
            if is_room_short {
                self.remove(id);
            }
        }
    }

    fn assign_overflow(&mut self, now: Instant) {
        // An upload that lags before it has used the memory set aside passes it on.
        if let Some(upload) = self.overflow.and_then(|id| self.uploads.get(&id))
            && upload.held() < LARGE
            && upload.lag(now) > TURN_LAPSES
        {
            self.uploading += upload.held();
            self.overflow = None;
        }
        if self.overflow.is_none()
            && let Some((&id, upload)) = self.uploads.iter().find(|(_, upload)| upload.is_paused())
        {
            self.uploading -= upload.held();
            self.overflow = Some(id);
        }
    }

    fn assign_turns(&mut self, now: Instant) {
        let used = self.used();
        let mut promised = 0;
        self.has_queue = false;
        for (&id, upload) in &mut self.uploads {
            let has_overflow = self.overflow == Some(id);
            upload.has_turn = used + promised <= large_limit(self.shared);
            let may_read = if upload.is_large() {
                upload.has_turn
            } else {
                used <= self.shared
            };
            if may_read || has_overflow {
                upload.resume(now);
            }
            // Without `has_queue`, nothing would resume an upload that pauses for lack of a turn.
            self.has_queue |= !upload.has_turn;
            if !has_overflow {
                promised += room_for(upload, now);
            }
        }
    }

    /// Evicts at once when a flood arrives faster than its uploads can be seen to stall.
    fn enforce_margin(&mut self, now: Instant) {
        let limit = self.shared.saturating_add(MARGIN);
        if self.used() <= limit {
            return;
        }
        let is_evictable = |upload: &Upload| {
            !upload.is_large() || upload.is_paused() || upload.lag(now) > SHORTEST_PATIENCE
        };
        for id in self.slowest_first(now, is_evictable) {
            // Half of the margin is freed, so that the sort is not repeated for each request.
            if self.used() <= limit - MARGIN / 2 {
                break;
            }
            self.remove(id);
        }
    }

    fn slowest_first(&self, now: Instant, filter: impl Fn(&Upload) -> bool) -> Vec<UploadId> {
        let mut selected: Vec<_> = self
            .uploads
            .iter()
            .filter(|(_, upload)| filter(upload))
            .map(|(&id, upload)| (Reverse(upload.lag(now)), id))
            .collect();
        selected.sort_unstable();
        selected.into_iter().map(|(_, id)| id).collect()
    }

    fn used(&self) -> usize {
        self.complete + self.uploading
    }
}

fn large_limit(shared: usize) -> usize {
    shared / 4 * 3
}

/// The memory that is kept free for an upload while it keeps pace.
fn room_for(upload: &Upload, now: Instant) -> usize {
    if upload.lag(now) <= TURN_LAPSES {
        upload.likely_growth()
    } else {
        0
    }
}
