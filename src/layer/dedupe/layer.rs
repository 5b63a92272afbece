use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use tokio::sync::watch;
use tower_layer::Layer;
use tower_service::Service;

use super::detach::finish_even_if_dropped;
use super::run::Settings;
use crate::delivery::Delivery;
use crate::delivery::ReplayGuard;
use crate::layer::gate::with_delivery;
use crate::response::{Reply, stage_service};
use crate::store::{ReceiptStore, STORE_TIMEOUT, Terms};
use crate::telemetry;

/// Inline deduplication. It needs verification in front of it.
///
/// When the sender hangs up, the handler still runs to its end and is recorded.
#[derive(Debug, Clone)]
#[must_use]
pub struct DedupeLayer {
    settings: Arc<Settings>,
    /// Each run holds a receiver, so the channel is closed exactly when none is running.
    runs: watch::Sender<()>,
}

impl DedupeLayer {
    /// One name means one consumer: replicas of a service share it, and two services on one store must not.
    pub fn new(name: impl Into<String>, store: impl ReceiptStore) -> Self {
        let settings = Settings {
            name: name.into(),
            store: Arc::new(store),
            terms: Terms::default(),
            replay_guard: ReplayGuard::default(),
            store_timeout: STORE_TIMEOUT,
            handler_timeout: Duration::from_secs(600),
        };
        Self {
            settings: Arc::new(settings),
            runs: watch::Sender::new(()),
        }
    }

    /// How long a crashed run blocks its redelivery. It is renewed while the handler runs. The default is 30 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        self.with(|settings| settings.terms.lease = lease)
    }

    /// How long a completed receipt is remembered. The default is 30 days.
    pub fn retention(self, retention: Duration) -> Self {
        self.with(|settings| settings.terms.retention = retention)
    }

    /// When to cancel a handler and answer 500. The default is 10 minutes.
    pub fn handler_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.handler_timeout = timeout)
    }

    /// When to give up on a store call and answer 503. The default is 5 seconds.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.store_timeout = timeout)
    }

    /// Which deliveries are also recognised by their signed bytes.
    pub fn replay_guard(self, guard: ReplayGuard) -> Self {
        self.with(|settings| settings.replay_guard = guard)
    }

    /// Waits until no handler is running. Await it after the server has stopped: a run whose sender
    /// hung up has no connection for the server to wait on.
    pub async fn idle(&self) {
        self.runs.closed().await;
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(crate) fn run<S, B, R>(
        &self,
        delivery: Delivery,
        inner: S,
        request: Request<B>,
    ) -> impl Future<Output = Result<Reply<R>, S::Error>> + use<S, B, R>
    where
        S: Service<Request<B>, Response = Response<R>, Future: Send, Error: Send> + Send + 'static,
        B: Send + 'static,
        R: Send + 'static,
    {
        let (settings, running, audited) = (
            self.settings.clone(),
            self.runs.subscribe(),
            delivery.clone(),
        );
        let run = async move {
            let _running = running;
            settings.run(&delivery, inner, request).await
        };
        finish_even_if_dropped(run, move |rest| async move {
            drop(telemetry::Audit::start().observe(&audited, rest).await)
        })
    }
}

impl<S> Layer<S> for DedupeLayer {
    type Service = Dedupe<S>;

    fn layer(&self, inner: S) -> Dedupe<S> {
        Dedupe {
            layer: self.clone(),
            inner,
        }
    }
}

/// The service that [`DedupeLayer`] makes.
#[derive(Debug, Clone)]
pub struct Dedupe<S> {
    layer: DedupeLayer,
    inner: S,
}

stage_service!(Dedupe passes the body on: |stage, request| {
    with_delivery(request, |delivery, request| stage.layer.run(delivery, stage.inner.clone(), request))
});
