//! Answers handshakes and lets only chosen events through.
//!
//! ```
//! use tower_webhook::events::EventsLayer;
//!
//! let layers = tower::ServiceBuilder::new().layer(EventsLayer::new(["push", "pull_request.opened"]));
//! ```

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tower_layer::Layer;

use crate::delivery::Delivery;
use crate::layer::gate::{Check, Gate};
use crate::response::Refusal;

/// Answers pings and unlisted events with 200, and passes the rest on.
#[derive(Debug, Clone)]
pub struct EventsLayer {
    /// `None` allows every event.
    pub(crate) patterns: Option<Arc<[String]>>,
}

impl EventsLayer {
    /// Allows these, each written `event` or `event.action`.
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            patterns: Some(patterns.into_iter().map(Into::into).collect()),
        }
    }

    /// Allows every event, and still answers pings.
    pub fn all() -> Self {
        Self { patterns: None }
    }

    pub(crate) fn check(&self, delivery: &Delivery) -> Result<(), Refusal> {
        if delivery.is_handshake() {
            return Err(Refusal::PING);
        }
        match &self.patterns {
            Some(patterns) if !patterns.iter().any(|pattern| delivery.is(pattern)) => {
                Err(Refusal::IGNORED)
            }
            _ => Ok(()),
        }
    }
}

impl Check for EventsLayer {
    fn judge<'a>(&'a self, delivery: &'a Delivery) -> BoxFuture<'a, Result<(), Refusal>> {
        Box::pin(async { self.check(delivery) })
    }
}

impl<S> Layer<S> for EventsLayer {
    type Service = Gate<S>;

    fn layer(&self, inner: S) -> Gate<S> {
        Gate::new(Arc::new(self.clone()), inner)
    }
}
