//! A receiver in this process that records what reaches its handler and its store.

use std::convert::Infallible;

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};

use super::*;

/// A handler that keeps the deliveries it gets, inline or in a worker.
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

    /// Records each delivery, then runs `then`.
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

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<(), Infallible>> {
        Ok(()).into()
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.note(request.extensions().get().unwrap());
        Box::pin(async { Ok(Response::new("done".into())) })
    }
}

/// A memory store that counts claims, answers only after a yield, and can be made to fail or hang.
#[derive(Clone, Default)]
pub struct SpyStore {
    pub inner: MemoryStore,
    pub claims: Arc<AtomicUsize>,
    pub is_down: Arc<AtomicBool>,
    pub hangs: Arc<AtomicBool>,
}

impl SpyStore {
    async fn around<T>(
        &self,
        step: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        tokio::task::yield_now().await;
        if self.hangs.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        let result = if self.is_down.load(SeqCst) {
            Err(StoreError::new("inner-error-text"))
        } else {
            step.await
        };
        tokio::task::yield_now().await;
        result
    }
}

#[async_trait]
impl ReceiptStore for SpyStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        self.claims.fetch_add(1, SeqCst);
        self.around(self.inner.claim(receipt, terms)).await
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.around(self.inner.renew(lease, terms)).await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.around(self.inner.complete(lease, terms)).await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.around(self.inner.fail(lease)).await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        self.around(self.inner.is_completed(key)).await
    }
}

#[derive(Clone)]
pub struct App {
    pub service: WebhookService<Seen>,
    pub seen: Seen,
    pub store: SpyStore,
}

pub fn github() -> WebhookBuilder {
    Webhook::github(secrets()).all_events()
}

impl App {
    pub fn new(builder: WebhookBuilder) -> Self {
        let (seen, store) = (Seen::default(), SpyStore::default());
        Self {
            service: builder
                .dedupe("test", store.clone())
                .build()
                .unwrap()
                .layer(seen.clone()),
            seen,
            store,
        }
    }

    pub async fn send(&self, request: Request<impl Body<Data = Bytes> + Send + 'static>) -> Answer {
        answer(self.service.clone(), request).await
    }

    pub async fn outcome(&self, delivery: &TestDelivery) -> Outcome {
        self.send(delivery.signed(&secrets()))
            .await
            .outcome
            .unwrap()
    }

    /// Sends a request that must be refused with this status and cause, before the store and the handler.
    pub async fn refuses(
        &self,
        request: Request<impl Body<Data = Bytes> + Send + 'static>,
        status: u16,
        cause: &str,
    ) {
        let before = (self.store.claims.load(SeqCst), self.seen.count());
        let answer = self.send(request).await;
        assert!(
            answer.status == status && answer.text.contains(cause),
            "expected {status} {cause:?}, got {answer:?}"
        );
        assert!(
            answer.text.starts_with(answer.outcome.unwrap().name()),
            "{answer:?}"
        );
        let is_own = |name: &http::HeaderName| {
            ["content-type", "allow", "retry-after"].contains(&name.as_str())
        };
        assert!(
            answer.headers.keys().all(is_own),
            "a request's header came back: {answer:?}"
        );
        assert_eq!(
            (self.store.claims.load(SeqCst), self.seen.count()),
            before,
            "{answer:?}"
        );
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub text: String,
    pub outcome: Option<Outcome>,
    pub headers: http::HeaderMap,
}

impl Answer {
    pub async fn of<B: Body>(response: Response<B>) -> Self {
        let (head, body) = response.into_parts();
        let text = body
            .collect()
            .await
            .map(|body| String::from_utf8_lossy(&body.to_bytes()).into_owned())
            .unwrap_or_default();
        Self {
            status: head.status.as_u16(),
            text,
            outcome: head.extensions.get().copied(),
            headers: head.headers,
        }
    }
}

pub async fn answer<Q, B: Body>(
    service: impl Service<Q, Response = Response<B>, Error: std::fmt::Debug>,
    request: Q,
) -> Answer {
    Answer::of(service.oneshot(request).await.unwrap()).await
}

/// A body of unknown length, which is not `Sync`.
pub fn streamed(
    frames: impl Stream<Item = Bytes> + Send + 'static,
) -> impl Body<Data = Bytes, Error = Infallible> + Send + 'static {
    StreamBody::new(frames.map(|frame| Ok(Frame::data(frame))).boxed())
}

pub fn unreadable() -> impl Body<Data = Bytes, Error = Infallible> + Send + 'static {
    streamed(futures_util::stream::poll_fn(|_| {
        panic!("the body was read")
    }))
}

/// Sends `start` and then nothing.
pub fn stalling(
    start: impl Into<Bytes>,
) -> impl Body<Data = Bytes, Error = Infallible> + Send + 'static {
    streamed(futures_util::stream::iter([start.into()]).chain(futures_util::stream::pending()))
}

pub trait EditRequest {
    fn with(self, name: &str, value: impl AsRef<[u8]>) -> Self;
    fn adding(self, name: &str, value: impl AsRef<[u8]>) -> Self;
    fn without(self, name: &str) -> Self;
}

impl<B> EditRequest for Request<B> {
    fn with(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.without(name).adding(name, value)
    }

    fn adding(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers_mut().append(
            name.parse::<http::HeaderName>().unwrap(),
            http::HeaderValue::from_bytes(value.as_ref()).unwrap(),
        );
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.headers_mut().remove(name);
        self
    }
}
