//! Conversions between the store's types and PostgreSQL's rows.

use tokio_postgres::Row;

use crate::error::BoxError;
use crate::store::sql::from_micros;
use crate::store::{Digest, Entry, Job, State, Stats, Summary, Ticket};

/// Reads a row of `tower_webhook.claim`.
pub(super) fn job(row: &Row, token: i64) -> Result<Job, BoxError> {
    Ok(Job {
        ticket: Ticket::new(row.try_get("entry")?, token),
        key: get_digest(row, "receipt_key")?,
        attempt: get_u32(row, "attempt")?,
        crashes: get_u32(row, "crash_count")?,
        is_completed: row.try_get("is_completed")?,
        size: get_u64(row, "body_size")?,
        payload: Some(row.try_get::<_, Vec<u8>>("record")?.into()),
    })
}

/// Reads a row of `list.sql`.
pub(super) fn entry(row: &Row) -> Result<Entry, BoxError> {
    let repository_id: Option<i64> = row.try_get("repository_id")?;
    Ok(Entry {
        number: row.try_get("number")?,
        key: get_digest(row, "key")?,
        summary: Summary {
            id: row.try_get("id")?,
            event: row.try_get("event")?,
            action: row.try_get("action")?,
            repository: row.try_get("repository")?,
            repository_id: repository_id.map(i64::cast_unsigned),
            tenant: row.try_get("tenant")?,
            secret_label: row.try_get("secret_label")?,
            size: get_u64(row, "size")?,
        },
        state: get_state(row, "state")?,
        attempts: get_u32(row, "attempts")?,
        received_at: row.try_get("received_at")?,
        due_at: row.try_get("due_at")?,
        error: row.try_get("error")?,
    })
}

/// Adds up the rows of `stats.sql`.
pub(super) fn stats(rows: &[Row]) -> Result<Stats, BoxError> {
    let mut stats = Stats::default();
    for row in rows {
        stats.add(
            get_state(row, "state")?,
            get_u64(row, "entries")?,
            get_u64(row, "bytes")?,
            from_micros(row.try_get("oldest_micros")?),
        );
    }
    Ok(stats)
}

pub(super) fn bytea(digest: &Digest) -> &[u8] {
    &digest.0
}

pub(super) fn get_digest(row: &Row, column: &str) -> Result<Digest, BoxError> {
    let bytes: &[u8] = row.try_get(column)?;
    Ok(Digest(bytes.try_into()?))
}

pub(super) fn get_u32(row: &Row, column: &str) -> Result<u32, BoxError> {
    Ok(row.try_get::<_, i32>(column)?.try_into()?)
}

/// Reads a `u64` that was stored with [`u64::cast_signed`].
fn get_u64(row: &Row, column: &str) -> Result<u64, BoxError> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned())
}

fn get_state(row: &Row, column: &str) -> Result<State, BoxError> {
    Ok(row.try_get::<_, &str>(column)?.parse()?)
}
