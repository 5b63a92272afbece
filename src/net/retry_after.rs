//! The `Retry-After` header.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};

/// The longest wait that a server can ask for, so that it cannot put work off for ever.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(60 * 60);

/// Returns how long a response asks its client to wait, whether in seconds or until a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let until = httpdate::parse_http_date(value).ok()?;
            // The date is by the server's clock, which may differ from ours.
            let now = server_time(headers).unwrap_or_else(SystemTime::now);
            until.duration_since(now).unwrap_or_default()
        }
    };
    Some(wait.min(MAX_WAIT))
}

fn server_time(headers: &HeaderMap) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(DATE)?.to_str().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(value: &str, date: Option<&str>) -> Option<u64> {
        let mut headers = HeaderMap::new();
        headers.insert(RETRY_AFTER, value.parse().unwrap());
        if let Some(date) = date {
            headers.insert(DATE, date.parse().unwrap());
        }
        retry_after(&headers).map(|wait| wait.as_secs())
    }

    #[test]
    fn a_date_in_any_http_format_counts_from_the_servers_clock() {
        let now = Some("Tue, 03 Mar 2020 10:00:00 GMT");
        assert_eq!(seconds("Tue, 03 Mar 2020 10:02:00 GMT", now), Some(120));
        assert_eq!(seconds("Tuesday, 03-Mar-20 10:02:00 GMT", now), Some(120));
        assert_eq!(seconds("Tue Mar  3 10:02:00 2020", now), Some(120));
    }

    #[test]
    fn a_wait_is_between_zero_and_an_hour() {
        assert_eq!(seconds("90", None), Some(90));
        assert_eq!(seconds("86400", None), Some(3600));
        assert_eq!(seconds("Tue, 03 Mar 2020 10:02:00 GMT", None), Some(0));
        assert_eq!(seconds("Fri, 31 Dec 9999 23:59:59 GMT", None), Some(3600));
    }

    #[test]
    fn an_invalid_value_is_ignored() {
        for value in ["", "-1", "soon"] {
            assert_eq!(seconds(value, None), None);
        }
    }
}
