//! Where receipts and inbox entries live. Stores exchange plain records and know nothing of HTTP.
//!
#![doc = include_str!("../../docs/stores.md")]

mod error;
mod memory;
mod receipts;

/// For implementing the store traits.
pub use async_trait::async_trait;

pub use self::error::StoreError;
pub(crate) use self::error::{STORE_TIMEOUT, timed};
pub use self::memory::MemoryStore;
pub use self::receipts::{Claim, Digest, Lease, Receipt, ReceiptStore, Terms};
