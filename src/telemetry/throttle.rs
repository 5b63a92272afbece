//! Limits how often a line is logged.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// How many lines can be logged at once after a quiet time.
const BURST: u64 = 10;

/// Allows a burst of log lines, and then one a second.
pub(super) struct Throttle {
    /// Each line takes up one second of a schedule. This is the first second that is still free.
    next_free_second: AtomicU64,
    suppressed: AtomicU64,
}

impl Throttle {
    pub(super) const fn new() -> Self {
        Self {
            next_free_second: AtomicU64::new(0),
            suppressed: AtomicU64::new(0),
        }
    }

    /// If a line may be logged now, returns how many have been suppressed since the last one.
    pub(super) fn allow(&self) -> Option<u64> {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.allow_at(START.elapsed().as_secs())
    }

    fn allow_at(&self, second: u64) -> Option<u64> {
        let booked = self
            .next_free_second
            .fetch_update(Relaxed, Relaxed, |free| {
                (free < second + BURST).then_some(free.max(second) + 1)
            });
        if booked.is_ok() {
            Some(self.suppressed.swap(0, Relaxed))
        } else {
            self.suppressed.fetch_add(1, Relaxed);
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_one_line_a_second_that_counts_the_rest() {
        let throttle = Throttle::new();
        let allowed = (0..25).filter_map(|_| throttle.allow_at(0));
        assert_eq!(allowed.collect::<Vec<_>>(), [0; 10]);
        assert_eq!(throttle.allow_at(1), Some(15));
        assert_eq!(throttle.allow_at(1), None);
        assert_eq!(throttle.allow_at(2), Some(1));
    }
}
