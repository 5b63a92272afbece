//! The service behind the layers that only let a delivery pass or refuse it.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::authorize::policy::Policy;
use super::events::EventsLayer;
#[cfg(feature = "guards")]
use super::rate_limit::RateLimitLayer;
use crate::delivery::Delivery;
use crate::response::{Refusal, ResponseBody, ResponseFuture, call_inner};
use crate::telemetry;

/// The service that the events, authorization and rate limit layers make.
///
/// It must come after verification, and answers 500 if it does not.
#[derive(Debug, Clone)]
pub struct Gate<S> {
    check: Check,
    inner: S,
}

impl<S> Gate<S> {
    pub(crate) fn new(check: Check, inner: S) -> Self {
        Self { check, inner }
    }
}

impl<S, B, R> Service<Request<B>> for Gate<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Send + 'static,
    R: Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<R, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let delivery = match Delivery::of(request.extensions()) {
            Ok(delivery) => delivery,
            Err(refusal) => return ResponseFuture::refused(telemetry::unverified(refusal)),
        };
        let Self { check, inner } = self.clone();
        ResponseFuture::running(async move {
            match check.run(&delivery).await {
                Ok(()) => call_inner(inner, request).await,
                Err(refusal) => Ok(refusal.response_to(&delivery)),
            }
        })
    }
}

/// The check that a [`Gate`] makes. The builder's stack runs the same checks one after another.
#[derive(Debug, Clone)]
pub(crate) enum Check {
    Events(EventsLayer),
    Policy(Arc<Policy>),
    #[cfg(feature = "guards")]
    RateLimit(RateLimitLayer),
}

impl Check {
    pub(crate) async fn run(&self, delivery: &Delivery) -> Result<(), Refusal> {
        match self {
            Self::Events(events) => events.check(delivery),
            Self::Policy(policy) => policy.check(delivery).await,
            #[cfg(feature = "guards")]
            Self::RateLimit(limit) => limit.check(delivery),
        }
    }
}
