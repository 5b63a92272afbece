//! The behaviour that every store must have, yours included.
//!
//! Each suite panics at the first difference. It works under fresh random names and digests, so the
//! store need not be empty.
//!
//! ```
//! use tower_webhook::store::{MemoryInbox, MemoryStore};
//! use tower_webhook::testing::conformance;
//!
//! # #[tokio::main] async fn main() {
//! conformance::receipts(MemoryStore::new()).await;
//! conformance::inbox(MemoryInbox::new()).await;
//! # }
//! ```

mod inbox;
mod inbox_model;
mod receipts;

use std::time::Duration;

pub use self::inbox::inbox;
pub use self::receipts::receipts;
use crate::store::{
    Digest, InboxStore, Job, JobRequest, NewEntry, Next, Receipt, Settlement, StoreError, Summary,
    Ticket,
};

const HOUR: Duration = Duration::from_secs(3600);

/// Makes digests that belong together and that no earlier run has used.
#[derive(Clone, Copy)]
struct Digests([u8; 16]);

impl Digests {
    fn fresh() -> Self {
        Self(fastrand::u128(..).to_be_bytes())
    }

    fn receipt(self, id: u8, bytes: Option<u8>) -> Receipt {
        let digest = |kind: u8, number: u8| {
            let mut digest = self.0;
            digest[14..].copy_from_slice(&[kind, number]);
            Digest(digest)
        };
        Receipt {
            key: digest(0, id),
            fingerprint: bytes.map(|bytes| digest(1, bytes)),
        }
    }
}

/// A receiver that no earlier run has used.
struct Receiver<'a> {
    store: &'a dyn InboxStore,
    name: String,
    digests: Digests,
}

impl<'a> Receiver<'a> {
    fn fresh(store: &'a dyn InboxStore) -> Self {
        let digests = Digests::fresh();
        Self {
            store,
            name: format!("conformance-{}", Digest(digests.0)),
            digests,
        }
    }

    /// A `push` of 100 bytes whose payload is its id.
    fn entry(&self, id: u8, bytes: Option<u8>, line: Option<u8>) -> NewEntry {
        NewEntry {
            receiver: self.name.clone(),
            receipt: self.digests.receipt(id, bytes),
            line: line.map(|line| self.digests.receipt(line, None).key),
            summary: Summary {
                id: id.to_string(),
                event: "push".to_owned(),
                size: 100,
                ..Summary::default()
            },
            payload: vec![id].into(),
            has_room: true,
        }
    }

    fn request(&self, limit: u32, lease: Duration) -> JobRequest {
        JobRequest {
            receiver: self.name.clone(),
            topics: None,
            limit,
            bytes: u64::MAX,
            lease,
        }
    }

    async fn claim(&self, limit: u32, lease: Duration) -> Result<Vec<Job>, StoreError> {
        self.store.claim(&self.request(limit, lease)).await
    }
}

fn settlement(ticket: Ticket, next: Next) -> Settlement {
    Settlement {
        ticket,
        next,
        error: None,
        counts: true,
    }
}
