use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::buffered::Buffered;
use super::discard::discard;
use super::limits::Limits;
use super::read::BodyReader;
use crate::response::{ResponseBody, ResponseFuture, call_inner};

/// Buffers bodies within [`Limits`]. Every service made from one layer shares its memory budget.
#[derive(Debug, Clone)]
pub struct BodyLimitLayer {
    reader: BodyReader,
}

impl BodyLimitLayer {
    /// Creates a layer with a memory budget of its own.
    pub fn new(limits: Limits) -> Self {
        Self {
            reader: BodyReader::new(limits),
        }
    }
}

impl<S> Layer<S> for BodyLimitLayer {
    type Service = BodyLimit<S>;

    fn layer(&self, inner: S) -> BodyLimit<S> {
        BodyLimit {
            reader: self.reader.clone(),
            inner,
        }
    }
}

/// The service that [`BodyLimitLayer`] makes.
#[derive(Debug, Clone)]
pub struct BodyLimit<S> {
    reader: BodyReader,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for BodyLimit<S>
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
        let (head, body) = request.into_parts();
        let length = match self.reader.check_head(&head.headers, &body) {
            Ok(length) => length,
            Err(refusal) => {
                discard(&head, body, refusal);
                return ResponseFuture::refused(refusal);
            }
        };
        let Self { reader, inner } = self.clone();
        ResponseFuture::running(async move {
            let mut body = Box::pin(body);
            let meter = reader.meter(&head.headers, length);
            match reader.read(body.as_mut(), length, meter, |_| {}).await {
                Ok((bytes, _reservation)) => {
                    call_inner(inner, Buffered::request(head, bytes)).await
                }
                Err(refusal) => {
                    discard(&head, body, refusal);
                    Ok(refusal.response())
                }
            }
        })
    }
}
