//! Which path leads to which sender's receiver.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Either};
use tokio::sync::Semaphore;
use tower_service::Service;
use tower_webhook::WebhookBuilder;
use tower_webhook::body::Buffered;

use super::senders::Sender;
use super::server::{RequestBody, Responder};

/// Anyone can post to a wrong path, so only this many such bodies are read at once, and briefly.
static DISCARD_SLOTS: Semaphore = Semaphore::const_new(16);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Routes<S>(Vec<(String, S)>);

impl<S: Clone> Routes<S> {
    /// Each sender answers at `/webhook/NAME`, and the first also at `/webhook`.
    pub fn new(senders: Vec<Sender>, build: impl Fn(WebhookBuilder) -> Result<S>) -> Result<Self> {
        let mut routes = Vec::new();
        for sender in senders {
            let service = build(sender.builder)?;
            if routes.is_empty() {
                routes.push(("/webhook".to_owned(), service.clone()));
            }
            routes.push((format!("/webhook/{}", sender.name), service));
        }
        Ok(Self(routes))
    }
}

impl<S, B> Responder for Routes<S>
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error = Infallible>,
    S: Clone + Send + Sync + 'static,
    S::Future: Send,
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    type Body = Either<B, Buffered>;

    async fn respond(self: Arc<Self>, request: Request<RequestBody>) -> Response<Self::Body> {
        let path = request.uri().path().trim_end_matches('/');
        if let Some((_, service)) = self.0.iter().find(|(route, _)| route == path) {
            // The library's services are always ready.
            let Ok(response) = service.clone().call(request).await;
            return response.map(Either::Left);
        }
        let response = match path {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            _ => text(
                StatusCode::NOT_FOUND,
                "not found: deliveries go to /webhook\n",
            ),
        };
        if !request.body().is_end_stream() {
            tokio::spawn(discard(request.into_body()));
        }
        response.map(Either::Right)
    }
}

/// A sender that writes its whole request before it reads would otherwise see a broken pipe.
async fn discard(mut body: RequestBody) {
    let Ok(_slot) = DISCARD_SLOTS.try_acquire() else {
        return;
    };
    let read_to_end = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, read_to_end).await;
}

pub fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<Buffered> {
    let mut response = Response::new(Buffered::from(text.into()));
    *response.status_mut() = status;
    response
}
