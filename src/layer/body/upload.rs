//! What is known of a body that is still arriving: what it costs, and whether it keeps pace.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::limits::Length;

/// Bodies of at least this size are large, and may use only half of the budget.
pub(super) const LARGE: usize = 64 << 10;

/// What an open request costs besides its headers and body: its task, and the server's stream.
const REQUEST_COST: usize = 24 << 10;

/// hyper reads at most about this much at a time.
const LARGEST_SERVER_BUFFER: usize = 512 << 10;

/// An upload counts as small until it has sent this much, whatever it declares. So one that only
/// trickles is never paused, and is seen to stall.
const FIRST_BYTES: usize = 4 << 10;

/// A frame of this size is part of a burst, not a trickle. It is HTTP/2's usual maximum.
const BURST_FRAME: usize = 16 << 10;

/// With less, hundreds of uploads would resume together, and all be paused again halfway.
const ALWAYS_BELIEVED: usize = 256 << 10;

/// An upload keeps pace if it would be whole within the time that GitHub waits.
const TARGET_UPLOAD_TIME: Duration = Duration::from_secs(10);

/// How far an upload can get ahead of that pace.
const MAX_LEAD: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Upload {
    /// Wakes the upload's task when it is resumed or evicted.
    pub(super) changed: Arc<Notify>,
    /// Whether memory is left for it after what older uploads are likely to need.
    pub(super) has_turn: bool,
    header_bytes: usize,
    length: Length,
    received: usize,
    largest_frame: usize,
    last_frame: usize,
    /// The latest time at which the bytes so far would have been on schedule.
    on_pace_at: Instant,
    last_frame_at: Instant,
    /// The longest wait for a frame that ended with one.
    longest_gap: Duration,
    paused_at: Option<Instant>,
    earlier_pauses: Duration,
}

impl Upload {
    pub(super) fn new(header_bytes: usize, length: Length, now: Instant) -> Self {
        Self {
            changed: Arc::default(),
            has_turn: true,
            header_bytes,
            length,
            received: 0,
            largest_frame: 0,
            last_frame: 0,
            on_pace_at: now,
            last_frame_at: now,
            longest_gap: Duration::ZERO,
            paused_at: None,
            earlier_pauses: Duration::ZERO,
        }
    }

    /// All the memory that its request holds.
    pub(super) fn held(&self) -> usize {
        REQUEST_COST + self.header_bytes + self.held_by_body()
    }

    /// What it takes from the share of large bodies.
    pub(super) fn held_as_large(&self) -> usize {
        if self.is_large() {
            self.held_by_body()
        } else {
            0
        }
    }

    /// A body that declares no length may turn out to be large, so it counts as large.
    pub(super) fn is_large(&self) -> bool {
        self.received >= FIRST_BYTES && (self.length.declared.is_none() || self.size() >= LARGE)
    }

    /// How much more it is expected to need. A declared length costs a forger nothing, so a long
    /// one is believed only up to four times what has arrived.
    pub(super) fn likely_growth(&self) -> usize {
        let believed = self.received.saturating_mul(4).max(ALWAYS_BELIEVED);
        let expected = believed.min(self.length.at_most());
        let read_ahead = expected.min(2 * LARGEST_SERVER_BUFFER);
        (expected + read_ahead).saturating_sub(self.held_by_body())
    }

    /// An upload can get ahead of schedule only by as much as a gap that it has come back from. So
    /// a sender that writes in bursts keeps pace, but one burst does not allow a later stall.
    pub(super) fn receive(&mut self, bytes: usize, now: Instant) {
        // The first gaps say more about a busy server than about the sender.
        if self.received >= LARGE {
            self.longest_gap = self.longest_gap.max(now - self.last_frame_at);
        }
        self.received += bytes;
        self.largest_frame = self.largest_frame.max(bytes);
        self.last_frame = bytes;
        let share = bytes as f64 / self.size().max(FIRST_BYTES) as f64;
        self.last_frame_at = now;
        let earned = self.on_pace_at + TARGET_UPLOAD_TIME.mul_f64(share);
        self.on_pace_at = earned.min(now + self.longest_gap.min(MAX_LEAD));
    }

    /// How far it has fallen behind the pace. A pause is not its fault, and does not count.
    pub(super) fn lag(&self, now: Instant) -> Duration {
        let until = self.paused_at.unwrap_or(now);
        until.saturating_duration_since(self.on_pace_at)
    }

    /// Whether it was paused in the middle of a burst, which may well have made up for its lag.
    pub(super) fn was_catching_up(&self) -> bool {
        self.is_paused() && self.last_frame >= BURST_FRAME
    }

    pub(super) fn pause(&mut self, now: Instant) {
        self.paused_at = Some(now);
    }

    pub(super) fn resume(&mut self, now: Instant) {
        if let Some(paused_at) = self.paused_at.take() {
            self.on_pace_at += now - paused_at;
            self.last_frame_at = now;
            self.earlier_pauses += now - paused_at;
            self.changed.notify_one();
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    /// While it is paused, the length of all its pauses together. Otherwise zero.
    pub(super) fn time_paused(&self, now: Instant) -> Duration {
        match self.paused_at {
            Some(paused_at) => self.earlier_pauses + (now - paused_at),
            None => Duration::ZERO,
        }
    }

    /// This includes the two frames that the server may read ahead.
    fn held_by_body(&self) -> usize {
        self.received + 2 * self.largest_frame.min(LARGEST_SERVER_BUFFER)
    }

    fn size(&self) -> usize {
        self.received.max(self.length.declared.unwrap_or(0))
    }
}
