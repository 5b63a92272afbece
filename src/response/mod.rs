//! Responses: a fixed text of this crate's, or the inner service's own.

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

/// What every stage answers with.
pub(crate) type Reply<B> = Response<ResponseBody<B>>;

impl Refusal {
    /// Logs why the store failed, and fails closed.
    pub(crate) fn store_down(error: crate::store::StoreError) -> Self {
        error.report();
        Self::STORE_DOWN
    }

    /// The reply to a verified request. It tells the audit line the cause, from however deep in the stack.
    pub(crate) fn reply<B>(self) -> Reply<B> {
        let mut response = self.bare_reply();
        response.extensions_mut().insert(self);
        response
    }

    /// The reply when the refusal has been reported already.
    pub(crate) fn bare_reply<B>(self) -> Reply<B> {
        let mut response = text(self.outcome(), Bytes::from_static(self.text.as_bytes()));
        if let Some(seconds) = self.retry_after_seconds {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        if self.outcome() == Outcome::WrongMethod {
            response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }
}

pub(crate) fn text<B>(outcome: Outcome, text: Bytes) -> Reply<B> {
    let mut response = Response::new(ResponseBody::text(text));
    *response.status_mut() = outcome.status();
    response.headers_mut().insert(
        CONTENT_TYPE,
        const { HeaderValue::from_static("text/plain; charset=utf-8") },
    );
    response.extensions_mut().insert(outcome);
    response
}

/// Hands a request that has passed a stage to the inner service.
///
/// Stages are always ready and ready their clone of the inner service only here, so a request that
/// is still uploading, or is refused, holds none of the inner service's capacity.
pub(crate) async fn pass_on<S, R, B>(mut inner: S, request: R) -> Result<Reply<B>, S::Error>
where
    S: Service<R, Response = Response<B>>,
{
    std::future::poll_fn(|cx| inner.poll_ready(cx)).await?;
    let mut response = inner.call(request).await?;
    response.extensions_mut().get_or_insert(Outcome::Processed);
    Ok(response.map(ResponseBody::inner))
}

/// Implements `Service` for a stage around its `call`, so that the bounds that hyper, axum, tonic
/// and Lambda need stand once. `B` is the request's body, and `S` the inner service.
macro_rules! stage_service {
    ($stage:ident reads the body into $buffered:ty: $call:expr) => {
        crate::response::stage_service!(@ $stage, $buffered, $call, http_body::Body<Data = bytes::Bytes> + Send + 'static);
    };
    ($stage:ident passes the body on: $call:expr) => {
        crate::response::stage_service!(@ $stage, B, $call, Send + 'static);
    };
    (@ $stage:ident, $inner_body:ty, $call:expr, $($body_bounds:tt)*) => {
        impl<S, B, R> tower_service::Service<http::Request<B>> for $stage<S>
        where
            S: tower_service::Service<http::Request<$inner_body>, Response = http::Response<R>> + Clone + Send + 'static,
            S::Future: Send,
            S::Error: Send,
            R: Send + 'static,
            B: $($body_bounds)*,
        {
            type Response = http::Response<crate::response::ResponseBody<R>>;
            type Error = S::Error;
            type Future = crate::response::ResponseFuture<R, S::Error>;

            fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), S::Error>> {
                std::task::Poll::Ready(Ok(()))
            }

            fn call(&mut self, request: http::Request<B>) -> Self::Future {
                let call: fn(&Self, http::Request<B>) -> Self::Future = $call;
                call(self, request)
            }
        }
    };
}

pub(crate) use stage_service;
