//! Finds out how many deliveries the handler's service is ready for.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Poll};

use tower_service::Service;

use crate::delivery::Delivery;
use crate::error::{BoxError, printable};

/// Hands out clones of a service that are ready for one call each.
///
/// A ready clone may hold a permit of a limiter that others share, and so may one that is waiting
/// to become ready. So clones exist only while the worker wants to claim.
pub(super) struct ReadyClones<S> {
    service: S,
    /// Kept between polls, so that it keeps its place in a limiter's queue.
    waiting: Option<S>,
}

impl<S> ReadyClones<S>
where
    S: Service<Delivery, Error: Into<BoxError>> + Clone,
{
    pub(super) fn new(service: S) -> Self {
        Self {
            service,
            waiting: None,
        }
    }

    /// Waits for one ready clone, and adds those that are ready at once, up to `limit` in all.
    pub(super) fn poll_take(
        &mut self,
        limit: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Vec<S>, NotReady>> {
        let mut first = self.waiting.take().unwrap_or_else(|| self.service.clone());
        if poll_ready(&mut first, cx)?.is_pending() {
            self.waiting = Some(first);
            return Poll::Pending;
        }
        let mut ready = vec![first];
        while ready.len() < limit {
            let mut next = self.service.clone();
            match poll_ready(&mut next, cx) {
                Poll::Ready(Ok(())) => ready.push(next),
                // If the error persists, it is reported by the next call.
                Poll::Ready(Err(_)) | Poll::Pending => break,
            }
        }
        Poll::Ready(Ok(ready))
    }

    pub(super) fn stop_waiting(&mut self) {
        self.waiting = None;
    }
}

/// Calls `poll_ready`, and treats a panic as an error.
pub(super) fn poll_ready<S>(service: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), NotReady>>
where
    S: Service<Delivery, Error: Into<BoxError>>,
{
    match catch_unwind(AssertUnwindSafe(|| service.poll_ready(cx))) {
        Ok(poll) => poll.map_err(|error| NotReady(error.into())),
        Err(panic) => {
            let cause = format!("`poll_ready` panicked: {}", panic_message(&*panic));
            Poll::Ready(Err(NotReady(cause.into())))
        }
    }
}

pub(super) fn panic_message(panic: &(dyn Any + Send)) -> String {
    const MAX_LENGTH: usize = 1024;
    if let Some(message) = panic.downcast_ref::<&str>() {
        printable(message, MAX_LENGTH)
    } else if let Some(message) = panic.downcast_ref::<String>() {
        printable(message, MAX_LENGTH)
    } else {
        "no message".to_owned()
    }
}

/// The service's `poll_ready` returned an error or panicked.
#[derive(Debug)]
pub(super) struct NotReady(BoxError);

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the handler's service failed to become ready")
    }
}

impl Error for NotReady {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}
