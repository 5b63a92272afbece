//! The senders. Everything particular to one sits behind [`Provider`], in that sender's module.
//!
//! ```
//! use tower_webhook::{Provider, Secrets, Webhook};
//!
//! let stripe = Webhook::builder(Provider::stripe(), Secrets::new("whsec_…")?).events(["invoice.paid"]);
//! # Ok::<(), tower_webhook::ConfigError>(())
//! ```

// One module for each sender.
mod bitbucket;
mod custom;
mod gitea;
mod github;
mod gitlab;
mod shopify;
mod slack;
mod standard;
mod stripe;

// What they share.
mod fields;
mod form;
mod scheme;
pub(crate) mod secrets;
mod signature;

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;

pub use self::custom::{CustomHmac, Location};
use self::scheme::Scheme;
pub(crate) use self::scheme::{Description, Handshake};
pub use self::signature::Encoding;
pub(crate) use self::signature::{Covers, Key, Mac, Signature};
use crate::delivery::json::Document;
use crate::error::ConfigError;
use crate::provider::secrets::Secrets;
use crate::response::Refusal;

/// A sender of webhooks: how it signs, names and shapes them.
///
/// It also parses from its [`name`](Self::name), for a choice at run time.
#[derive(Clone)]
pub struct Provider {
    scheme: Arc<dyn Scheme>,
    clock: Option<Arc<dyn Fn() -> SystemTime + Send + Sync>>,
    tolerance: Duration,
}

const BUILT_IN: &[fn() -> Provider] = &[
    Provider::github,
    Provider::gitea,
    Provider::forgejo,
    Provider::gitlab,
    Provider::bitbucket_cloud,
    Provider::bitbucket_data_center,
    Provider::standard_webhooks,
    Provider::svix,
    Provider::stripe,
    Provider::slack,
    Provider::shopify,
];

static ALL: LazyLock<Vec<Provider>> =
    LazyLock::new(|| BUILT_IN.iter().map(|provider| provider()).collect());

impl Provider {
    /// GitHub and GitHub Enterprise Server, with JSON or form bodies.
    pub fn github() -> Self {
        Self::new(github::GitHub)
    }

    /// Gitea, with JSON or form bodies.
    pub fn gitea() -> Self {
        Self::new(gitea::Gitea::original())
    }

    /// Forgejo, with JSON or form bodies.
    pub fn forgejo() -> Self {
        Self::new(gitea::Gitea::forgejo())
    }

    /// GitLab. A secret that starts with `whsec_` is a signing token; any other is a secret token.
    pub fn gitlab() -> Self {
        Self::new(gitlab::GitLab)
    }

    /// Bitbucket Cloud.
    pub fn bitbucket_cloud() -> Self {
        Self::new(bitbucket::Bitbucket::Cloud)
    }

    /// Bitbucket Data Center.
    pub fn bitbucket_data_center() -> Self {
        Self::new(bitbucket::Bitbucket::DataCenter)
    }

    /// Any sender that follows Standard Webhooks.
    pub fn standard_webhooks() -> Self {
        Self::new(standard::Standard::WEBHOOKS)
    }

    /// Any sender that uses Svix.
    pub fn svix() -> Self {
        Self::new(standard::Standard::SVIX)
    }

    /// Stripe.
    pub fn stripe() -> Self {
        Self::new(stripe::Stripe)
    }

    /// Slack's events, slash commands and interactions.
    pub fn slack() -> Self {
        Self::new(slack::Slack)
    }

    /// Shopify.
    pub fn shopify() -> Self {
        Self::new(shopify::Shopify)
    }

    /// Any other sender of an HMAC-SHA256 in one header. Fails for a header name that is none.
    pub fn custom(sender: CustomHmac) -> Result<Self, ConfigError> {
        custom::Custom::new(sender).map(Self::new)
    }

    /// The sender's short name, such as `github`.
    pub fn name(&self) -> &str {
        self.scheme.name()
    }

    /// How far a signed timestamp may lie from now, in either direction. The default is five minutes.
    #[must_use]
    pub fn tolerance(self, tolerance: Duration) -> Self {
        Self { tolerance, ..self }
    }

    /// Replaces the system's clock for checking and signing timestamps.
    #[must_use]
    pub fn clock(self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self {
            clock: Some(Arc::new(now)),
            ..self
        }
    }

    fn new(scheme: impl Scheme) -> Self {
        Self {
            scheme: Arc::new(scheme),
            clock: None,
            tolerance: Duration::from_secs(300),
        }
    }

    /// The built-in sender that knows this event by another name, and that name.
    pub(crate) fn event_alias(written: &str) -> Option<(String, String)> {
        ALL.iter().find_map(|provider| {
            let name = provider.scheme.event_name(written);
            (name != written).then(|| (provider.name().to_owned(), name))
        })
    }

    /// The provider that was stored with a delivery in this form.
    pub(crate) fn from_stored(stored: &str) -> Option<Self> {
        ALL.iter()
            .find(|provider| provider.name() == stored)
            .cloned()
            .or_else(|| custom::Custom::from_stored(stored).map(Self::new))
    }

    /// The JSON object in a signed body. `decoded` is what the scheme's `decode` made of it.
    pub(crate) fn parse_payload(decoded: bytes::Bytes) -> Result<Document, Refusal> {
        Document::parse(decoded).ok_or(Refusal::NOT_A_PAYLOAD)
    }

    pub(crate) fn scheme(&self) -> &dyn Scheme {
        &*self.scheme
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.clock
            .as_ref()
            .map_or_else(SystemTime::now, |now| now())
    }

    fn unix_seconds(&self) -> u64 {
        self.now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs()
    }

    /// The signature that the headers claim, if it is well-formed and fresh.
    pub(crate) fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let signature = self.scheme.signature(headers)?;
        match signature.timestamp {
            Some(signed_at)
                if signed_at.abs_diff(self.unix_seconds()) > self.tolerance.as_secs() =>
            {
                Err(Refusal::STALE_SIGNATURE)
            }
            _ => Ok(signature),
        }
    }

    pub(crate) fn check_secrets(&self, secrets: &Secrets) -> Result<(), ConfigError> {
        secrets
            .iter()
            .try_for_each(|secret| self.key(secret).map(drop))
    }

    fn key(&self, secret: &crate::provider::secrets::Secret) -> Result<Key, ConfigError> {
        let explain = |form| {
            ConfigError::new(format!(
                "the secret `{}` is none of {}'s, which are {form}",
                secret.label,
                self.name()
            ))
        };
        self.scheme.key(secret.expose()).map_err(explain)
    }

    /// The headers with which this sender would send `body`, signed now with the first secret.
    #[cfg(any(feature = "forward", feature = "testing"))]
    pub(crate) fn sign(
        &self,
        secrets: &Secrets,
        id: &str,
        event: &str,
        body: &bytes::Bytes,
    ) -> Result<HeaderMap, ConfigError> {
        let (secret, mut headers) = (secrets.first(), HeaderMap::new());
        let message = scheme::Message {
            secret: secret.expose(),
            id,
            event,
            body,
            timestamp: self.unix_seconds(),
        };
        let signed = self.scheme.sign(self.key(secret)?, &message, &mut headers);
        signed
            .map(|()| headers)
            .ok_or_else(|| ConfigError::new("the id, event or token cannot stand in a header"))
    }
}

impl FromStr for Provider {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        let providers = || BUILT_IN.iter().map(|provider| provider());
        providers()
            .find(|provider| provider.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let names: Vec<_> = providers()
                    .map(|provider| provider.name().to_owned())
                    .collect();
                ConfigError::new(format!(
                    "unknown provider {name:?}; choose one of {}",
                    names.join(", ")
                ))
            })
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Provider({})", self.name())
    }
}
