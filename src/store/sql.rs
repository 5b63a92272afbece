//! What the SQL stores share: the choice of migrations, and durations as 64-bit columns.

use std::time::Duration;

use super::{StoreError, StoreErrorKind};

/// About 300 years, so that adding a duration to a time cannot overflow.
const MAX_MICROS: u128 = 10_u128.pow(16);

/// Returns the migrations that a database at `version` still needs, each with the version that it
/// leads to.
pub(super) fn pending_migrations<'a>(
    migrations: &[&'a str],
    version: i64,
) -> Result<Vec<(i64, &'a str)>, StoreError> {
    let known = migrations.len();
    let pending = usize::try_from(version)
        .ok()
        .and_then(|applied| migrations.get(applied..));
    let Some(pending) = pending else {
        let error = StoreError::message(format!(
            "the schema is at version {version}, newer than version {known}, which is the latest \
             that this program supports; upgrade the program"
        ));
        return Err(error.with_kind(StoreErrorKind::NewerSchema));
    };
    Ok((version + 1..).zip(pending.iter().copied()).collect())
}

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().min(MAX_MICROS) as i64
}

pub(super) fn from_micros(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0).cast_unsigned())
}
