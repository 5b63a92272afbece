//! Where receipts and inbox entries live. Stores exchange plain records and know nothing of HTTP.
//!
#![doc = include_str!("../../docs/stores.md")]

mod entry;
mod error;
mod inbox;
mod memory;
mod receipts;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;

/// For implementing the store traits.
pub use async_trait::async_trait;
/// The version that [`SqliteStore`]'s closures are given.
#[cfg(feature = "sqlite")]
pub use rusqlite;

pub use self::entry::{Entry, Filter, State, Stats, Summary};
pub use self::error::StoreError;
pub(crate) use self::error::{STORE_TIMEOUT, timed};
pub use self::inbox::{Admission, InboxStore, Job, JobRequest, NewEntry, Next, Settlement, Topic};
pub use self::memory::{MemoryInbox, MemoryStore};
pub use self::receipts::{Claim, Digest, Lease, Receipt, ReceiptStore, Terms};
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteStore;
pub use crate::ticket::Ticket;
