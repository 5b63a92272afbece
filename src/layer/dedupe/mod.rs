//! Runs a delivery's handler inside its request: never twice at once, and never again after it
//! has answered with a 2xx.
//!
//! ```
//! use std::time::Duration;
//! use tower_webhook::dedupe::DedupeLayer;
//! use tower_webhook::store::MemoryStore;
//!
//! let dedupe = DedupeLayer::new("mybot", MemoryStore::new()).handler_timeout(Duration::from_secs(60));
//! let layers = tower::ServiceBuilder::new().layer(dedupe);
//! ```

mod detach;
mod layer;
mod run;

pub use self::layer::{Dedupe, DedupeLayer};
