use std::sync::Arc;

use tower_layer::Layer;

use super::stack::{Stages, Webhook, WebhookService};
use crate::authorize::policy::{IdOrName, Policy};
use crate::body::Limits;
use crate::dedupe::DedupeLayer;
use crate::delivery::{Delivery, check_receiver_name};
use crate::error::{BoxError, ConfigError};
use crate::events::EventsLayer;
use crate::inbox::Inbox;
use crate::provider::Provider;
use crate::provider::secrets::Secrets;
use crate::store::ReceiptStore;
use crate::verify::{Tenants, Verifier};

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
            events: Choice::Open,
            policy: Policy::new(),
            dedupe: Choice::Open,
            #[cfg(feature = "guards")]
            guards: Default::default(),
        }
    }
}

/// Configures a [`Webhook`]. The event list and the store must be chosen, or declined by name.
#[derive(Debug, Clone)]
#[must_use]
pub struct WebhookBuilder {
    provider: Provider,
    tenants: Tenants,
    limits: Limits,
    events: Choice<Vec<String>>,
    policy: Policy,
    dedupe: Choice<DedupeLayer>,
    #[cfg(feature = "guards")]
    guards: super::stack::Guards,
}

#[derive(Debug, Clone)]
enum Choice<T> {
    Open,
    Declined,
    Made(T),
}

impl WebhookBuilder {
    /// Allows these events, each written `event` or `event.action`. Others are ignored with a 200.
    pub fn events(self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut all = if let Choice::Made(earlier) = self.events {
            earlier
        } else {
            Vec::new()
        };
        all.extend(
            patterns
                .into_iter()
                .map(|pattern| self.provider.scheme().event_name(pattern.as_ref().trim())),
        );
        Self {
            events: Choice::Made(all),
            ..self
        }
    }

    /// Allows every event, also those that the sender has yet to invent.
    pub fn all_events(self) -> Self {
        Self {
            events: Choice::Declined,
            ..self
        }
    }

    /// Allows only these repositories; see [`Policy`] for how rules combine.
    pub fn repositories(self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        Self {
            policy: self.policy.repositories(allowed),
            ..self
        }
    }

    /// See [`Policy::owners`].
    pub fn owners(self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        Self {
            policy: self.policy.owners(allowed),
            ..self
        }
    }

    /// See [`Policy::installations`].
    pub fn installations(self, allowed: impl IntoIterator<Item = u64>) -> Self {
        Self {
            policy: self.policy.installations(allowed),
            ..self
        }
    }

    /// See [`Policy::refs`].
    pub fn refs(self, allowed: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            policy: self.policy.refs(allowed),
            ..self
        }
    }

    /// See [`Policy::senders`].
    pub fn senders(self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        Self {
            policy: self.policy.senders(allowed),
            ..self
        }
    }

    /// See [`Policy::allow_if`].
    pub fn allow_if<F>(self, predicate: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        Self {
            policy: self.policy.allow_if(predicate),
            ..self
        }
    }

    /// Replaces the default limits on bodies.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Refuses requests from other addresses before anything else.
    #[cfg(feature = "guards")]
    pub fn source(mut self, allowlist: crate::source::SourceLayer) -> Self {
        self.guards.source = Some(allowlist);
        self
    }

    /// Limits the rate of deliveries that the policy has allowed.
    #[cfg(feature = "guards")]
    pub fn rate_limit(mut self, limit: crate::rate_limit::RateLimitLayer) -> Self {
        self.guards.rate_limit = Some(limit);
        self
    }

    /// Deduplicates inline with default settings; see [`DedupeLayer::new`].
    pub fn dedupe(self, name: impl Into<String>, store: impl ReceiptStore) -> Self {
        self.dedupe_with(DedupeLayer::new(name, store))
    }

    /// Deduplicates inline with settings of your own.
    pub fn dedupe_with(self, dedupe: DedupeLayer) -> Self {
        Self {
            dedupe: Choice::Made(dedupe),
            ..self
        }
    }

    /// Runs the handler for every redelivery and replay.
    pub fn without_dedupe(self) -> Self {
        Self {
            dedupe: Choice::Declined,
            ..self
        }
    }

    /// The layer. Fails when a choice is missing, or when a rule would deny every delivery of a listed event.
    pub fn build(self) -> Result<Webhook, ConfigError> {
        let events = self.checked_events()?;
        let dedupe = match self.dedupe {
            Choice::Open => {
                return Err(ConfigError::new(
                    "choose a store with `dedupe` or `inbox`, or call `without_dedupe`",
                ));
            }
            Choice::Declined => None,
            Choice::Made(dedupe) => Some(check_receiver_name(dedupe.name()).map(|()| dedupe)?),
        };
        let verifier = Verifier::new(self.provider, self.tenants, self.limits)?;
        Ok(Webhook(Arc::new(Stages {
            verifier,
            events,
            policy: self.policy,
            dedupe,
            #[cfg(feature = "guards")]
            guards: self.guards,
        })))
    }

    /// The service that commits each delivery to `inbox` and answers 202. It fails where [`build`](Self::build) does.
    pub fn inbox(self, inbox: &Inbox) -> Result<WebhookService<Inbox>, ConfigError> {
        if let Choice::Made(_) = self.dedupe {
            return Err(ConfigError::new(
                "an inbox deduplicates by itself; drop `dedupe`",
            ));
        }
        check_receiver_name(inbox.name())?;
        inbox.add_sender(&self.provider);
        Ok(self.without_dedupe().build()?.layer(inbox.clone()))
    }

    fn checked_events(&self) -> Result<EventsLayer, ConfigError> {
        let (layer, patterns) = match &self.events {
            Choice::Open => {
                return Err(ConfigError::new(
                    "list the events with `events`, or call `all_events`",
                ));
            }
            Choice::Declined => (EventsLayer::all(), &[][..]),
            Choice::Made(patterns)
                if patterns.is_empty()
                    || patterns
                        .iter()
                        .any(|pattern| pattern.is_empty() || pattern.contains(['*', ','])) =>
            {
                return Err(ConfigError::new(
                    "the event list is empty, or has an entry that is blank or holds `*` or `,`; `issues` covers all its actions",
                ));
            }
            Choice::Made(patterns) => (EventsLayer::new(patterns), &patterns[..]),
        };
        for pattern in patterns
            .iter()
            .filter(|pattern| !self.provider.scheme().knows(pattern))
        {
            tracing::warn!(
                event = pattern,
                provider = self.provider.name(),
                "unknown event or action; check its spelling"
            );
        }
        // A ping is answered before any policy.
        let events = patterns
            .iter()
            .filter_map(|pattern| pattern.split('.').next())
            .filter(|&event| event != "ping");
        self.policy.validate(&self.provider, events)?;
        Ok(layer)
    }
}
