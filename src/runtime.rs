//! Timers, cancellation and heavy work, kept cheap for the async runtime.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

/// `future`'s result, or `None` after `limit`. A future that is ready at once costs no timer.
pub(crate) async fn within<F: Future>(limit: Duration, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    match std::future::poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await {
        Poll::Ready(output) => Some(output),
        Poll::Pending => tokio::time::timeout(limit, future).await.ok(),
    }
}

/// Runs `work` over `bytes` of input: in place, or on the blocking pool when it would hold up other requests.
pub(crate) async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    const ABOUT_A_MILLISECOND: usize = 2 << 20;
    if bytes < ABOUT_A_MILLISECOND {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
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
