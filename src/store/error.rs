use std::error::Error;
use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;

use crate::error::{BoxError, one_line};
use crate::runtime::within;

/// A store could not answer. The step may or may not have happened.
#[derive(Debug)]
pub struct StoreError(BoxError);

impl StoreError {
    /// Wraps a driver's error or a message. Its text reaches logs, never a sender.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into())
    }

    /// The wrapped error, for downcasting.
    pub fn get_ref(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0
    }

    pub(crate) fn report(&self) {
        crate::telemetry::outage("the store failed", &self.to_string());
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Drivers keep the useful part in a cause, behind a text such as "db error".
        f.write_str(&one_line(&*self.0))
    }
}

impl Error for StoreError {}

/// Leaves time to answer within GitHub's ten seconds.
pub(crate) const STORE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn timed<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, StoreError>>,
) -> impl Future<Output = Result<T, StoreError>> {
    within(limit, call).map(move |answer| {
        answer.unwrap_or_else(|| Err(StoreError::new(format!("no answer within {limit:?}"))))
    })
}
