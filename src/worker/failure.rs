use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::error::{BoxError, chain};

/// A handler's error that says what should happen next. Any other error is retried with backoff.
///
/// It is found anywhere in an error's chain of causes, so it survives boxing, tower layers and `anyhow`.
///
/// ```
/// use tower_webhook::{BoxError, Delivery, Failure};
///
/// async fn deploy(_: Delivery) -> Result<(), BoxError> {
///     Err(Failure::permanent("this service no longer exists").into())
/// }
/// ```
#[derive(Debug)]
pub struct Failure(Advised);

/// A cause of its own, because a wrapper such as `anyhow` hides the type of the outermost error.
#[derive(Debug)]
struct Advised {
    advice: Advice,
    cause: BoxError,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Advice {
    GiveUp,
    RetryAfter(Duration),
    /// The longer of this and the backoff.
    RetryNoSoonerThan(Duration),
}

impl Failure {
    /// No retry can help: the delivery becomes a dead letter at once.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self(Advised {
            advice: Advice::GiveUp,
            cause: cause.into(),
        })
    }

    /// Retry after `delay` instead of the backoff. The attempt still counts.
    pub fn retry_after(delay: Duration, cause: impl Into<BoxError>) -> Self {
        Self(Advised {
            advice: Advice::RetryAfter(delay),
            cause: cause.into(),
        })
    }

    #[cfg(feature = "forward")]
    pub(crate) fn retry_no_sooner_than(delay: Duration, cause: impl Into<BoxError>) -> Self {
        Self(Advised {
            advice: Advice::RetryNoSoonerThan(delay),
            cause: cause.into(),
        })
    }
}

impl Advice {
    pub(super) const BACK_OFF: Self = Self::RetryNoSoonerThan(Duration::ZERO);

    pub(super) fn least_delay(self) -> Duration {
        match self {
            Self::GiveUp => Duration::ZERO,
            Self::RetryAfter(delay) | Self::RetryNoSoonerThan(delay) => delay,
        }
    }

    pub(super) fn of(error: &(dyn Error + 'static)) -> Self {
        chain(error)
            .find_map(|cause| cause.downcast_ref::<Advised>())
            .map_or(Self::BACK_OFF, |advised| advised.advice)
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

impl fmt::Display for Advised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for Advised {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}
