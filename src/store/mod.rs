//! Storage for receipts and for the inbox.
//!
//! A *receipt* records that a delivery is running or has completed, so that it does not run twice.
//! An inbox *entry* also holds the delivery itself until a worker has handled it. Stores exchange
//! plain records and know nothing of HTTP.
//!
//! | store | feature | inline ([`ReceiptStore`]) | inbox ([`InboxStore`]) |
//! |---|---|---|---|
//! | [`MemoryStore`] | | yes | |
//! | [`MemoryInbox`] | | | for tests |
//! | `SqliteStore` | `sqlite` | yes | yes |
//! | `PostgresStore` | `postgres`, `sqlx-0_8` or `sqlx-0_9` | yes | yes |
//! | `RedisStore` | `redis` | yes | |
//!
//! Use [`Entry`], [`Filter`], [`State`] and [`Stats`] to inspect and manage an inbox. Most of the
//! other types matter only if you implement a store of your own.

mod admin;
mod deadline;
mod entry;
mod error;
mod filter;
mod inbox;
mod job;
mod memory;
#[cfg(any(feature = "postgres", feature = "sqlx-0_8", feature = "sqlx-0_9"))]
mod postgres;
mod receipts;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(
    feature = "sqlite",
    feature = "postgres",
    feature = "sqlx-0_8",
    feature = "sqlx-0_9"
))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod stats;

/// The attribute that an implementation of a store trait needs.
pub use async_trait::async_trait;
/// The version of rusqlite that [`SqliteStore`] is built on.
#[cfg(feature = "sqlite")]
pub use rusqlite;
/// The version of tokio-postgres that [`PostgresStore`] is built on.
#[cfg(feature = "postgres")]
pub use tokio_postgres;

pub use self::admin::InboxAdmin;
pub(crate) use self::deadline::{STORE_TIMEOUT, retry, timed};
pub use self::entry::{Entry, State, Summary};
pub use self::error::{StoreError, StoreErrorKind};
pub use self::filter::Filter;
pub use self::inbox::{Admission, InboxStore, NewEntry};
pub use self::job::{Job, JobRequest, Next, Settled, Settlement, Ticket, Topic};
pub use self::memory::{MemoryInbox, MemoryStore};
#[cfg(feature = "postgres")]
pub use self::postgres::PostgresPool;
#[cfg(any(feature = "postgres", feature = "sqlx-0_8", feature = "sqlx-0_9"))]
pub use self::postgres::PostgresStore;
#[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9"))]
pub use self::postgres::SqlxPool;
pub use self::receipts::{Claim, Digest, Lease, Receipt, ReceiptStore, Terms};
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteStore;
pub use self::stats::Stats;

/// Returns a fencing token above zero. It is random rather than a counter, so that no token repeats after a
/// database is restored from a backup.
pub(crate) fn fresh_token() -> Result<i64, StoreError> {
    let bits = getrandom::u64().map_err(StoreError::new)?;
    Ok((bits >> 1).max(1).cast_signed())
}
