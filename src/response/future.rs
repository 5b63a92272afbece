use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::Reply;
use crate::response::Refusal;

/// The response future of every service in this crate.
pub struct ResponseFuture<B, E>(Kind<B, E>);

enum Kind<B, E> {
    /// Refused from the head alone.
    Refused(Refusal),
    Running(BoxFuture<'static, Result<Reply<B>, E>>),
}

impl<B, E> ResponseFuture<B, E> {
    pub(crate) fn refused(refusal: Refusal) -> Self {
        Self(Kind::Refused(refusal))
    }

    pub(crate) fn running(
        future: impl Future<Output = Result<Reply<B>, E>> + Send + 'static,
    ) -> Self {
        Self(Kind::Running(Box::pin(future)))
    }
}

impl<B, E> Future for ResponseFuture<B, E> {
    type Output = Result<Reply<B>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            Kind::Refused(refusal) => Poll::Ready(Ok(refusal.unverified_response())),
            Kind::Running(future) => future.as_mut().poll(cx),
        }
    }
}

impl<B, E> fmt::Debug for ResponseFuture<B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
