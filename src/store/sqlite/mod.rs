//! The inbox and inline receipts in one SQLite file.

mod columns;
mod file;
mod inbox;
mod jobs;
mod matches;
mod queue;
mod receipts;
mod reports;
mod store;
mod transaction;
mod writer;

pub use self::store::SqliteStore;
use super::{StoreError, StoreErrorKind};

fn store_error(error: rusqlite::Error) -> StoreError {
    // SQLite reports a busy database only after the busy handler has timed out.
    if file::is_busy(&error) {
        return StoreError::new(error).with_kind(StoreErrorKind::Timeout);
    }
    StoreError::new(error)
}
