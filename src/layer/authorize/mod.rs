//! Lets through only the deliveries that a [`Policy`] allows.
//!
//! ```
//! use tower_webhook::Policy;
//! use tower_webhook::authorize::AuthorizeLayer;
//!
//! let layers = tower::ServiceBuilder::new().layer(AuthorizeLayer::new(Policy::new().repositories(["acme/app"])));
//! ```

pub(crate) mod policy;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tower_layer::Layer;

pub use crate::authorize::policy::IdOrName;
use crate::authorize::policy::Policy;
use crate::delivery::Delivery;
use crate::layer::gate::{Check, Gate};
use crate::response::Refusal;

/// Answers 403 to what its policy denies.
#[derive(Debug, Clone)]
pub struct AuthorizeLayer(Arc<Policy>);

impl AuthorizeLayer {
    /// Enforces `policy`.
    pub fn new(policy: Policy) -> Self {
        Self(Arc::new(policy))
    }
}

impl Check for Policy {
    fn judge<'a>(&'a self, delivery: &'a Delivery) -> BoxFuture<'a, Result<(), Refusal>> {
        Box::pin(self.check(delivery))
    }
}

impl<S> Layer<S> for AuthorizeLayer {
    type Service = Gate<S>;

    fn layer(&self, inner: S) -> Gate<S> {
        Gate::new(self.0.clone(), inner)
    }
}
