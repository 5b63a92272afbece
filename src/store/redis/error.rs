//! Tells an outage, which is worth waiting for, from other failures.

use redis::{ErrorKind, RedisError};

use crate::store::{StoreError, StoreErrorKind};

/// The server is a replica, so the primary is elsewhere.
const REPLICA_CODES: [&str; 2] = ["READONLY", "MASTERDOWN"];

/// The server is the right one, but cannot serve at the moment.
const TEMPORARY_CODES: [&str; 6] = [
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MISCONF",
    "NOREPLICAS",
    "TRYAGAIN",
];

/// Temporary failures that have no code of their own. The second occurs while a slot is moving.
const TEMPORARY_MESSAGES: [&str; 2] = ["max number of clients", "non local key"];

pub(super) fn store_error(error: RedisError) -> StoreError {
    let is_connection_lost = error.is_io_error() || error.kind() == ErrorKind::Parse;
    let kind = if error.is_timeout() {
        StoreErrorKind::Timeout
    } else if is_connection_lost || has_code(&error, &REPLICA_CODES) || is_temporary(&error) {
        StoreErrorKind::Unavailable
    } else if has_code(&error, &["OOM"]) {
        StoreErrorKind::Full
    } else {
        StoreErrorKind::Other
    };
    StoreError::new(error).with_kind(kind)
}

pub(super) fn driver_error(error: &StoreError) -> Option<&RedisError> {
    error.get_ref().downcast_ref()
}

/// Whether the server has answered that it cannot serve at the moment.
pub(super) fn is_temporary(error: &RedisError) -> bool {
    has_code(error, &TEMPORARY_CODES) || TEMPORARY_MESSAGES.iter().any(|text| says(error, text))
}

pub(super) fn says(error: &RedisError, text: &str) -> bool {
    error.detail().is_some_and(|detail| detail.contains(text))
}

/// Before version 7, Redis wraps an error from inside a script in one whose code is `ERR`.
fn has_code(error: &RedisError, codes: &[&str]) -> bool {
    codes
        .iter()
        .any(|&code| error.code() == Some(code) || says(error, &format!("-{code} ")))
}
