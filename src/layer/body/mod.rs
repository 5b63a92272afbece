//! Buffers a request's body within a size cap, a deadline and a memory budget.
//!
//! Verification does this itself, hashing as frames arrive. [`BodyLimitLayer`] is for other routes.
//!
//! ```
//! use std::time::Duration;
//! use tower_webhook::body::{BodyLimitLayer, Limits};
//!
//! let limits = Limits::new().max_size(1 << 20).deadline(Duration::from_secs(5));
//! let layers = tower::ServiceBuilder::new().layer(BodyLimitLayer::new(limits));
//! ```

mod budget;
mod buffered;
mod layer;
mod limits;
mod read;

pub(crate) use self::budget::Reservation;
pub use self::buffered::Buffered;
pub use self::layer::{BodyLimit, BodyLimitLayer};
pub use self::limits::Limits;
pub(crate) use self::read::{BodyReader, Expected};
pub use crate::response::ResponseBody;
