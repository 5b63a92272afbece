//! Responses: either a fixed text from this crate, or the inner service's own.

mod body;
mod future;
mod outcome;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response};
use tower_service::Service;

pub use self::body::ResponseBody;
pub use self::future::ResponseFuture;
pub use self::outcome::{Outcome, Refusal};
use crate::delivery::Delivery;
use crate::provider::Handshake;
use crate::store::StoreError;

/// What every layer answers with.
pub(crate) type Reply<B> = Response<ResponseBody<B>>;

const PLAIN_TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// Hands a request that has passed a layer to the inner service.
///
/// This crate's services are always ready, and wait for their clone of the inner service only
/// here. So a request that is still uploading, or is refused, holds none of its capacity.
pub(crate) async fn call_inner<S, R, B>(mut inner: S, request: R) -> Result<Reply<B>, S::Error>
where
    S: Service<R, Response = Response<B>>,
{
    std::future::poll_fn(|cx| inner.poll_ready(cx)).await?;
    let mut response = inner.call(request).await?;
    response.extensions_mut().get_or_insert(Outcome::Processed);
    Ok(response.map(ResponseBody::inner))
}

/// Builds the response to a delivery that an inbox has committed.
pub(crate) fn accepted<B>() -> Reply<B> {
    let text = Bytes::from_static(b"accepted: stored; a worker will handle it\n");
    text_response(Outcome::Accepted, text)
}

impl Refusal {
    /// Logs why the store failed, and fails closed.
    pub(crate) fn store_down(error: StoreError) -> Self {
        error.report();
        Self::STORE_DOWN
    }

    /// Builds the response. It carries the refusal as an extension, so that the audit log learns
    /// the cause however deep in the stack it arose.
    pub(crate) fn response<B>(self) -> Reply<B> {
        let mut response = self.unverified_response();
        response.extensions_mut().insert(self);
        response
    }

    /// Builds the response to a request that never reached the audit log.
    pub(crate) fn unverified_response<B>(self) -> Reply<B> {
        let mut response = text_response(self.outcome(), Bytes::from_static(self.text.as_bytes()));
        let headers = response.headers_mut();
        if let Some(seconds) = self.retry_after_seconds {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        if self.outcome() == Outcome::WrongMethod {
            headers.insert(ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }

    /// Builds the response to a verified delivery. A handshake's challenge is the only input that
    /// a response ever repeats.
    pub(crate) fn response_to<B>(self, delivery: &Delivery) -> Reply<B> {
        match &delivery.facts().description.handshake {
            Some(Handshake::Challenge(text)) if self == Self::PING => {
                text_response(self.outcome(), text.clone().into())
            }
            _ => self.response(),
        }
    }
}

fn text_response<B>(outcome: Outcome, text: Bytes) -> Reply<B> {
    let mut response = Response::new(ResponseBody::text(text));
    *response.status_mut() = outcome.status();
    response.headers_mut().insert(CONTENT_TYPE, PLAIN_TEXT);
    response.extensions_mut().insert(outcome);
    response
}
