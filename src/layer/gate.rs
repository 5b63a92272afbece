//! The one service behind the layers that only let a delivery pass or refuse it.

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::delivery::Delivery;
use crate::response::Refusal;
use crate::response::{Reply, ResponseFuture, pass_on, stage_service};

/// The service that the events, authorization and rate limit layers make. It needs verification in front of it.
#[derive(Debug, Clone)]
pub struct Gate<S> {
    check: Arc<dyn Check>,
    inner: S,
}

impl<S> Gate<S> {
    pub(crate) fn new(check: Arc<dyn Check>, inner: S) -> Self {
        Self { check, inner }
    }
}

pub(crate) trait Check: Debug + Send + Sync {
    fn judge<'a>(&'a self, delivery: &'a Delivery) -> BoxFuture<'a, Result<(), Refusal>>;
}

stage_service!(Gate passes the body on: |stage, request| {
    let Gate { check, inner } = stage.clone();
    with_delivery(request, |delivery, request| async move {
        match check.judge(&delivery).await {
            Ok(()) => pass_on(inner, request).await,
            Err(refusal) => Ok(refusal.reply_to(&delivery)),
        }
    })
});

/// Runs a stage that stands behind verification, and fails closed when it does not.
pub(crate) fn with_delivery<B, R, E, F>(
    request: http::Request<B>,
    stage: impl FnOnce(Delivery, http::Request<B>) -> F,
) -> ResponseFuture<R, E>
where
    F: Future<Output = Result<Reply<R>, E>> + Send + 'static,
{
    match Delivery::of(request.extensions()) {
        Ok(delivery) => ResponseFuture::running(stage(delivery, request)),
        Err(refusal) => ResponseFuture::refused(crate::telemetry::unverified(refusal)),
    }
}

impl Refusal {
    /// The reply to an authentic delivery. A handshake's challenge is the one reply that repeats input.
    pub(crate) fn reply_to<B>(self, delivery: &Delivery) -> Reply<B> {
        match &delivery.facts().description.handshake {
            Some(crate::provider::Handshake::Challenge(text)) if self == Self::PING => {
                crate::response::text(self.outcome(), text.clone().into())
            }
            _ => self.reply(),
        }
    }
}
