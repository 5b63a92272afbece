//! Inline receipts in Redis or Valkey.
//!
//! The logic is in the Lua scripts, which `receipts` calls. `router` picks the server for each
//! request and replaces connections that have failed.

mod connection;
mod error;
mod receipts;
mod request;
mod router;
mod startup;
mod url;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::receipts::RedisStore;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
