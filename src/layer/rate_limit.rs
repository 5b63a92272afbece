//! Limits how fast one tenant or repository may deliver. It stands behind verification, so a forger cannot spend anyone's quota.
//!
//! GitHub does not retry what is refused, so set it far above ordinary use and pair it with recovery.
//!
//! ```
//! use std::time::Duration;
//! use tower_webhook::rate_limit::RateLimitLayer;
//!
//! let layers = tower::ServiceBuilder::new().layer(RateLimitLayer::per_repository(6000, Duration::from_secs(60))?);
//! # Ok::<(), tower_webhook::ConfigError>(())
//! ```

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota};
use tower_layer::Layer;

use crate::delivery::Delivery;
use crate::delivery::Identity;
use crate::error::ConfigError;
use crate::layer::gate::{Check, Gate};
use crate::response::Refusal;

/// Answers 429 beyond a quota, which each process counts by itself. Clones share the counts.
#[derive(Debug, Clone)]
pub struct RateLimitLayer(Arc<Limiter>);

struct Limiter {
    buckets: DefaultKeyedRateLimiter<(Option<Arc<str>>, Option<String>)>,
    is_per_repository: bool,
    checks: AtomicUsize,
}

impl RateLimitLayer {
    /// Allows each tenant a burst of `deliveries`, which refills evenly over `period`.
    pub fn per_tenant(deliveries: u32, period: Duration) -> Result<Self, ConfigError> {
        Self::new(deliveries, period, false)
    }

    /// The same for each repository of each tenant. Deliveries that name none share one quota.
    pub fn per_repository(deliveries: u32, period: Duration) -> Result<Self, ConfigError> {
        Self::new(deliveries, period, true)
    }

    fn new(
        deliveries: u32,
        period: Duration,
        is_per_repository: bool,
    ) -> Result<Self, ConfigError> {
        let quota = NonZeroU32::new(deliveries)
            .and_then(|burst| Some(Quota::with_period(period / deliveries)?.allow_burst(burst)));
        let quota = quota.ok_or_else(|| {
            ConfigError::new("a rate limit needs a count and a period above zero")
        })?;
        Ok(Self(Arc::new(Limiter {
            buckets: DefaultKeyedRateLimiter::keyed(quota),
            is_per_repository,
            checks: AtomicUsize::new(0),
        })))
    }

    pub(crate) fn check(&self, delivery: &Delivery) -> Result<(), Refusal> {
        let Limiter {
            buckets,
            is_per_repository,
            checks,
        } = &*self.0;
        // Full buckets say nothing, and would pile up for ever.
        if checks.fetch_add(1, Relaxed) % 4096 == 0 {
            buckets.retain_recent();
        }
        let repository = is_per_repository
            .then(|| delivery.repository().map(Identity::stable_key))
            .flatten();
        buckets
            .check_key(&(delivery.facts().tenant.clone(), repository))
            .map_err(|until| {
                let mut refusal = Refusal::RATE_LIMITED;
                refusal.retry_after_seconds = Some(
                    until
                        .wait_time_from(buckets.clock().now())
                        .as_secs_f64()
                        .ceil()
                        .max(1.0) as u32,
                );
                refusal
            })
    }
}

impl Check for RateLimitLayer {
    fn judge<'a>(&'a self, delivery: &'a Delivery) -> BoxFuture<'a, Result<(), Refusal>> {
        Box::pin(async { self.check(delivery) })
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = Gate<S>;

    fn layer(&self, inner: S) -> Gate<S> {
        Gate::new(Arc::new(self.clone()), inner)
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("is_per_repository", &self.is_per_repository)
            .finish_non_exhaustive()
    }
}
