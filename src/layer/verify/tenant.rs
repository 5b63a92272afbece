use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, Uri};

use crate::authorize::policy::Policy;
use crate::error::BoxError;
use crate::layer::lookup::look_up;
use crate::provider::secrets::Secrets;
use crate::response::Refusal;

/// Where secrets come from. Fixed [`Secrets`] convert into this, or a lookup can find them for
/// each request.
///
/// ```
/// use tower_webhook::verify::{Tenant, Tenants};
/// use tower_webhook::{Policy, Secrets};
///
/// let tenants = Tenants::lookup(|hook| async move {
///     if hook.path() != "/hooks/acme" {
///         return Ok(None);
///     }
///     let tenant = Tenant::new("acme", Secrets::new("acme's secret")?);
///     Ok(Some(tenant.policy(Policy::new().owners(["acme"]))))
/// });
/// ```
#[derive(Clone)]
pub struct Tenants(Source);

#[derive(Clone)]
enum Source {
    Fixed(Tenant),
    Lookup(Lookup),
}

type Lookup =
    Arc<dyn Fn(Hook) -> BoxFuture<'static, Result<Option<Tenant>, BoxError>> + Send + Sync>;

impl Tenants {
    /// Finds the tenant of each request before its body is read. This also lets secrets change
    /// without a restart.
    ///
    /// `Ok(None)` is answered like a wrong signature. An error, or no result within five seconds,
    /// answers 503. Anyone can cause a lookup, so cache one that is costly.
    pub fn lookup<F>(lookup: impl Fn(Hook) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, BoxError>> + Send + 'static,
    {
        Self(Source::Lookup(Arc::new(move |hook| Box::pin(lookup(hook)))))
    }

    pub(super) fn fixed_secrets(&self) -> Option<&Secrets> {
        match &self.0 {
            Source::Fixed(tenant) => Some(&tenant.secrets),
            Source::Lookup(_) => None,
        }
    }

    pub(super) async fn find(&self, head: &Parts) -> Result<Tenant, Refusal> {
        match &self.0 {
            Source::Fixed(tenant) => Ok(tenant.clone()),
            Source::Lookup(lookup) => {
                let hook = Hook {
                    uri: head.uri.clone(),
                    headers: head.headers.clone(),
                };
                look_up(lookup(hook)).await?.ok_or(Refusal::WRONG_SIGNATURE)
            }
        }
    }
}

impl From<Secrets> for Tenants {
    fn from(secrets: Secrets) -> Self {
        Self(Source::Fixed(Tenant::unnamed(secrets)))
    }
}

impl fmt::Debug for Tenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Fixed(tenant) => tenant.secrets.fmt(f),
            Source::Lookup(_) => f.write_str("Tenants::lookup"),
        }
    }
}

/// One customer's secrets, and what that customer may send.
#[derive(Debug, Clone)]
#[must_use]
pub struct Tenant {
    pub(super) name: Option<Arc<str>>,
    pub(super) secrets: Secrets,
    pub(super) policy: Option<Arc<Policy>>,
}

impl Tenant {
    /// Creates a tenant. Its name is part of every receipt's key, so take the name from your own
    /// records and not from the request.
    pub fn new(name: &str, secrets: Secrets) -> Self {
        Self {
            name: Some(name.into()),
            secrets,
            policy: None,
        }
    }

    /// Gives this tenant a policy of its own. Without one, a tenant can sign a body that names
    /// another tenant's repository.
    ///
    /// It is checked right after the signature, before the event list and the receiver's policy.
    pub fn policy(self, policy: Policy) -> Self {
        Self {
            policy: Some(Arc::new(policy)),
            ..self
        }
    }

    pub(super) fn unnamed(secrets: Secrets) -> Self {
        Self {
            name: None,
            secrets,
            policy: None,
        }
    }
}

/// The head of a request that is not yet verified. Use it only to choose a secret.
pub struct Hook {
    uri: Uri,
    headers: HeaderMap,
}

impl Hook {
    /// Returns the path, as the layer sees it.
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// Returns the text of a header, such as `x-github-hook-id`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Some senders put the secret itself in a header.
        f.debug_struct("Hook")
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}
