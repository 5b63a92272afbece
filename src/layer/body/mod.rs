//! Buffers a request's body within a size limit, a deadline and a memory budget.
//!
//! The verification layer does this itself, so that it can hash frames as they arrive. Use
//! [`BodyLimitLayer`] on other routes.
//!
//! ```
//! use std::time::Duration;
//! use tower_webhook::body::{BodyLimitLayer, Limits};
//!
//! let limits = Limits::new().max_size(1 << 20).deadline(Duration::from_secs(5));
//! let layers = tower::ServiceBuilder::new().layer(BodyLimitLayer::new(limits));
//! ```

mod budget;
mod buffer;
mod buffered;
mod discard;
mod layer;
mod ledger;
mod limits;
mod read;
mod upload;

pub(crate) use self::budget::Reservation;
pub use self::buffered::Buffered;
pub(crate) use self::discard::discard;
pub use self::layer::{BodyLimit, BodyLimitLayer};
pub(crate) use self::limits::Length;
pub use self::limits::Limits;
pub(crate) use self::read::BodyReader;
pub use crate::response::ResponseBody;
