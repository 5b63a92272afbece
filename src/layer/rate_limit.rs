//! Limits how fast one tenant or repository may deliver.
//!
//! This layer comes after verification, so a forged request cannot spend anyone's quota. GitHub
//! does not retry what is refused, so set the limit far above ordinary use and run recovery beside
//! it.
//!
//! ```
//! use std::time::Duration;
//! use tower_webhook::rate_limit::RateLimitLayer;
//!
//! let limit = RateLimitLayer::per_repository(6000, Duration::from_secs(60))?;
//! let layers = tower::ServiceBuilder::new().layer(limit);
//! # Ok::<(), tower_webhook::ConfigError>(())
//! ```

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota};
use tower_layer::Layer;

use super::gate::{Check, Gate};
use crate::delivery::{Delivery, Identity};
use crate::error::ConfigError;
use crate::response::Refusal;

/// Answers 429 to deliveries beyond a quota. Each process counts by itself, and clones of a layer
/// share their counts.
#[derive(Debug, Clone)]
pub struct RateLimitLayer(Arc<Limiter>);

struct Limiter {
    buckets: DefaultKeyedRateLimiter<Key>,
    scope: Scope,
    checks: AtomicUsize,
}

#[derive(Debug, Clone, Copy)]
enum Scope {
    Tenant,
    Repository,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    tenant: Option<Arc<str>>,
    repository: Option<String>,
}

/// A full bucket is equivalent to a new one, so full buckets are dropped after this many checks.
const CHECKS_BETWEEN_CLEANUPS: usize = 4096;

impl RateLimitLayer {
    /// Allows each tenant a burst of `deliveries`, which refills evenly over `period`.
    ///
    /// Returns an error if either is zero.
    pub fn per_tenant(deliveries: u32, period: Duration) -> Result<Self, ConfigError> {
        Self::new(deliveries, period, Scope::Tenant)
    }

    /// Like [`per_tenant`](Self::per_tenant), for each repository of each tenant. Deliveries that
    /// name no repository share one quota.
    pub fn per_repository(deliveries: u32, period: Duration) -> Result<Self, ConfigError> {
        Self::new(deliveries, period, Scope::Repository)
    }

    fn new(deliveries: u32, period: Duration, scope: Scope) -> Result<Self, ConfigError> {
        let zero = || ConfigError::new("a rate limit needs a count and a period above zero");
        let burst = NonZeroU32::new(deliveries).ok_or_else(zero)?;
        let quota = Quota::with_period(period / deliveries).ok_or_else(zero)?;
        Ok(Self(Arc::new(Limiter {
            buckets: DefaultKeyedRateLimiter::keyed(quota.allow_burst(burst)),
            scope,
            checks: AtomicUsize::new(0),
        })))
    }

    pub(super) fn check(&self, delivery: &Delivery) -> Result<(), Refusal> {
        let limiter = &*self.0;
        let checks = limiter.checks.fetch_add(1, Ordering::Relaxed);
        if checks.is_multiple_of(CHECKS_BETWEEN_CLEANUPS) {
            limiter.buckets.retain_recent();
        }
        let key = Key {
            tenant: delivery.facts().tenant.clone(),
            repository: match limiter.scope {
                Scope::Tenant => None,
                Scope::Repository => delivery.repository().map(Identity::stable_key),
            },
        };
        let Err(not_until) = limiter.buckets.check_key(&key) else {
            return Ok(());
        };
        let wait = not_until.wait_time_from(limiter.buckets.clock().now());
        let mut refusal = Refusal::RATE_LIMITED;
        refusal.retry_after_seconds = Some(wait.as_secs_f64().ceil().max(1.0) as u32);
        Err(refusal)
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = Gate<S>;

    fn layer(&self, inner: S) -> Gate<S> {
        Gate::new(Check::RateLimit(self.clone()), inner)
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("scope", &self.scope)
            .finish_non_exhaustive()
    }
}
