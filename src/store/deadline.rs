//! How long a call to a store may take, and how a short outage is waited out.

use std::time::Duration;

use futures_util::TryFutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::{StoreError, StoreErrorKind};

/// How long a call to a store may take by default, retries included. It leaves two of GitHub's ten
/// seconds for the request and the answer to travel.
pub(crate) const STORE_TIMEOUT: Duration = Duration::from_secs(8);

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Returns a [`StoreErrorKind::Timeout`] error if `call` takes longer than `limit`.
pub(crate) fn timed<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, StoreError>>,
) -> impl Future<Output = Result<T, StoreError>> {
    timeout(limit, call).unwrap_or_else(move |_elapsed| Err(StoreError::timeout(limit)))
}

/// Repeats `call` while the store is unavailable, and starts no new try after `limit`.
///
/// A try that failed may still have made its change, so `call` must be safe to repeat.
pub(crate) async fn retry<T, F>(
    limit: Duration,
    mut call: impl FnMut() -> F,
) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let started = Instant::now();
    let mut delay = FIRST_RETRY_DELAY;
    loop {
        match call().await {
            Err(error) if error.is_outage() && started.elapsed() + delay < limit => {}
            result => return result,
        }
        sleep(delay).await;
        delay = (delay * 2).min(LONGEST_RETRY_DELAY);
    }
}

impl StoreError {
    pub(crate) fn timeout(limit: Duration) -> Self {
        Self::message(format!("no answer within {limit:?}")).with_kind(StoreErrorKind::Timeout)
    }

    /// Whether the same call may succeed in a moment.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(
            self.kind(),
            StoreErrorKind::Unavailable | StoreErrorKind::Timeout
        )
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error;
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_hangs_times_out() {
        let hanging = pending::<Result<(), _>>();
        let error = timed(STORE_TIMEOUT, hanging).await.unwrap_err();

        assert_eq!(error.kind(), StoreErrorKind::Timeout);
        assert_eq!(error.to_string(), "no answer within 8s");
        assert!(error.source().is_none());
    }

    /// Retries against a store that fails with `kind` for `outage`, and returns when that ended.
    async fn retry_through(outage: Duration, kind: StoreErrorKind) -> (bool, Duration) {
        let started = Instant::now();
        let call = || {
            if started.elapsed() < outage {
                return ready(Err(StoreError::message("down").with_kind(kind)));
            }
            ready(Ok(()))
        };
        let result = retry(STORE_TIMEOUT, call).await;
        (result.is_ok(), started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_outage_is_retried_and_only_until_the_limit() {
        let short = Duration::from_secs(7);
        let (is_ok, took) = retry_through(short, StoreErrorKind::Unavailable).await;
        assert!(is_ok && took <= short + LONGEST_RETRY_DELAY, "{took:?}");

        let (is_ok, took) = retry_through(Duration::MAX, StoreErrorKind::Timeout).await;
        assert!(!is_ok && (short..STORE_TIMEOUT).contains(&took), "{took:?}");

        let refused = retry_through(short, StoreErrorKind::Other).await;
        assert_eq!(refused, (false, Duration::ZERO));
    }
}
