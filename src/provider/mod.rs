//! The senders of webhooks. A [`Provider`] knows how one of them signs and names its deliveries.
//!
//! ```
//! use tower_webhook::{Provider, Secrets, Webhook};
//!
//! let secrets = Secrets::new("whsec_…")?;
//! let stripe = Webhook::builder(Provider::stripe(), secrets).events(["invoice.paid"]);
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

// Code that the senders' modules share.
mod body;
mod description;
mod fields;
mod form;
mod headers;
mod scheme;
pub(crate) mod secrets;
mod signature;

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::HeaderMap;

pub use self::custom::{CustomHmac, Location};
pub(crate) use self::description::{Description, Handshake};
use self::scheme::Scheme;
use self::secrets::{Secret, Secrets};
pub use self::signature::Encoding;
pub(crate) use self::signature::{Covers, Key, Mac, Signature};
use crate::delivery::json::Document;
use crate::error::ConfigError;
use crate::response::Refusal;

/// A sender of webhooks, such as GitHub or Stripe.
///
/// To choose one at run time, parse its [`name`](Self::name): `"stripe".parse::<Provider>()`.
#[derive(Clone)]
pub struct Provider {
    scheme: Arc<dyn Scheme>,
    clock: Option<Arc<dyn Fn() -> SystemTime + Send + Sync>>,
    tolerance: Duration,
}

const DEFAULT_TOLERANCE: Duration = Duration::from_secs(5 * 60);

static BUILT_IN: LazyLock<Vec<Provider>> = LazyLock::new(|| {
    vec![
        Provider::github(),
        Provider::gitea(),
        Provider::forgejo(),
        Provider::gitlab(),
        Provider::bitbucket_cloud(),
        Provider::bitbucket_data_center(),
        Provider::standard_webhooks(),
        Provider::svix(),
        Provider::stripe(),
        Provider::slack(),
        Provider::shopify(),
    ]
});

impl Provider {
    /// GitHub and GitHub Enterprise Server, with JSON or form bodies.
    pub fn github() -> Self {
        Self::new(github::GitHub)
    }

    /// Gitea, with JSON or form bodies.
    pub fn gitea() -> Self {
        Self::new(gitea::Gitea::new())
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

    /// Any other sender that puts an HMAC-SHA256 of the body in one header.
    ///
    /// Returns an error if a header name is not valid.
    pub fn custom(sender: CustomHmac) -> Result<Self, ConfigError> {
        custom::Custom::new(sender).map(Self::new)
    }

    /// The sender's short name, such as `github`.
    pub fn name(&self) -> &str {
        self.scheme.name()
    }

    /// Sets how far a signed timestamp may be from the current time, in either direction.
    ///
    /// The default is five minutes.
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
            tolerance: DEFAULT_TOLERANCE,
        }
    }

    /// If a built-in sender has another name for this event, returns the sender and that name.
    pub(crate) fn event_alias(written: &str) -> Option<(String, String)> {
        BUILT_IN.iter().find_map(|provider| {
            let name = provider.scheme.event_name(written);
            (name != written).then(|| (provider.name().to_owned(), name))
        })
    }

    /// Finds the provider again from what [`Scheme::stored`] returned.
    pub(crate) fn from_stored(stored: &str) -> Option<Self> {
        match BUILT_IN.iter().find(|provider| provider.name() == stored) {
            Some(provider) => Some(provider.clone()),
            None => custom::Custom::from_stored(stored).map(Self::new),
        }
    }

    /// Parses what [`Scheme::decode`] returned for a signed body, without any byte order mark.
    pub(crate) fn parse_payload(decoded: Bytes) -> Result<Document, Refusal> {
        body::parse(decoded)
    }

    pub(crate) fn scheme(&self) -> &dyn Scheme {
        &*self.scheme
    }

    pub(crate) fn now(&self) -> SystemTime {
        match &self.clock {
            Some(now) => now(),
            None => SystemTime::now(),
        }
    }

    fn unix_seconds(&self) -> u64 {
        self.now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs()
    }

    /// Reads the signature from the headers, and checks that it is well-formed and recent.
    pub(crate) fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let signature = self.scheme.signature(headers)?;
        if let Some(signed_at) = signature.timestamp
            && signed_at.abs_diff(self.unix_seconds()) > self.tolerance.as_secs()
        {
            return Err(Refusal::STALE_SIGNATURE);
        }
        Ok(signature)
    }

    /// Returns an error if a secret does not have the form that this sender's secrets have.
    pub(crate) fn check_secrets(&self, secrets: &Secrets) -> Result<(), ConfigError> {
        for secret in secrets.iter() {
            self.key(secret)?;
        }
        Ok(())
    }

    fn key(&self, secret: &Secret) -> Result<Key, ConfigError> {
        self.scheme.key(secret.expose()).map_err(|expected| {
            ConfigError::new(format!(
                "the secret `{}` is not a {} secret; {expected}",
                secret.label,
                self.name()
            ))
        })
    }

    /// Returns the headers with which this sender would send `body`, signed with the first secret.
    #[cfg(any(feature = "forward", feature = "testing"))]
    pub(crate) fn sign(
        &self,
        secrets: &Secrets,
        id: &str,
        event: &str,
        body: &Bytes,
    ) -> Result<HeaderMap, ConfigError> {
        let secret = secrets.first();
        let message = scheme::Message {
            secret: secret.expose(),
            id,
            event,
            body,
            timestamp: self.unix_seconds(),
        };
        let mut headers = HeaderMap::new();
        self.scheme
            .sign(self.key(secret)?, &message, &mut headers)
            .map_err(|error| {
                ConfigError::caused_by("cannot put the id, event or token in a header", error)
            })?;
        Ok(headers)
    }
}

impl FromStr for Provider {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        let found = BUILT_IN
            .iter()
            .find(|provider| provider.name().eq_ignore_ascii_case(name));
        found.cloned().ok_or_else(|| {
            let names: Vec<_> = BUILT_IN.iter().map(Provider::name).collect();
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
