//! Answers handshakes, and lets only the chosen events through.
//!
//! ```
//! use tower_webhook::events::EventsLayer;
//!
//! let events = EventsLayer::new(["push", "pull_request.opened"]);
//! let layers = tower::ServiceBuilder::new().layer(events);
//! ```

use std::sync::Arc;

use tower_layer::Layer;

use super::gate::{Check, Gate};
use crate::delivery::{Delivery, EventPattern};
use crate::error::ConfigError;
use crate::response::Refusal;

/// Answers pings and unlisted events with 200, and passes the rest on.
#[derive(Debug, Clone)]
pub struct EventsLayer {
    /// `None` allows every event.
    patterns: Option<Arc<[EventPattern]>>,
}

impl EventsLayer {
    /// Allows the events that match these patterns.
    ///
    /// A pattern is an `event` or an `event.action`. For senders with dotted event names, it can
    /// also be the start of a name: `customer.subscription` allows `customer.subscription.updated`.
    ///
    /// # Panics
    ///
    /// Panics where [`try_new`](Self::try_new) returns an error.
    #[track_caller]
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        match Self::try_new(patterns) {
            Ok(layer) => layer,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`new`](Self::new), for a list that comes from configuration.
    ///
    /// Returns an error if the list is empty, or if a pattern could never match, such as `issues.*`.
    pub fn try_new(
        patterns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, ConfigError> {
        let patterns = EventPattern::parse_list(patterns.into_iter().map(Into::into))?;
        Ok(Self {
            patterns: Some(patterns.into()),
        })
    }

    /// Allows every event. Pings are still answered here.
    pub fn all() -> Self {
        Self { patterns: None }
    }

    /// The listed patterns. There are none when every event is allowed.
    pub(crate) fn patterns(&self) -> &[EventPattern] {
        self.patterns.as_deref().unwrap_or_default()
    }

    pub(super) fn check(&self, delivery: &Delivery) -> Result<(), Refusal> {
        if delivery.is_handshake() {
            return Err(Refusal::PING);
        }
        if let Some(patterns) = &self.patterns
            && !patterns.iter().any(|pattern| pattern.matches(delivery))
        {
            return Err(Refusal::IGNORED);
        }
        Ok(())
    }
}

impl<S> Layer<S> for EventsLayer {
    type Service = Gate<S>;

    fn layer(&self, inner: S) -> Gate<S> {
        Gate::new(Check::Events(self.clone()), inner)
    }
}
