//! Small helpers for running on tokio.

use std::time::Duration;

/// Hashing, scanning or compressing this much takes about a millisecond.
const OFFLOAD_BYTES: usize = 2 << 20;

/// Runs `work` over `bytes` of input. If that would hold up other requests, it runs on the
/// blocking pool.
pub(crate) async fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes < OFFLOAD_BYTES {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(_cancelled) => std::future::pending().await,
    }
}

/// How often to renew a lease. Two renewals in a row may fail before it runs out.
pub(crate) fn renewal_period(lease: Duration) -> Duration {
    (lease / 3).max(Duration::from_millis(1))
}
