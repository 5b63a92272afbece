//! What the SQL stores share: the check of a format, and times as 64-bit columns.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{StoreError, StoreErrorKind};

/// About 300 years, so that adding a duration to a time cannot overflow.
const MAX_MICROS: u128 = 10_u128.pow(16);

/// What a format says about the older programs that can use it.
pub(super) struct Compatibility {
    pub(super) oldest_format: i64,
    pub(super) oldest_release: String,
}

/// Returns an error if the store's format is too new for a program whose own format is `known`.
pub(super) fn check_format(
    found: i64,
    known: i64,
    compatibility: Option<Compatibility>,
) -> Result<(), StoreError> {
    let advice = match compatibility {
        _ if found <= known => return Ok(()),
        Some(needs) if needs.oldest_format <= known => return Ok(()),
        Some(needs) => format!("upgrade to tower-webhook {} or later", needs.oldest_release),
        None => "upgrade the program".to_owned(),
    };
    let error = StoreError::message(format!(
        "the schema is at version {found}, newer than version {known}, which is the latest that \
         this program supports; {advice}"
    ));
    Err(error.with_kind(StoreErrorKind::NewerSchema))
}

/// The error for a store that [`check_format`] passes, but that is opened without migrating it.
pub(super) fn not_migrated(found: i64) -> StoreError {
    if found == 0 {
        return StoreError::message("no receiver or worker has ever used this database");
    }
    StoreError::message(format!(
        "the schema is at version {found}, and is not migrated just to be looked at; start a \
         receiver or a worker of this version first, or use the version that wrote it"
    ))
}

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().min(MAX_MICROS) as i64
}

pub(super) fn epoch_micros(time: SystemTime) -> i64 {
    micros(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(super) fn from_micros(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0).cast_unsigned())
}
