//! Stores that keep everything in this process's memory.

mod completed;
mod entries;
mod inbox;
mod receipts;
mod row;

use std::time::Duration;

use tokio::time::Instant;

pub use self::inbox::MemoryInbox;
pub use self::receipts::MemoryStore;

/// Measures the time since a store was created. It follows tokio's clock, which tests can pause.
#[derive(Clone, Copy)]
struct Clock(Instant);

impl Clock {
    fn start() -> Self {
        Self(Instant::now())
    }

    fn now(self) -> Duration {
        self.0.elapsed()
    }
}
