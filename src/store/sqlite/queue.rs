//! How deliveries enter and leave the queue.
//!
//! Deliveries with the same ordering key (the `line` column) have increasing positions. Only the
//! one with the lowest position has a `due_at`, so a claim never sees the others.

use std::time::Duration;

use rusqlite::{OptionalExtension, named_params};

use super::columns::{OrderingKey, get_state};
use super::matches::{self, Matched, Table};
use super::transaction::Transaction;
use crate::store::sql::micros;
use crate::store::{Admission, NewEntry, State};

pub(super) fn accept(tx: Transaction<'_>, entry: &NewEntry) -> rusqlite::Result<Admission> {
    match matches::find(tx, entry.receipt, Table::Deliveries)? {
        Matched::FinishedByKey => Ok(Admission::Duplicate),
        Matched::FinishedByFingerprint => Ok(Admission::Replay),
        Matched::Unfinished(found) => {
            if found.state == State::Dead {
                replay(tx, found.number)?;
            } else if found.state != State::Received && !found.is_running {
                reset_attempts(tx, found.number)?;
            }
            Ok(Admission::Known)
        }
        Matched::Nothing if entry.has_room => {
            insert(tx, entry)?;
            Ok(Admission::Stored)
        }
        Matched::Nothing => Ok(Admission::Full),
    }
}

/// Returns whether the delivery could be replayed.
pub(super) fn replay(tx: Transaction<'_>, number: i64) -> rusqlite::Result<bool> {
    let Some(status) = Status::read(tx, number)? else {
        return Ok(false);
    };
    match status.state {
        State::Failed => reset_attempts(tx, number)?,
        State::Dead => requeue(tx, number, status.ordering_key)?,
        // A completed delivery is still in the queue until its worker has settled it.
        State::Completed if status.has_payload && !status.is_queued => {
            requeue(tx, number, status.ordering_key)?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Returns whether the delivery could be discarded.
pub(super) fn discard(tx: Transaction<'_>, number: i64) -> rusqlite::Result<bool> {
    let Some(status) = Status::read(tx, number)? else {
        return Ok(false);
    };
    if !matches!(status.state, State::Received | State::Failed | State::Dead) {
        return Ok(false);
    }
    finish(tx, number, State::Discarded, status.attempts)?;
    erase_payload(tx, number)?;
    unblock_next(tx, status.ordering_key)?;
    Ok(true)
}

pub(super) fn prune(
    tx: Transaction<'_>,
    receiver: &str,
    age: Duration,
    limit: u32,
) -> rusqlite::Result<u64> {
    // Nothing finishes before it is received, so the index on `received_at` bounds the search.
    let numbers = tx.query_all(
        "DELETE FROM webhook_deliveries WHERE number IN (
             SELECT number FROM webhook_deliveries
             WHERE receiver = :receiver AND received_at <= :cutoff AND finished_at <= :cutoff
             LIMIT :limit
         )
         RETURNING number",
        named_params! { ":receiver": receiver, ":cutoff": tx.now - micros(age), ":limit": limit },
        |row| row.get(0),
    )?;
    for &number in &numbers {
        erase_payload(tx, number)?;
    }
    Ok(numbers.len() as u64)
}

/// Takes a delivery out of the queue, and records its final state.
pub(super) fn finish(
    tx: Transaction<'_>,
    number: i64,
    state: State,
    attempts: u32,
) -> rusqlite::Result<()> {
    tx.execute("DELETE FROM webhook_queue WHERE number = ?", [number])?;
    tx.execute(
        "UPDATE webhook_deliveries SET state = :state, attempts = :attempts, finished_at = :now
         WHERE number = :number",
        named_params! {
            ":number": number,
            ":state": state.name(),
            ":attempts": attempts,
            ":now": tx.now,
        },
    )?;
    Ok(())
}

pub(super) fn erase_payload(tx: Transaction<'_>, number: i64) -> rusqlite::Result<()> {
    tx.execute("DELETE FROM webhook_payloads WHERE number = ?", [number])?;
    Ok(())
}

/// Makes the first delivery with this ordering key due, if it has been waiting for another.
pub(super) fn unblock_next(
    tx: Transaction<'_>,
    ordering_key: Option<OrderingKey>,
) -> rusqlite::Result<()> {
    if let Some(ordering_key) = ordering_key {
        tx.execute(
            "UPDATE webhook_queue SET due_at = queued_at
             WHERE due_at IS NULL AND number = (
                 SELECT number FROM webhook_queue
                 WHERE line = :ordering_key AND position IS NOT NULL
                 ORDER BY position LIMIT 1
             )",
            named_params! { ":ordering_key": ordering_key },
        )?;
    }
    Ok(())
}

fn insert(tx: Transaction<'_>, entry: &NewEntry) -> rusqlite::Result<()> {
    let summary = &entry.summary;
    let ordering_key = entry.ordering_key.map(|digest| digest.0);
    tx.execute(
        "INSERT INTO webhook_deliveries (
             key, fingerprint, line, receiver, id, event, action,
             repository, repository_id, tenant, secret_label, size, received_at
         ) VALUES (
             :key, :fingerprint, :ordering_key, :receiver, :id, :event, :action,
             :repository, :repository_id, :tenant, :secret_label, :size, :now
         )",
        named_params! {
            ":key": entry.receipt.key.0,
            ":fingerprint": entry.receipt.fingerprint.map(|digest| digest.0),
            ":ordering_key": ordering_key,
            ":receiver": entry.receiver,
            ":id": summary.id,
            ":event": summary.event,
            ":action": summary.action,
            ":repository": summary.repository,
            ":repository_id": summary.repository_id.map(u64::cast_signed),
            ":tenant": summary.tenant,
            ":secret_label": summary.secret_label,
            ":size": summary.size.cast_signed(),
            ":now": tx.now,
        },
    )?;
    let number = tx.connection.last_insert_rowid();
    tx.execute(
        "INSERT INTO webhook_payloads (number, payload) VALUES (:number, :payload)",
        named_params! { ":number": number, ":payload": &entry.payload[..] },
    )?;
    enqueue(tx, number, ordering_key)
}

/// Puts a delivery at the back of the queue, replacing its row there if it has one.
fn enqueue(
    tx: Transaction<'_>,
    number: i64,
    ordering_key: Option<OrderingKey>,
) -> rusqlite::Result<()> {
    let position = match ordering_key {
        Some(ordering_key) => Some(next_position(tx, ordering_key)?),
        None => None,
    };
    tx.execute(
        "INSERT OR REPLACE INTO webhook_queue
             (number, receiver, event, action, size, line, position, queued_at, due_at)
         SELECT number, receiver, event, action, size, line, :position, :now,
                iif(:position > 1, NULL, :now)
         FROM webhook_deliveries WHERE number = :number",
        named_params! { ":number": number, ":position": position, ":now": tx.now },
    )?;
    Ok(())
}

/// Returns 1 if no pending delivery has this ordering key.
fn next_position(tx: Transaction<'_>, ordering_key: OrderingKey) -> rusqlite::Result<i64> {
    tx.query_row(
        "SELECT coalesce(max(position), 0) + 1 FROM webhook_queue
         WHERE line = :ordering_key AND position IS NOT NULL",
        named_params! { ":ordering_key": ordering_key },
        |row| row.get(0),
    )
}

/// Queues a dead or completed delivery again.
fn requeue(
    tx: Transaction<'_>,
    number: i64,
    ordering_key: Option<OrderingKey>,
) -> rusqlite::Result<()> {
    tx.execute(
        "UPDATE webhook_deliveries SET state = NULL, attempts = NULL, finished_at = NULL
         WHERE number = ?",
        [number],
    )?;
    enqueue(tx, number, ordering_key)
}

/// Resets the attempts of a delivery that has failed or whose lease has expired.
///
/// A failed one becomes due. An expired one is due already, and its token stays valid until another
/// worker claims it.
fn reset_attempts(tx: Transaction<'_>, number: i64) -> rusqlite::Result<()> {
    tx.execute(
        "UPDATE webhook_queue
         SET attempts = 0, crashes = 0, due_at = min(due_at, :now),
             error = iif(state = 'failed', NULL, error),
             state = iif(state = 'failed', 'received', state)
         WHERE number = :number",
        named_params! { ":number": number, ":now": tx.now },
    )?;
    Ok(())
}

/// What decides whether a delivery can be replayed or discarded.
struct Status {
    state: State,
    attempts: u32,
    ordering_key: Option<OrderingKey>,
    is_queued: bool,
    has_payload: bool,
}

impl Status {
    fn read(tx: Transaction<'_>, number: i64) -> rusqlite::Result<Option<Self>> {
        tx.query_row(
            "SELECT coalesce(q.state, d.state) AS state,
                    coalesce(q.attempts, d.attempts) AS attempts,
                    d.line AS ordering_key,
                    q.number IS NOT NULL AS is_queued,
                    EXISTS (SELECT 1 FROM webhook_payloads WHERE number = :number) AS has_payload
             FROM webhook_deliveries d LEFT JOIN webhook_queue q USING (number)
             WHERE d.number = :number",
            named_params! { ":number": number },
            |row| {
                Ok(Self {
                    state: get_state(row, "state")?,
                    attempts: row.get("attempts")?,
                    ordering_key: row.get("ordering_key")?,
                    is_queued: row.get("is_queued")?,
                    has_payload: row.get("has_payload")?,
                })
            },
        )
        .optional()
    }
}
