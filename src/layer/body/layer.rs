use tower_layer::Layer;

use super::buffered::Buffered;
use super::limits::Limits;
use super::read::BodyReader;
use crate::response::{ResponseFuture, pass_on, stage_service};

/// Buffers bodies within [`Limits`]. Every service made from one layer shares its memory budget.
#[derive(Debug, Clone)]
pub struct BodyLimitLayer(BodyReader);

impl BodyLimitLayer {
    /// A layer with a budget of its own.
    pub fn new(limits: Limits) -> Self {
        Self(BodyReader::new(limits))
    }
}

impl<S> Layer<S> for BodyLimitLayer {
    type Service = BodyLimit<S>;

    fn layer(&self, inner: S) -> BodyLimit<S> {
        BodyLimit {
            reader: self.0.clone(),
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

stage_service!(BodyLimit reads the body into Buffered: |stage, request| {
    let (head, body) = request.into_parts();
    let expected = match stage.reader.expect(&head.headers, &body) {
        Ok(expected) => expected,
        Err(refusal) => return ResponseFuture::refused(refusal),
    };
    let BodyLimit { reader, inner } = stage.clone();
    ResponseFuture::running(async move {
        match reader.read(body, expected, |_| {}).await {
            Ok((bytes, _reservation)) => pass_on(inner, Buffered::request(head, bytes)).await,
            Err(refusal) => Ok(refusal.reply()),
        }
    })
});
