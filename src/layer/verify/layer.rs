use std::sync::Arc;

use tower_layer::Layer;

use super::tenant::Tenants;
use super::verifier::{Verified, Verifier};
use crate::body::{BodyReader, Buffered, Limits};
use crate::error::ConfigError;
use crate::provider::Provider;
use crate::response::{ResponseFuture, pass_on, stage_service};
use crate::telemetry::{self, Audit};

/// Reads a bounded body, verifies its signature, and adds a [`Delivery`](crate::Delivery) to the request.
///
/// It opens the delivery's span and enforces a tenant's own policy. The inner service gets JSON even
/// when a form arrived.
#[derive(Debug, Clone)]
pub struct VerifyLayer(Arc<Verifier>);

impl VerifyLayer {
    /// Takes [`Secrets`](crate::Secrets) or a [`Tenants`] lookup. Fails for a secret that the sender cannot have issued.
    pub fn new(provider: Provider, secrets: impl Into<Tenants>) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(Verifier::new(
            provider,
            secrets.into(),
            Limits::new(),
        )?)))
    }

    /// Replaces the default limits.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        Arc::make_mut(&mut self.0).reader = BodyReader::new(limits);
        self
    }
}

impl<S> Layer<S> for VerifyLayer {
    type Service = Verify<S>;

    fn layer(&self, inner: S) -> Verify<S> {
        Verify {
            verifier: self.0.clone(),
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

stage_service!(Verify reads the body into Buffered: |stage, request| {
    let plausible = match stage.verifier.check_head(&request) {
        Ok(plausible) => plausible,
        Err(refusal) => return ResponseFuture::refused(telemetry::unverified(refusal)),
    };
    let Verify { verifier, inner } = stage.clone();
    ResponseFuture::running(async move {
        let audit = Audit::start();
        let Verified { delivery, request, tenant_policy, memory: _memory } = match verifier.verify(request, plausible).await {
            Ok(verified) => verified,
            Err(refusal) => return Ok(telemetry::unverified(refusal).bare_reply()),
        };
        audit.observe(&delivery, async {
            if let Some(policy) = tenant_policy && let Err(refusal) = policy.check(&delivery).await {
                return Ok(refusal.reply_to(&delivery));
            }
            pass_on(inner, request).await
        }).await
    })
});
