use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::tenant::Tenants;
use super::verifier::{Verifier, refuse_unread};
use crate::body::{Buffered, Limits};
use crate::error::ConfigError;
use crate::provider::Provider;
use crate::response::{ResponseBody, ResponseFuture, call_inner};

/// Reads a bounded body, verifies its signature, and adds a [`Delivery`](crate::Delivery) to the
/// request.
///
/// It also opens the delivery's span, writes its audit event, and enforces its tenant's policy.
/// The inner service gets JSON, even when a form arrived.
#[derive(Debug, Clone)]
pub struct VerifyLayer {
    verifier: Arc<Verifier>,
}

impl VerifyLayer {
    /// Verifies with [`Secrets`](crate::Secrets) or with a [`Tenants`] lookup.
    ///
    /// Returns an error if a secret is not in the form that this sender issues.
    pub fn new(provider: Provider, secrets: impl Into<Tenants>) -> Result<Self, ConfigError> {
        Ok(Self {
            verifier: Arc::new(Verifier::new(provider, secrets.into())?),
        })
    }

    /// Replaces the default limits on bodies.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        Arc::make_mut(&mut self.verifier).set_limits(limits);
        self
    }

    pub(crate) fn verifier(&self) -> &Arc<Verifier> {
        &self.verifier
    }
}

impl<S> Layer<S> for VerifyLayer {
    type Service = Verify<S>;

    fn layer(&self, inner: S) -> Verify<S> {
        Verify {
            verifier: self.verifier.clone(),
            inner,
        }
    }
}

/// The service that [`VerifyLayer`] makes.
#[derive(Debug, Clone)]
pub struct Verify<S> {
    verifier: Arc<Verifier>,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for Verify<S>
where
    S: Service<Request<Buffered>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Body<Data = Bytes> + Send + 'static,
    R: Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<R, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let head = match self.verifier.check_head(&request) {
            Ok(head) => head,
            Err(refusal) => return refuse_unread(request, refusal),
        };
        let inner = self.inner.clone();
        self.verifier.run(request, head, |_delivery, request| {
            call_inner(inner, request)
        })
    }
}
