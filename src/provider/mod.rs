//! Everything particular to one sender sits behind [`Provider`], in that sender's module.

mod fields;
mod form;
mod github;
mod scheme;
mod signature;

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;

use self::scheme::Scheme;
pub(crate) use self::scheme::{Description, Handshake};
pub use self::signature::Encoding;
pub(crate) use self::signature::{Covers, Key, Mac, Signature};
use crate::error::ConfigError;
use crate::outcome::Refusal;
use crate::secrets::Secrets;

/// A sender of webhooks: how it signs, names and shapes them.
///
/// It also parses from its [`name`](Self::name), for a choice at run time.
#[derive(Clone)]
pub struct Provider {
    scheme: Arc<dyn Scheme>,
    clock: Option<Arc<dyn Fn() -> SystemTime + Send + Sync>>,
    tolerance: Duration,
}

const BUILT_IN: &[fn() -> Provider] = &[Provider::github];

impl Provider {
    /// GitHub and GitHub Enterprise Server, with JSON or form bodies.
    pub fn github() -> Self {
        Self::new(github::GitHub)
    }

    /// The sender's short name, such as `github`.
    pub fn name(&self) -> &'static str {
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
        Self { clock: Some(Arc::new(now)), ..self }
    }

    fn new(scheme: impl Scheme) -> Self {
        Self { scheme: Arc::new(scheme), clock: None, tolerance: Duration::from_secs(300) }
    }

    /// The provider that can read payloads stored under this name.
    pub(crate) fn stored(name: &str) -> Option<Self> {
        static ALL: LazyLock<Vec<Provider>> = LazyLock::new(|| BUILT_IN.iter().map(|provider| provider()).collect());
        ALL.iter().find(|provider| provider.name() == name).cloned()
    }

    pub(crate) fn scheme(&self) -> &dyn Scheme {
        &*self.scheme
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.clock.as_ref().map_or_else(SystemTime::now, |now| now())
    }

    fn unix_seconds(&self) -> u64 {
        self.now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    /// The signature that the headers claim, if it is well-formed and fresh.
    pub(crate) fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let signature = self.scheme.signature(headers)?;
        match signature.timestamp {
            Some(signed_at) if signed_at.abs_diff(self.unix_seconds()) > self.tolerance.as_secs() => {
                Err(Refusal::STALE_SIGNATURE)
            }
            _ => Ok(signature),
        }
    }

    pub(crate) fn check_secrets(&self, secrets: &Secrets) -> Result<(), ConfigError> {
        secrets.iter().try_for_each(|secret| self.key(secret).map(drop))
    }

    fn key(&self, secret: &crate::secrets::Secret) -> Result<Key, ConfigError> {
        let explain = |form| {
            ConfigError::new(format!("the secret `{}` is none of {}'s, which are {form}", secret.label, self.name()))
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
        let message = scheme::Message { secret: secret.expose(), id, event, body, timestamp: self.unix_seconds() };
        let signed = self.scheme.sign(self.key(secret)?, &message, &mut headers);
        signed.map(|()| headers).ok_or_else(|| ConfigError::new("the id, event or token cannot stand in a header"))
    }
}

impl FromStr for Provider {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        let providers = || BUILT_IN.iter().map(|provider| provider());
        providers().find(|provider| provider.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = providers().map(|provider| provider.name()).collect();
            ConfigError::new(format!("unknown provider {name:?}; choose one of {}", names.join(", ")))
        })
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Provider({})", self.name())
    }
}
