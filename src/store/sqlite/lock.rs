//! Waits for locks that other connections hold.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::error::Result;
use crate::store::STORE_TIMEOUT;

/// How long to sleep before asking for a lock again.
const RETRY_MICROS: Range<u64> = 50..500;

/// A pause between the steps of a long task, in which another process can take the write lock.
pub(super) const TURN_FOR_OTHERS: Duration = Duration::from_millis(2);

// Older versions of rusqlite take a plain function as the busy handler, so its state lives here.
thread_local! {
    static PATIENCE: Cell<Duration> = const { Cell::new(STORE_TIMEOUT) };
    static WAITING_SINCE: Cell<Instant> = Cell::new(Instant::now());
}

/// The busy handler. It sleeps briefly, and returns whether to try again.
///
/// SQLite's own handler backs off to 100 ms, which lets a busy process starve another.
pub(super) fn wait(tries: i32) -> bool {
    if tries == 0 {
        WAITING_SINCE.set(Instant::now());
    }
    pause();
    WAITING_SINCE.get().elapsed() < PATIENCE.get()
}

/// Runs `statements`, which wait no longer than `patience` for a lock.
pub(super) fn with_patience<T>(patience: Duration, statements: impl FnOnce() -> T) -> T {
    let usual = PATIENCE.replace(patience);
    let output = statements();
    PATIENCE.set(usual);
    output
}

/// Repeats `attempt` for as long as it finds the database locked, up to [`STORE_TIMEOUT`].
///
/// Unlike the busy handler, this gives up the attempt's own locks between tries, so two connections
/// cannot end up waiting for each other.
pub(super) fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match with_patience(Duration::ZERO, &mut attempt) {
            Err(error) if error.is_busy() && started.elapsed() < STORE_TIMEOUT => pause(),
            result => return result,
        }
    }
}

fn pause() {
    std::thread::sleep(Duration::from_micros(fastrand::u64(RETRY_MICROS)));
}
