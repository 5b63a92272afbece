//! Checks a request's signature and turns it into a [`Delivery`](crate::Delivery).
//!
//! ```
//! use tower_webhook::verify::VerifyLayer;
//! use tower_webhook::{Provider, Secrets};
//!
//! let verify = VerifyLayer::new(Provider::github(), Secrets::new("a secret")?)?;
//! let layers = tower::ServiceBuilder::new().layer(verify);
//! # Ok::<(), tower_webhook::ConfigError>(())
//! ```

mod layer;
mod proof;
mod tenant;
mod verifier;

pub use self::layer::{Verify, VerifyLayer};
pub use self::proof::{verify, verify_signature};
pub use self::tenant::{Hook, Tenant, Tenants};
pub(crate) use self::verifier::refuse_unread;
