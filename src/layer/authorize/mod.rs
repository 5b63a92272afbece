//! Lets through only the deliveries that a [`Policy`] allows.
//!
//! ```
//! use tower_webhook::Policy;
//! use tower_webhook::authorize::AuthorizeLayer;
//!
//! let policy = Policy::new().repositories(["acme/app"]);
//! let layers = tower::ServiceBuilder::new().layer(AuthorizeLayer::new(policy));
//! ```

mod id_or_name;
pub(crate) mod policy;
mod validate;

use std::sync::Arc;

use tower_layer::Layer;

pub use self::id_or_name::IdOrName;
use self::policy::Policy;
use super::gate::{Check, Gate};
use crate::error::ConfigError;

/// Answers 403 to the deliveries that its policy denies.
#[derive(Debug, Clone)]
pub struct AuthorizeLayer {
    policy: Arc<Policy>,
}

impl AuthorizeLayer {
    /// Enforces `policy`.
    ///
    /// # Panics
    ///
    /// Panics where [`try_new`](Self::try_new) returns an error.
    #[track_caller]
    pub fn new(policy: Policy) -> Self {
        match Self::try_new(policy) {
            Ok(layer) => layer,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`new`](Self::new), for a policy that comes from configuration.
    ///
    /// Returns an error if a rule's list is empty, or if one of its names could never match.
    pub fn try_new(policy: Policy) -> Result<Self, ConfigError> {
        policy.validate()?;
        Ok(Self {
            policy: Arc::new(policy),
        })
    }

    pub(crate) fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }
}

impl<S> Layer<S> for AuthorizeLayer {
    type Service = Gate<S>;

    fn layer(&self, inner: S) -> Gate<S> {
        Gate::new(Check::Policy(self.policy.clone()), inner)
    }
}
