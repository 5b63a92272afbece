//! What the SQL stores share: their format version, and how Rust's values map to 64-bit columns.

use std::time::Duration;
#[cfg(feature = "sqlite")]
use std::time::{SystemTime, UNIX_EPOCH};

use super::error::{StoreError, StoreErrorKind};
use super::inbox::Next;

/// The migrations that a database at `version` still needs, each with the version that it leads to.
pub(super) fn pending_migrations<'a>(
    migrations: &'a [&'a str],
    version: i64,
) -> Result<impl Iterator<Item = (i64, &'a str)>, StoreError> {
    let known = migrations.len();
    match usize::try_from(version) {
        Ok(applied) if applied <= known => Ok((1..).zip(migrations.iter().copied()).skip(applied)),
        _ => Err(StoreError::message(format!(
            "the schema is at version {version}, newer than the {known} that this program knows; upgrade it"
        )).with_kind(StoreErrorKind::NewerSchema)),
    }
}

/// Microseconds, capped at about 300 years so that adding them to a time cannot overflow.
pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().min(10_u128.pow(16)) as i64
}

pub(super) fn from_micros(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0) as u64)
}

#[cfg(feature = "sqlite")]
pub(super) fn epoch_micros(time: SystemTime) -> i64 {
    micros(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

#[cfg(feature = "sqlite")]
pub(super) fn from_epoch_micros(micros: i64) -> SystemTime {
    UNIX_EPOCH + from_micros(micros)
}

/// The state that a settlement asks for, and its delay in microseconds.
pub(super) fn state_and_delay(next: Next) -> (&'static str, i64) {
    match next {
        Next::Complete => ("completed", 0),
        Next::Retry(delay) => ("failed", micros(delay)),
        Next::Dead => ("dead", 0),
    }
}
