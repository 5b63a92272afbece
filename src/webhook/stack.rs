use std::sync::Arc;

use tower_layer::Layer;

use crate::authorize::policy::Policy;
use crate::body::Buffered;
use crate::dedupe::DedupeLayer;
use crate::delivery::Delivery;
use crate::events::EventsLayer;
use crate::response::Refusal;
use crate::response::{ResponseFuture, pass_on, stage_service};
use crate::telemetry::{self, Audit};
use crate::verify::{Verified, Verifier};

/// The whole stack as one layer. Every service made from it shares one store and one memory budget.
///
/// ```
/// use axum::{Router, routing::post};
/// use tower_webhook::store::MemoryStore;
/// use tower_webhook::{Delivery, Secrets, Webhook};
///
/// let webhook = Webhook::github(Secrets::new("a secret")?)
///     .events(["push", "pull_request.opened"])
///     .dedupe("mybot", MemoryStore::new())
///     .build()?;
/// let handle = |delivery: Delivery| async move { println!("{}", delivery.event()) };
/// let app: Router = Router::new().route("/webhook", post(handle).route_layer(webhook));
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Webhook(pub(super) Arc<Stages>);

#[derive(Debug)]
pub(super) struct Stages {
    pub(super) verifier: Verifier,
    pub(super) events: EventsLayer,
    pub(super) policy: Policy,
    pub(super) dedupe: Option<DedupeLayer>,
    #[cfg(feature = "guards")]
    pub(super) guards: Guards,
}

#[cfg(feature = "guards")]
#[derive(Debug, Clone, Default)]
pub(super) struct Guards {
    pub(super) source: Option<crate::source::SourceLayer>,
    pub(super) rate_limit: Option<crate::rate_limit::RateLimitLayer>,
}

impl Webhook {
    /// Waits until no inline handler is running; see [`DedupeLayer::idle`].
    pub async fn idle(&self) {
        if let Some(dedupe) = &self.0.dedupe {
            dedupe.idle().await;
        }
    }
}

impl<S> Layer<S> for Webhook {
    type Service = WebhookService<S>;

    fn layer(&self, inner: S) -> WebhookService<S> {
        WebhookService {
            stages: self.0.clone(),
            inner,
        }
    }
}

/// The service that [`Webhook`] makes.
#[derive(Debug, Clone)]
pub struct WebhookService<S> {
    stages: Arc<Stages>,
    inner: S,
}

// The way of a request. The stages are the ones behind the public layers, called in one future.
stage_service!(WebhookService reads the body into Buffered: |service, request| {
    #[cfg(feature = "guards")]
    if let Some(Err(refusal)) = service.stages.guards.source.as_ref().map(|source| source.check(&request)) {
        return ResponseFuture::refused(telemetry::unverified(refusal));
    }
    // What the head alone can refuse costs no read, no allocation and no lookup.
    let plausible = match service.stages.verifier.check_head(&request) {
        Ok(plausible) => plausible,
        Err(refusal) => return ResponseFuture::refused(telemetry::unverified(refusal)),
    };
    let WebhookService { stages, inner } = service.clone();
    ResponseFuture::running(async move {
        let audit = Audit::start();
        // Nothing behind this line sees a byte that is not signed.
        let Verified { delivery, request, tenant_policy, memory: _memory } = match stages.verifier.verify(request, plausible).await {
            Ok(verified) => verified,
            Err(refusal) => return Ok(telemetry::unverified(refusal).bare_reply()),
        };
        audit.observe(&delivery, async {
            if let Err(refusal) = stages.admit(&delivery, tenant_policy.as_deref()).await {
                return Ok(refusal.reply_to(&delivery));
            }
            // Last, so that nothing that is refused leaves a receipt.
            match &stages.dedupe {
                Some(dedupe) => dedupe.run(delivery.clone(), inner, request).await,
                None => pass_on(inner, request).await,
            }
        }).await
    })
});

impl Stages {
    async fn admit(
        &self,
        delivery: &Delivery,
        tenant_policy: Option<&Policy>,
    ) -> Result<(), Refusal> {
        // Before the policies: an unwanted event is ignored with a 200, not forbidden.
        self.events.check(delivery)?;
        // Before the receiver's, whose predicate should not see one tenant speak for another.
        if let Some(policy) = tenant_policy {
            policy.check(delivery).await?;
        }
        self.policy.check(delivery).await?;
        // After the policies, so that what they deny spends nobody's quota.
        #[cfg(feature = "guards")]
        if let Some(rate_limit) = &self.guards.rate_limit {
            rate_limit.check(delivery)?;
        }
        Ok(())
    }
}
