use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, Uri};

use crate::authorize::policy::{Policy, look_up};
use crate::error::BoxError;
use crate::provider::secrets::Secrets;
use crate::response::Refusal;

/// Where secrets come from: fixed [`Secrets`] (which convert into this), or a lookup for each request.
///
/// ```
/// use tower_webhook::verify::{Tenant, Tenants};
/// use tower_webhook::{Policy, Secrets};
///
/// let tenants = Tenants::lookup(|hook| async move {
///     Ok(match hook.path() {
///         "/hooks/acme" => Some(Tenant::new("acme", Secrets::new("acme's secret")?).policy(Policy::new().owners(["acme"]))),
///         _ => None,
///     })
/// });
/// ```
#[derive(Clone)]
pub struct Tenants(pub(super) Source);

#[derive(Clone)]
pub(super) enum Source {
    Fixed(Tenant),
    Lookup(Lookup),
}

type Lookup =
    Arc<dyn Fn(Hook) -> BoxFuture<'static, Result<Option<Tenant>, BoxError>> + Send + Sync>;

impl Tenants {
    /// Finds the tenant of each request before its body is read, so secrets can change without a restart.
    ///
    /// `Ok(None)` is answered like a wrong signature. An error, or no result within five seconds,
    /// answers 503. Anyone can cause a lookup, so cache a costly one.
    pub fn lookup<F>(lookup: impl Fn(Hook) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, BoxError>> + Send + 'static,
    {
        Self(Source::Lookup(Arc::new(move |hook| Box::pin(lookup(hook)))))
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
    /// The name is part of every receipt's key, so take it from your records rather than from the request.
    pub fn new(name: &str, secrets: Secrets) -> Self {
        Self {
            name: Some(name.into()),
            secrets,
            policy: None,
        }
    }

    /// Holds this tenant to a policy as well as the receiver's. Without one, a tenant can sign a body
    /// that names another tenant's repository.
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

/// The head of a request that is not yet verified: good for choosing a secret and for nothing else.
pub struct Hook {
    uri: Uri,
    headers: HeaderMap,
}

impl Hook {
    /// The path, as the layer sees it.
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// A header's text, such as that of `x-github-hook-id`.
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
