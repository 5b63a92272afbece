//! Errors with which a handler chooses what happens to its delivery.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::delivery::PayloadError;
use crate::error::{BoxError, chain};

/// A snooze spends no attempt, so without a pause it could keep a worker busy for ever.
const SHORTEST_SNOOZE: Duration = Duration::from_millis(100);

/// A handler's error that says what should happen next.
///
/// A worker looks for it in the whole chain of an error's sources, so it survives boxing, tower
/// layers and `anyhow`, as long as it is the error and not a context message.
/// The outermost one decides. Without one, a [`PayloadError`] makes a dead
/// letter, and any other error is retried with backoff.
///
/// A `Failure` concerns one delivery, so it never opens a [circuit](super::CircuitBreaker).
///
/// ```
/// use tower_webhook::{BoxError, Delivery, Failure};
///
/// async fn deploy(_: Delivery) -> Result<(), BoxError> {
///     Err(Failure::permanent("this service no longer exists").into())
/// }
/// ```
#[derive(Debug)]
pub struct Failure(FailureSource);

impl Failure {
    /// Makes the delivery a dead letter at once, because no retry can help.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::Permanent, cause.into())
    }

    /// Retries after `delay` instead of the backoff. The attempt still counts.
    pub fn retry_after(delay: Duration, cause: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::RetryAfter(delay), cause.into())
    }

    /// Postpones the delivery for `delay`, which is at least 100 ms, without spending an attempt.
    ///
    /// A snooze is not counted as a failure, and a delivery can be snoozed any number of times.
    /// While it waits, it blocks its ordering key and shows `cause` as its error.
    pub fn snooze(delay: Duration, cause: impl Into<BoxError>) -> Self {
        let delay = delay.max(SHORTEST_SNOOZE);
        Self::new(FailureKind::Snooze(delay), cause.into())
    }

    /// An ordinary failure, which waits for the backoff or `least_delay`, whichever is longer.
    #[cfg(feature = "forward")]
    pub(crate) fn retry_no_sooner_than(least_delay: Duration, cause: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::Transient { least_delay }, cause.into())
    }

    /// Waits like [`Self::retry_no_sooner_than`], but does not count against the circuit breaker.
    #[cfg(feature = "forward")]
    pub(crate) fn throttled(least_delay: Duration, cause: impl Into<BoxError>) -> Self {
        Self::new(FailureKind::Throttled { least_delay }, cause.into())
    }

    fn new(kind: FailureKind, cause: BoxError) -> Self {
        Self(FailureSource { kind, cause })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

/// What an error asks the worker to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// Retry with backoff. This is the only kind that suggests that the destination is down.
    Transient { least_delay: Duration },
    /// Retry with backoff, because the destination has asked for fewer requests.
    #[cfg_attr(not(feature = "forward"), allow(dead_code))]
    Throttled { least_delay: Duration },
    /// Retry after exactly this delay.
    RetryAfter(Duration),
    /// Run again after this delay, and give the attempt back.
    Snooze(Duration),
    /// Do not retry.
    Permanent,
}

impl FailureKind {
    /// The kind for an ordinary error, a panic or a timeout.
    pub(super) const ORDINARY: Self = Self::Transient {
        least_delay: Duration::ZERO,
    };

    pub(super) fn of(error: &(dyn Error + 'static)) -> Self {
        for cause in chain(error) {
            if let Some(source) = cause.downcast_ref::<FailureSource>() {
                return source.kind;
            }
            if PayloadError::is_source(cause) {
                return Self::Permanent;
            }
        }
        Self::ORDINARY
    }
}

/// The source of every [`Failure`].
///
/// Wrappers such as `anyhow` and `io::Error` hide the type of the error that they wrap, but not the
/// type of its source. So this is the type that a worker looks for.
#[derive(Debug)]
struct FailureSource {
    kind: FailureKind,
    cause: BoxError,
}

impl fmt::Display for FailureSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for FailureSource {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}
