//! Tests of the behaviour that every store must have. Run them on a store of your own.
//!
//! Each suite panics at the first wrong answer. It uses random names and digests, so the store does
//! not have to be empty.
//!
//! ```
//! use tower_webhook::store::{MemoryInbox, MemoryStore};
//! use tower_webhook::testing::conformance;
//!
//! # #[tokio::main] async fn main() {
//! conformance::receipts(MemoryStore::new()).await;
//! conformance::inbox(MemoryInbox::new()).await;
//!
//! // If handlers can complete a delivery in a transaction of their own:
//! let store = MemoryInbox::new();
//! conformance::completion(store.clone(), |ticket| store.complete_with(ticket, || Ok(()))).await;
//! # }
//! ```

mod claims;
mod completion;
mod fixtures;
mod inbox;
mod inbox_model;
mod inbox_sequences;
mod receipt_sequences;
mod receipts;
mod selection;

pub use self::completion::completion;
pub use self::inbox::inbox;
pub use self::receipts::receipts;
