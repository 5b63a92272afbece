use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::body::Buffered;
use crate::dedupe::DedupeLayer;
use crate::layer::gate::Check;
use crate::response::{ResponseBody, ResponseFuture, call_inner};
#[cfg(feature = "guards")]
use crate::source::SourceLayer;
use crate::verify::{VerifyLayer, refuse_unread};

/// All the layers as one. Every service made from it shares one store and one memory budget.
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
pub struct Webhook {
    pub(super) stack: Arc<Stack>,
}

/// The layers, in the order in which a request meets them.
#[derive(Debug)]
pub(super) struct Stack {
    /// First, because it needs nothing but the peer's address.
    #[cfg(feature = "guards")]
    pub(super) source: Option<SourceLayer>,
    /// No later layer sees a byte that is not signed.
    pub(super) verify: VerifyLayer,
    /// The event list comes first, so that an unwanted event is ignored and not forbidden. The
    /// policy comes before the rate limit, so that a denied delivery spends no quota.
    pub(super) checks: Vec<Check>,
    /// Last, so that a refused delivery leaves no receipt.
    pub(super) dedupe: Option<DedupeLayer>,
}

impl Webhook {
    /// Waits until no inline handler is running. See [`DedupeLayer::idle`].
    pub async fn idle(&self) {
        if let Some(dedupe) = &self.stack.dedupe {
            dedupe.idle().await;
        }
    }
}

impl<S> Layer<S> for Webhook {
    type Service = WebhookService<S>;

    fn layer(&self, inner: S) -> WebhookService<S> {
        WebhookService {
            stack: self.stack.clone(),
            inner,
        }
    }
}

/// The service that [`Webhook`] makes.
#[derive(Debug, Clone)]
pub struct WebhookService<S> {
    stack: Arc<Stack>,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for WebhookService<S>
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
        #[cfg(feature = "guards")]
        if let Some(source) = &self.stack.source
            && let Err(refusal) = source.check(&request)
        {
            return refuse_unread(request, refusal);
        }
        let verifier = self.stack.verify.verifier();
        let head = match verifier.check_head(&request) {
            Ok(head) => head,
            Err(refusal) => return refuse_unread(request, refusal),
        };

        let Self { stack, inner } = self.clone();
        verifier.run(request, head, |delivery, request| async move {
            for check in &stack.checks {
                if let Err(refusal) = check.run(&delivery).await {
                    return Ok(refusal.response_to(&delivery));
                }
            }
            match &stack.dedupe {
                Some(dedupe) => dedupe.run(delivery, inner, request).await,
                None => call_inner(inner, request).await,
            }
        })
    }
}
