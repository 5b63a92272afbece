//! Where receipts and inbox entries live. Stores exchange plain records and know nothing of HTTP.
//!
//! | store | feature | inline ([`ReceiptStore`]) | inbox ([`InboxStore`]) |
//! |---|---|---|---|
//! | [`MemoryStore`] | | yes | |
//! | [`MemoryInbox`] | | | for tests |
//! | `SqliteStore` | `sqlite` | yes | yes |
//! | `PostgresStore` | `postgres` | yes | yes |
//! | `RedisStore` | `redis` | yes | |
//!
//! [`Entry`], [`Filter`], [`State`] and [`Stats`] serve an inbox's management. The other types matter
//! only to those who write a store.

mod entry;
mod error;
mod inbox;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod receipts;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod ticket;

/// For implementing the store traits.
pub use async_trait::async_trait;
/// The version that [`SqliteStore`]'s closures are given.
#[cfg(feature = "sqlite")]
pub use rusqlite;
/// The version that [`PostgresStore`] is built on.
#[cfg(feature = "postgres")]
pub use tokio_postgres;

pub use self::entry::{Entry, Filter, State, Stats, Summary};
pub(crate) use self::error::{STORE_TIMEOUT, timed};
pub use self::error::{StoreError, StoreErrorKind};
pub use self::inbox::{Admission, InboxStore, Job, JobRequest, NewEntry, Next, Settlement, Topic};
pub use self::memory::{MemoryInbox, MemoryStore};
#[cfg(feature = "postgres")]
pub use self::postgres::{PostgresPool, PostgresStore};
pub use self::receipts::{Claim, Digest, Lease, Receipt, ReceiptStore, Terms};
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteStore;
pub use self::ticket::Ticket;

/// A token that no other claim gets, even after a database is restored from a backup.
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
fn fresh_token() -> Result<i64, StoreError> {
    getrandom::u64()
        .map(|bits| (bits >> 1) as i64)
        .map_err(|error| StoreError::new(error.to_string()))
}
