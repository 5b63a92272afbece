use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// Lets a burst of log lines through, and then one a second.
pub(super) struct Throttle {
    /// The second at which the lines so far would have been due, had they come one a second.
    paid_until: AtomicU64,
    suppressed: AtomicU64,
}

const BURST: u64 = 10;

impl Throttle {
    pub(super) const fn new() -> Self {
        Self {
            paid_until: AtomicU64::new(0),
            suppressed: AtomicU64::new(0),
        }
    }

    /// `Some`, with the number of lines held back since the last one, when this line may be logged.
    pub(super) fn pass(&self) -> Option<u64> {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let now = START.elapsed().as_secs();
        if self
            .paid_until
            .fetch_update(Relaxed, Relaxed, |until| {
                (until < now + BURST).then_some(until.max(now) + 1)
            })
            .is_ok()
        {
            return Some(self.suppressed.swap(0, Relaxed));
        }
        self.suppressed.fetch_add(1, Relaxed);
        None
    }
}
