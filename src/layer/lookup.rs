//! Calls into the application that a request must wait for: tenant lookups and policy predicates.

use std::time::Duration;

use crate::error::{BoxError, one_line};
use crate::response::Refusal;
use crate::telemetry;

/// Leaves time to answer within the ten seconds that GitHub waits.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Awaits a lookup. If it fails or is slow, the request is refused and never let through.
pub(super) async fn look_up<T>(
    lookup: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, Refusal> {
    let error = match tokio::time::timeout(TIMEOUT, lookup).await {
        Ok(Ok(found)) => return Ok(found),
        Ok(Err(error)) => one_line(&*error),
        Err(_elapsed) => "timed out".to_owned(),
    };
    telemetry::outage("a lookup failed", &error);
    Err(Refusal::LOOKUP_DOWN)
}
