//! A receiver in this process that records what reaches its handler and its store.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};

use super::*;

/// Returns a builder for a GitHub receiver that has the test secret and accepts all events.
pub fn github() -> WebhookBuilder {
    Webhook::github(secrets()).all_events()
}

/// A receiver with inline deduplication, whose handler and store can be inspected.
#[derive(Clone)]
pub struct App {
    pub service: WebhookService<Seen>,
    pub seen: Seen,
    pub store: SpyStore,
}

impl App {
    pub fn new(builder: WebhookBuilder) -> Self {
        let seen = Seen::default();
        let store = SpyStore::default();
        let webhook = builder.dedupe("test", store.clone()).build().unwrap();
        Self {
            service: webhook.layer(seen.clone()),
            seen,
            store,
        }
    }

    pub async fn send(&self, request: Request<impl Body<Data = Bytes> + Send + 'static>) -> Answer {
        answer(self.service.clone(), request).await
    }

    /// Signs `delivery` with the test secret, sends it, and returns its outcome.
    pub async fn outcome(&self, delivery: &TestDelivery) -> Outcome {
        let answer = self.send(delivery.signed(&secrets())).await;
        answer.outcome.unwrap()
    }

    /// Checks that `request` is answered with `status` and a text that contains `cause`, and that
    /// it reaches neither the store nor the handler.
    pub async fn refuses(
        &self,
        request: Request<impl Body<Data = Bytes> + Send + 'static>,
        status: u16,
        cause: &str,
    ) {
        const REFUSAL_HEADERS: [&str; 3] = ["content-type", "allow", "retry-after"];

        let claims_before = self.store.claims.load(SeqCst);
        let handled_before = self.seen.count();
        let answer = self.send(request).await;

        assert_eq!(answer.status, status, "expected {cause:?}: {answer:?}");
        assert!(
            answer.text.contains(cause),
            "expected {cause:?}: {answer:?}"
        );
        let outcome = answer.outcome.unwrap();
        assert!(answer.text.starts_with(outcome.name()), "{answer:?}");
        for name in answer.headers.keys() {
            assert!(
                REFUSAL_HEADERS.contains(&name.as_str()),
                "the refusal has an unexpected header: {answer:?}"
            );
        }
        assert_eq!(self.store.claims.load(SeqCst), claims_before, "{answer:?}");
        assert_eq!(self.seen.count(), handled_before, "{answer:?}");
    }
}

/// Records the deliveries that it handles, either as an inline service or in a worker.
#[derive(Clone, Default)]
pub struct Seen(pub Arc<Mutex<Vec<Delivery>>>);

impl Seen {
    pub fn all(&self) -> Vec<Delivery> {
        self.0.lock().unwrap().clone()
    }

    pub fn ids(&self) -> Vec<String> {
        self.all()
            .iter()
            .map(|delivery| delivery.id().to_owned())
            .collect()
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn note(&self, delivery: &Delivery) {
        self.0.lock().unwrap().push(delivery.clone());
    }

    /// Returns handlers for a worker that record each delivery and then pass it to `then`.
    pub fn handlers<F>(&self, then: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Handlers
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let seen = self.clone();
        Handlers::new().otherwise(move |delivery| {
            seen.note(&delivery);
            then(delivery)
        })
    }

    pub fn succeeding(&self) -> Handlers {
        self.handlers(|_| async { Ok(()) })
    }
}

impl<B> Service<Request<B>> for Seen {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.note(request.extensions().get().unwrap());
        Box::pin(async { Ok(Response::new("done".into())) })
    }
}

/// A memory store that counts claims and can be made to fail or hang.
#[derive(Clone, Default)]
pub struct SpyStore {
    pub inner: MemoryStore,
    pub claims: Arc<AtomicUsize>,
    pub is_down: Arc<AtomicBool>,
    pub hangs: Arc<AtomicBool>,
}

impl SpyStore {
    /// Applies the faults that are switched on. It also yields before and after `operation`, as a
    /// store across a network would, so that other tasks can run in between.
    async fn with_faults<T>(
        &self,
        operation: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        tokio::task::yield_now().await;
        if self.hangs.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        let result = if self.is_down.load(SeqCst) {
            Err(StoreError::new("inner-error-text"))
        } else {
            operation.await
        };
        tokio::task::yield_now().await;
        result
    }
}

#[async_trait]
impl ReceiptStore for SpyStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        self.claims.fetch_add(1, SeqCst);
        self.with_faults(self.inner.claim(receipt, terms)).await
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.with_faults(self.inner.renew(lease, terms)).await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.with_faults(self.inner.complete(lease, terms)).await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.with_faults(self.inner.fail(lease)).await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        self.with_faults(self.inner.is_completed(key)).await
    }
}

/// A response whose body has been read.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub text: String,
    pub outcome: Option<Outcome>,
    pub headers: HeaderMap,
}

impl Answer {
    pub async fn of<B: Body>(response: Response<B>) -> Self {
        let (head, body) = response.into_parts();
        let text = match body.collect().await {
            Ok(body) => String::from_utf8_lossy(&body.to_bytes()).into_owned(),
            // The status still counts if the connection was cut after the head.
            Err(_) => String::new(),
        };
        Self {
            status: head.status.as_u16(),
            text,
            outcome: head.extensions.get().copied(),
            headers: head.headers,
        }
    }
}

/// Calls `service` once and reads its response.
pub async fn answer<Q, B: Body>(
    service: impl Service<Q, Response = Response<B>, Error: std::fmt::Debug>,
    request: Q,
) -> Answer {
    Answer::of(service.oneshot(request).await.unwrap()).await
}

/// Returns a body of unknown length. It is not `Sync`, which the layers must not require.
pub fn streamed(
    frames: impl Stream<Item = Bytes> + Send + 'static,
) -> impl Body<Data = Bytes, Error = Infallible> + Send + 'static {
    StreamBody::new(frames.map(|frame| Ok(Frame::data(frame))).boxed())
}

/// Returns a body that panics if it is read.
pub fn unreadable() -> impl Body<Data = Bytes, Error = Infallible> + Send + 'static {
    streamed(stream::poll_fn(|_| panic!("the body was read")))
}

/// Returns a body that yields `start` and then never ends.
pub fn stalling(
    start: impl Into<Bytes>,
) -> impl Body<Data = Bytes, Error = Infallible> + Send + 'static {
    streamed(stream::iter([start.into()]).chain(stream::pending()))
}

/// Edits the headers of a request that is already built.
pub trait EditRequest {
    /// Replaces all values of a header.
    fn with(self, name: &str, value: impl AsRef<[u8]>) -> Self;
    /// Adds a value to a header, and keeps its other values.
    fn adding(self, name: &str, value: impl AsRef<[u8]>) -> Self;
    /// Removes a header.
    fn without(self, name: &str) -> Self;
}

impl<B> EditRequest for Request<B> {
    fn with(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.without(name).adding(name, value)
    }

    fn adding(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let name: HeaderName = name.parse().unwrap();
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        self.headers_mut().append(name, value);
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.headers_mut().remove(name);
        self
    }
}
