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
mod tenant;
mod verification;
mod verifier;

pub use self::layer::{Verify, VerifyLayer};
pub use self::tenant::{Hook, Tenant, Tenants};
pub use self::verification::{verify, verify_signature};
pub(crate) use self::verifier::refuse_unread;
