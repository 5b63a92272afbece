//! Reads the store's types from PostgreSQL's rows.

use std::time::UNIX_EPOCH;

use bytes::Bytes;

use super::driver::{Row, Rows};
use crate::store::sql::from_micros;
use crate::store::{Digest, Entry, Job, State, Stats, StoreError, Summary, Ticket};

/// Reads a row of `tower_webhook.claim`.
pub(super) fn job(row: &dyn Row, token: i64) -> Result<Job, StoreError> {
    Ok(Job {
        ticket: Ticket::new(row.int("entry")?, token),
        key: row.digest("receipt_key")?,
        attempt: row.count("attempt")?,
        crashes: row.count("crash_count")?,
        is_completed: row.flag("is_completed")?,
        size: row.int("body_size")?.cast_unsigned(),
        payload: row.optional_bytes("record")?.map(Bytes::copy_from_slice),
    })
}

/// Reads a row of `tower_webhook.list`.
pub(super) fn entry(row: &dyn Row) -> Result<Entry, StoreError> {
    let owned = |column| Ok::<_, StoreError>(row.optional_text(column)?.map(str::to_owned));
    let time = |micros| UNIX_EPOCH + from_micros(micros);
    Ok(Entry {
        number: row.int("number")?,
        key: row.digest("key")?,
        summary: Summary {
            id: row.text("id")?.to_owned(),
            event: row.text("event")?.to_owned(),
            action: owned("action")?,
            repository: owned("repository")?,
            repository_id: row.optional_int("repository_id")?.map(i64::cast_unsigned),
            tenant: owned("tenant")?,
            secret_label: row.text("secret_label")?.to_owned(),
            size: row.int("size")?.cast_unsigned(),
        },
        state: row.state("state")?,
        attempts: row.count("attempts")?,
        received_at: time(row.int("received_at")?),
        due_at: row.optional_int("due_at")?.map(time),
        error: owned("error")?,
    })
}

/// Adds up the rows of `tower_webhook.stats`.
pub(super) fn stats(rows: Rows) -> Result<Stats, StoreError> {
    let mut stats = Stats::default();
    for row in rows {
        stats.add(
            row.state("state")?,
            row.int("entries")?.cast_unsigned(),
            row.int("bytes")?.cast_unsigned(),
            from_micros(row.int("oldest")?),
        );
    }
    Ok(stats)
}

/// Converts each row with `read`.
pub(super) fn each<T>(
    rows: Rows,
    read: impl Fn(&dyn Row) -> Result<T, StoreError>,
) -> Result<Vec<T>, StoreError> {
    rows.iter().map(|row| read(&**row)).collect()
}

/// Returns the row of a statement that selects exactly one.
pub(super) fn only(mut rows: Rows) -> Result<Box<dyn Row>, StoreError> {
    rows.pop()
        .ok_or_else(|| StoreError::message("PostgreSQL returned no row"))
}

/// Readers for columns that are never NULL.
impl dyn Row + '_ {
    pub(super) fn flag(&self, column: &str) -> Result<bool, StoreError> {
        required(self.optional_flag(column)?, column)
    }

    pub(super) fn int(&self, column: &str) -> Result<i64, StoreError> {
        required(self.optional_int(column)?, column)
    }

    pub(super) fn text(&self, column: &str) -> Result<&str, StoreError> {
        required(self.optional_text(column)?, column)
    }

    pub(super) fn bytes(&self, column: &str) -> Result<&[u8], StoreError> {
        required(self.optional_bytes(column)?, column)
    }

    pub(super) fn count(&self, column: &str) -> Result<u32, StoreError> {
        self.int(column)?.try_into().map_err(StoreError::new)
    }

    pub(super) fn digest(&self, column: &str) -> Result<Digest, StoreError> {
        self.bytes(column)?
            .try_into()
            .map(Digest)
            .map_err(StoreError::new)
    }

    pub(super) fn state(&self, column: &str) -> Result<State, StoreError> {
        self.text(column)?.parse().map_err(StoreError::new)
    }
}

fn required<T>(value: Option<T>, column: &str) -> Result<T, StoreError> {
    value.ok_or_else(|| StoreError::message(format!("PostgreSQL returned NULL as `{column}`")))
}

pub(super) fn bytea(digest: &Digest) -> &[u8] {
    &digest.0
}
