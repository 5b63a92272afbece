use std::sync::Arc;

use tower_layer::Layer;

use super::stack::{Stack, Webhook, WebhookService};
use crate::authorize::policy::Policy;
use crate::authorize::{AuthorizeLayer, IdOrName};
use crate::body::Limits;
use crate::dedupe::DedupeLayer;
use crate::delivery::Delivery;
use crate::error::{BoxError, ConfigError};
use crate::events::EventsLayer;
use crate::inbox::Inbox;
use crate::layer::gate::Check;
use crate::provider::Provider;
use crate::provider::secrets::Secrets;
use crate::store::ReceiptStore;
use crate::verify::{Tenants, VerifyLayer};
#[cfg(feature = "guards")]
use crate::{rate_limit::RateLimitLayer, source::SourceLayer};

/// Configures a [`Webhook`].
///
/// Two choices have no default. Call [`events`](Self::events) or [`all_events`](Self::all_events).
/// Then call [`dedupe`](Self::dedupe) or [`without_dedupe`](Self::without_dedupe) and
/// [`build`](Self::build), or end with [`inbox`](Self::inbox).
#[derive(Debug, Clone)]
#[must_use]
pub struct WebhookBuilder {
    provider: Provider,
    tenants: Tenants,
    limits: Limits,
    events: Choice<Vec<String>>,
    policy: Policy,
    dedupe: Choice<Result<DedupeLayer, ConfigError>>,
    #[cfg(feature = "guards")]
    source: Option<SourceLayer>,
    #[cfg(feature = "guards")]
    rate_limit: Option<RateLimitLayer>,
}

#[derive(Debug, Clone)]
enum Choice<T> {
    Unset,
    Off,
    On(T),
}

impl Webhook {
    /// Starts a receiver for GitHub with fixed secrets.
    pub fn github(secrets: Secrets) -> WebhookBuilder {
        Self::builder(Provider::github(), secrets)
    }

    /// Starts a receiver for any sender, with [`Secrets`] or a [`Tenants`] lookup.
    pub fn builder(provider: Provider, secrets: impl Into<Tenants>) -> WebhookBuilder {
        WebhookBuilder {
            provider,
            tenants: secrets.into(),
            limits: Limits::new(),
            events: Choice::Unset,
            policy: Policy::new(),
            dedupe: Choice::Unset,
            #[cfg(feature = "guards")]
            source: None,
            #[cfg(feature = "guards")]
            rate_limit: None,
        }
    }
}

impl WebhookBuilder {
    /// Allows these events, and ignores all others with a 200. Calling it again adds to the list.
    ///
    /// See [`EventsLayer::new`] for the patterns.
    pub fn events(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut list = match self.events {
            Choice::On(earlier) => earlier,
            Choice::Unset | Choice::Off => Vec::new(),
        };
        list.extend(patterns.into_iter().map(|text| text.as_ref().to_owned()));
        self.events = Choice::On(list);
        self
    }

    /// Allows every event, including those that the sender adds in the future.
    pub fn all_events(mut self) -> Self {
        self.events = Choice::Off;
        self
    }

    /// Allows only these repositories. See [`Policy`] for how rules combine.
    pub fn repositories(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        self.policy = self.policy.repositories(allowed);
        self
    }

    /// Allows only these owners. See [`Policy::owners`].
    pub fn owners(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        self.policy = self.policy.owners(allowed);
        self
    }

    /// Allows only these installations. See [`Policy::installations`].
    pub fn installations(mut self, allowed: impl IntoIterator<Item = u64>) -> Self {
        self.policy = self.policy.installations(allowed);
        self
    }

    /// Allows only these refs. See [`Policy::refs`].
    pub fn refs(mut self, allowed: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.policy = self.policy.refs(allowed);
        self
    }

    /// Allows only events that these accounts caused. See [`Policy::senders`].
    pub fn senders(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        self.policy = self.policy.senders(allowed);
        self
    }

    /// Adds a check of your own. See [`Policy::allow_if`].
    pub fn allow_if<F>(mut self, predicate: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.policy = self.policy.allow_if(predicate);
        self
    }

    /// Replaces the default limits on bodies.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Refuses requests from other addresses, before anything else is checked.
    #[cfg(feature = "guards")]
    pub fn source(mut self, allowlist: SourceLayer) -> Self {
        self.source = Some(allowlist);
        self
    }

    /// Limits the rate of the deliveries that the policy allows.
    #[cfg(feature = "guards")]
    pub fn rate_limit(mut self, limit: RateLimitLayer) -> Self {
        self.rate_limit = Some(limit);
        self
    }

    /// Deduplicates inline, with default settings. See [`DedupeLayer::new`].
    pub fn dedupe(mut self, name: impl Into<String>, store: impl ReceiptStore) -> Self {
        self.dedupe = Choice::On(DedupeLayer::try_new(name, store));
        self
    }

    /// Deduplicates inline, with settings of your own.
    pub fn dedupe_with(mut self, dedupe: DedupeLayer) -> Self {
        self.dedupe = Choice::On(Ok(dedupe));
        self
    }

    /// Runs the handler again for every redelivery and replay.
    ///
    /// Without deduplication, the server also cancels a handler when its sender hangs up.
    pub fn without_dedupe(mut self) -> Self {
        self.dedupe = Choice::Off;
        self
    }

    /// Builds the layer.
    ///
    /// Returns an error if the events or the store were not chosen, if one of the layers refuses
    /// its settings, or if a rule would deny every delivery of this sender or of a listed event.
    pub fn build(self) -> Result<Webhook, ConfigError> {
        let events = match self.events {
            Choice::On(patterns) => EventsLayer::try_new(patterns)?,
            Choice::Off => EventsLayer::all(),
            Choice::Unset => {
                return Err(ConfigError::new(
                    "list the events with `events`, or call `all_events`",
                ));
            }
        };
        let authorize = AuthorizeLayer::try_new(self.policy)?;
        check_together(&self.provider, &events, authorize.policy())?;
        let dedupe = match self.dedupe {
            Choice::On(dedupe) => Some(dedupe?),
            Choice::Off => None,
            Choice::Unset => {
                return Err(ConfigError::new(
                    "choose a store with `dedupe` or `inbox`, or call `without_dedupe`",
                ));
            }
        };

        let checks = [
            Some(Check::Events(events)),
            Some(Check::Policy(authorize.policy().clone())),
            #[cfg(feature = "guards")]
            self.rate_limit.map(Check::RateLimit),
        ];
        let stack = Stack {
            #[cfg(feature = "guards")]
            source: self.source,
            verify: VerifyLayer::new(self.provider, self.tenants)?.limits(self.limits),
            checks: checks.into_iter().flatten().collect(),
            dedupe,
        };
        Ok(Webhook {
            stack: Arc::new(stack),
        })
    }

    /// Builds the service that commits each delivery to `inbox` and answers 202.
    ///
    /// Returns an error in the same cases as [`build`](Self::build), and if `dedupe` was called
    /// too.
    pub fn inbox(self, inbox: &Inbox) -> Result<WebhookService<Inbox>, ConfigError> {
        if let Choice::On(_) = self.dedupe {
            return Err(ConfigError::new(
                "an inbox deduplicates by itself; drop `dedupe`",
            ));
        }
        let provider = self.provider.clone();
        let webhook = self.without_dedupe().build()?;
        inbox.add_sender(&provider);
        Ok(webhook.layer(inbox.clone()))
    }
}

/// Checks what no layer can check alone: that the sender, the events and the policy fit together.
fn check_together(
    provider: &Provider,
    events: &EventsLayer,
    policy: &Policy,
) -> Result<(), ConfigError> {
    let mut event_names = Vec::new();
    for pattern in events.patterns() {
        let pattern = pattern.spelled_by(provider);
        if !provider.scheme().knows(pattern) {
            tracing::warn!(
                event = pattern,
                provider = provider.name(),
                "unknown event or action; check its spelling"
            );
        }
        let event = pattern.split_once('.').map_or(pattern, |(event, _)| event);
        // A ping is answered before it meets the policy.
        if event != "ping" {
            event_names.push(event);
        }
    }
    policy.validate_for(provider, &event_names)
}
