//! The behaviour that every store must have, yours included.
//!
//! Each suite panics at the first difference. It works under fresh random names and digests, so the
//! store need not be empty.
//!
//! ```
//! use tower_webhook::store::MemoryStore;
//! use tower_webhook::testing::conformance;
//!
//! # #[tokio::main] async fn main() {
//! conformance::receipts(MemoryStore::new()).await;
//! # }
//! ```

mod receipts;

pub use self::receipts::receipts;
use crate::store::{Digest, Receipt};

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
        Receipt { key: digest(0, id), fingerprint: bytes.map(|bytes| digest(1, bytes)) }
    }
}
