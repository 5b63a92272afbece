use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use tokio::sync::watch;
use tower_layer::Layer;
use tower_service::Service;

use super::detach::RunToEnd;
use super::run::Runner;
use crate::delivery::{Delivery, ReplayGuard, check_receiver_name};
use crate::error::ConfigError;
use crate::response::{ResponseBody, ResponseFuture};
use crate::store::{ReceiptStore, STORE_TIMEOUT, Terms};
use crate::telemetry;

/// Deduplicates deliveries that are handled inside their request. It must come after verification.
///
/// If the sender hangs up, the handler still runs to its end and its result is recorded.
#[derive(Debug, Clone)]
#[must_use]
pub struct DedupeLayer {
    runner: Arc<Runner>,
    /// Each run holds a receiver, so the channel is closed exactly when nothing is running.
    runs: watch::Sender<()>,
}

impl DedupeLayer {
    /// Keeps receipts in `store`, under `name`.
    ///
    /// The replicas of one service must share a name. Different services on one store must not, or
    /// each would take the other's deliveries for duplicates.
    ///
    /// # Panics
    ///
    /// Panics where [`try_new`](Self::try_new) returns an error.
    #[track_caller]
    pub fn new(name: impl Into<String>, store: impl ReceiptStore) -> Self {
        match Self::try_new(name, store) {
            Ok(layer) => layer,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`new`](Self::new), for a name that comes from configuration.
    ///
    /// Returns an error if the name is blank or contains a control character.
    pub fn try_new(name: impl Into<String>, store: impl ReceiptStore) -> Result<Self, ConfigError> {
        let name = name.into();
        check_receiver_name(&name)?;
        let runner = Runner {
            name,
            store: Arc::new(store),
            terms: Terms::default(),
            replay_guard: ReplayGuard::default(),
            store_timeout: STORE_TIMEOUT,
            handler_timeout: Duration::from_secs(600),
        };
        Ok(Self {
            runner: Arc::new(runner),
            runs: watch::Sender::new(()),
        })
    }

    /// Sets how long a run that crashed blocks its redelivery. The lease is renewed while the
    /// handler runs. The default is 30 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        Arc::make_mut(&mut self.runner).terms.lease = lease;
        self
    }

    /// Sets how long a completed delivery is remembered. The default is 30 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        Arc::make_mut(&mut self.runner).terms.retention = retention;
        self
    }

    /// Sets when to cancel a handler and answer 500. The default is 10 minutes.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        Arc::make_mut(&mut self.runner).handler_timeout = timeout;
        self
    }

    /// Sets when to give up on a store call and answer 503. The default is 8 seconds.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        Arc::make_mut(&mut self.runner).store_timeout = timeout;
        self
    }

    /// Sets which deliveries are recognized by their signed bytes as well as by their id.
    pub fn replay_guard(mut self, guard: ReplayGuard) -> Self {
        Arc::make_mut(&mut self.runner).replay_guard = guard;
        self
    }

    /// Waits until no handler is running.
    ///
    /// Await this after the server has stopped. A server waits only for open connections, and a
    /// handler whose sender has hung up has none.
    pub async fn idle(&self) {
        self.runs.closed().await;
    }

    pub(crate) fn run<S, B, R>(
        &self,
        delivery: Delivery,
        inner: S,
        request: Request<B>,
    ) -> RunToEnd<R, S::Error>
    where
        S: Service<Request<B>, Response = Response<R>> + Send + 'static,
        S::Future: Send,
        S::Error: Send,
        B: Send + 'static,
        R: Send + 'static,
    {
        let runner = self.runner.clone();
        // Both belong to the run and not to the request, which may be dropped first.
        let running = self.runs.subscribe();
        let memory = delivery.reservation();
        RunToEnd::new(delivery.clone(), async move {
            let _held_until_the_end = (running, memory);
            runner.run(&delivery, inner, request).await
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

impl<S, B, R> Service<Request<B>> for Dedupe<S>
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
        ResponseFuture::running(self.layer.run(delivery, self.inner.clone(), request))
    }
}
