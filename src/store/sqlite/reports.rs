//! The inbox's read-only queries.

use std::time::Duration;

use bytes::Bytes;
use rusqlite::{OptionalExtension, Row, named_params};

use super::columns::{epoch_micros, from_epoch_micros, get_state, get_u64};
use super::transaction::Transaction;
use crate::store::sql::from_micros;
use crate::store::{Digest, Entry, Filter, State, Stats, Summary};

pub(super) fn receivers(tx: Transaction<'_>) -> rusqlite::Result<Vec<String>> {
    // One index lookup for each name. DISTINCT would read the whole index.
    tx.query_all(
        "WITH RECURSIVE names (name) AS (
             SELECT min(receiver) FROM webhook_deliveries
             UNION ALL
             SELECT (SELECT min(receiver) FROM webhook_deliveries WHERE receiver > name)
             FROM names WHERE name IS NOT NULL
         )
         SELECT name FROM names WHERE name IS NOT NULL",
        [],
        |row| row.get(0),
    )
}

pub(super) fn stats(
    tx: Transaction<'_>,
    receiver: &str,
    with_finished: bool,
) -> rusqlite::Result<Stats> {
    let mut stats = tx.query_row(
        include_str!("sql/stats_queue.sql"),
        named_params! { ":receiver": receiver },
        |row| queue_stats(row, tx.now),
    )?;
    if with_finished {
        tx.query_row(
            "SELECT count(*) FILTER (WHERE state = 'completed') AS completed,
                    count(*) FILTER (WHERE state = 'discarded') AS discarded
             FROM webhook_deliveries NOT INDEXED WHERE receiver = :receiver",
            named_params! { ":receiver": receiver },
            |row| add_counts(&mut stats, row, [State::Completed, State::Discarded]),
        )?;
    }
    Ok(stats)
}

pub(super) fn list(
    tx: Transaction<'_>,
    receiver: &str,
    filter: &Filter,
) -> rusqlite::Result<Vec<Entry>> {
    let query = match filter.state {
        // Few entries in a long history are in these states. CROSS JOIN makes SQLite start from the
        // queue.
        Some(State::Dead | State::Failed | State::Processing) => format!(
            include_str!("sql/list.sql"),
            join = "webhook_queue q CROSS JOIN webhook_deliveries d",
            state = "q.state"
        ),
        _ => format!(
            include_str!("sql/list.sql"),
            join = "webhook_deliveries d LEFT JOIN webhook_queue q",
            state = "coalesce(q.state, d.state)"
        ),
    };
    let (after_time, after_number) = filter.after.unzip();
    let ids = filter.ids.as_deref().map(serde_json::Value::from);
    tx.query_all(
        &query,
        named_params! {
            ":receiver": receiver,
            ":after_time": after_time.map_or(0, epoch_micros),
            ":after_number": after_number.unwrap_or(0),
            ":until": filter.until.map_or(i64::MAX, epoch_micros),
            ":event": filter.event,
            ":repository": filter.repository,
            ":repository_id": filter.repository_id().map(u64::cast_signed),
            ":secret_label": filter.secret_label,
            ":ids": ids.map(|json| json.to_string()),
            ":state": filter.state.map(State::name),
            ":limit": filter.limit,
        },
        entry,
    )
}

pub(super) fn payload(tx: Transaction<'_>, number: i64) -> rusqlite::Result<Option<Bytes>> {
    tx.query_row(
        "SELECT payload FROM webhook_payloads WHERE number = ?",
        [number],
        |row| row.get::<_, Vec<u8>>(0).map(Bytes::from),
    )
    .optional()
}

fn queue_stats(row: &Row<'_>, now: i64) -> rusqlite::Result<Stats> {
    let mut stats = Stats::default();
    let age = from_micros(now - row.get::<_, i64>("oldest_queued_at")?);
    // The query gives one size for all pending states, so only the first that has entries adds it.
    let mut bytes = get_u64(row, "pending_bytes")?;
    for state in [State::Received, State::Processing, State::Failed] {
        let entries = get_u64(row, state.name())?;
        if entries > 0 {
            stats.add(state, entries, bytes, age);
            bytes = 0;
        }
    }
    add_counts(&mut stats, row, [State::Dead, State::Completed])?;
    Ok(stats)
}

/// Adds the counts of states that are not pending, from the columns that are named after them.
fn add_counts(stats: &mut Stats, row: &Row<'_>, states: [State; 2]) -> rusqlite::Result<()> {
    for state in states {
        stats.add(state, get_u64(row, state.name())?, 0, Duration::ZERO);
    }
    Ok(())
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let repository_id: Option<i64> = row.get("repository_id")?;
    let due_at: Option<i64> = row.get("due_at")?;
    Ok(Entry {
        number: row.get("number")?,
        key: Digest(row.get("key")?),
        summary: Summary {
            id: row.get("id")?,
            event: row.get("event")?,
            action: row.get("action")?,
            repository: row.get("repository")?,
            repository_id: repository_id.map(i64::cast_unsigned),
            tenant: row.get("tenant")?,
            secret_label: row.get("secret_label")?,
            size: get_u64(row, "size")?,
        },
        state: get_state(row, "state")?,
        attempts: row.get("attempts")?,
        received_at: from_epoch_micros(row.get("received_at")?),
        due_at: due_at.map(from_epoch_micros),
        error: row.get("error")?,
    })
}
