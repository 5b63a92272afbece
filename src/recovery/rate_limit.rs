//! GitHub's two rate limits: the primary one counts requests per hour, and the secondary one
//! counts points per minute.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode};

use crate::net::retry_after::{MAX_WAIT, retry_after};

/// The secondary limit on the hosts that GitHub runs.
pub(super) const POINTS_PER_MINUTE: u32 = 900;

/// The wait after a rate-limited response that does not say how long to wait. It doubles with each
/// try.
const FIRST_BACKOFF: Duration = Duration::from_secs(60);

/// Returns how many points of the secondary limit a request costs.
pub(super) fn points(method: &Method) -> u32 {
    if method == Method::GET { 1 } else { 5 }
}

/// Returns how long the response to try number `tries` asks us to wait before the next request.
///
/// The headers and status are checked in the order that GitHub's documentation gives.
pub(super) fn requested_wait(response: &Response<Bytes>, tries: u32) -> Option<Duration> {
    if let Some(wait) = retry_after(response.headers()) {
        return Some(wait);
    }
    if let Some(wait) = time_until_reset(response.headers()) {
        return Some(wait);
    }
    if is_rate_limited(response) {
        return Some(FIRST_BACKOFF * 2u32.pow(tries - 1));
    }
    None
}

/// Returns the time until the primary limit resets, if it is used up.
fn time_until_reset(headers: &HeaderMap) -> Option<Duration> {
    if number(headers, "x-ratelimit-remaining")? != 0 {
        return None;
    }
    let reset = number(headers, "x-ratelimit-reset")?;
    let now = UNIX_EPOCH.elapsed().ok()?.as_secs();
    let wait = Duration::from_secs(reset.saturating_sub(now)).min(MAX_WAIT);
    // The time of the reset is rounded to a second.
    Some(wait + Duration::from_secs(1))
}

fn is_rate_limited(response: &Response<Bytes>) -> bool {
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => true,
        // Only the message distinguishes a rate limit from a missing permission.
        StatusCode::FORBIDDEN => String::from_utf8_lossy(response.body())
            .to_lowercase()
            .contains("rate limit"),
        _ => false,
    }
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(status: u16, body: &'static str, tries: u32) -> Option<u64> {
        let response = Response::builder().status(status).body(body.into());
        requested_wait(&response.unwrap(), tries).map(|wait| wait.as_secs())
    }

    #[test]
    fn a_limit_without_a_time_waits_a_minute_and_then_longer() {
        let message = "You have exceeded a secondary rate limit";
        assert_eq!(seconds(403, message, 1), Some(60));
        assert_eq!(seconds(403, message, 2), Some(120));
        assert_eq!(seconds(403, message, 3), Some(240));
        assert_eq!(seconds(429, "", 1), Some(60));
    }

    #[test]
    fn a_missing_permission_is_not_a_limit() {
        let message = "Resource not accessible by integration";
        assert_eq!(seconds(403, message, 1), None);
    }
}
