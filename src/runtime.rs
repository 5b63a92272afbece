//! Timers, cancellation and heavy work, kept cheap for the async runtime.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep};

/// `future`'s result, or `None` after `limit`. A future that is ready at once costs no timer.
pub(crate) fn within<F: Future>(limit: Duration, future: F) -> Within<F> {
    Within {
        future,
        limit,
        timer: None,
    }
}

pin_project! {
    pub(crate) struct Within<F> {
        #[pin]
        future: F,
        limit: Duration,
        timer: Option<Pin<Box<Sleep>>>,
    }
}

impl<F: Future> Future for Within<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(cx) {
            return Poll::Ready(Some(output));
        }
        let timer = this
            .timer
            .get_or_insert_with(|| Box::pin(sleep(*this.limit)));
        // A future that uses up the task's turn every time must not keep the timer from firing.
        pin!(unconstrained(timer)).poll(cx).map(|()| None)
    }
}

/// Runs `work` over `bytes` of input: in place, or on the blocking pool when it would hold up other requests.
pub(crate) async fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    const ABOUT_A_MILLISECOND: usize = 2 << 20;
    if bytes < ABOUT_A_MILLISECOND {
        return work();
    }
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.try_into_panic())
    {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down and is about to drop the caller too.
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}

/// How often to renew a lease: two renewals may fail before it runs out.
pub(crate) fn renewal_period(lease: Duration) -> Duration {
    (lease / 3).max(Duration::from_millis(1))
}

/// The instant `delay` from now. `Duration::MAX` means never, rather than a panic.
pub(crate) fn after(delay: Duration) -> tokio::time::Instant {
    tokio::time::Instant::now() + delay.min(Duration::from_secs(u32::MAX.into()))
}

/// Hands a value to a function if it is still inside when dropped, as it is when a future is cancelled.
pub(crate) struct OnDrop<T>(pub(crate) Option<T>, pub(crate) fn(T));

impl<T> Drop for OnDrop<T> {
    fn drop(&mut self) {
        self.0.take().map(self.1);
    }
}
