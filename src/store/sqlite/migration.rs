//! Moves deliveries from the tables of format 1 to those of format 2.
//!
//! Each transaction moves a few deliveries whole, so a process can be killed at any time and
//! several can work at once. Unfinished deliveries all move before the store serves. Finished ones
//! move later, or as soon as a lookup needs them. Payloads stay where they are.

use rusqlite::{Connection, named_params};

use super::error::Result;
use super::transaction::Transaction;
use super::{payloads, schema};
use crate::store::Receipt;

const BATCH: u32 = 1000;

/// Each delivery changes a few pages, and the log must have room for them.
const BATCH_ON_A_FULL_DISK: u32 = 20;

/// The first byte of an encrypted payload in format 1. The id of its key follows.
const ENCRYPTED: u8 = 2;

/// These move the deliveries whose numbers are in a JSON array.
const MOVE: [&str; 6] = [
    "INSERT INTO webhook_history (
         number, key, ordering_key, receiver, id, event, action, repository, repository_id,
         tenant, secret_label, size, received_at
     )
     SELECT number, key, line, receiver, id, event, action, repository, repository_id,
            tenant, secret_label, size, received_at
     FROM webhook_deliveries_1 WHERE number IN (SELECT value FROM json_each(?))",
    "INSERT INTO webhook_inbox_receipts (key, fingerprint, number)
     SELECT key, fingerprint, number
     FROM webhook_deliveries_1 WHERE number IN (SELECT value FROM json_each(?))",
    "INSERT INTO webhook_jobs (
         number, subscriber, key, event, action, size, received_at, ordering_key, position,
         state, attempts, crashes, token, queued_at, scheduled_at, due_at, error
     )
     SELECT number, s.id, d.key, q.event, q.action, q.size, d.received_at, q.line, q.position,
            q.state, q.attempts, q.crashes, q.token, q.queued_at, q.queued_at, q.due_at, q.error
     FROM webhook_queue_1 q
     CROSS JOIN webhook_deliveries_1 d USING (number)
     CROSS JOIN webhook_subscribers s ON s.receiver = d.receiver AND s.name = ''
     WHERE q.number IN (SELECT value FROM json_each(?))",
    "INSERT INTO webhook_outcomes (number, subscriber, state, attempts, finished_at)
     SELECT number, s.id, state, attempts, finished_at
     FROM webhook_deliveries_1 d
     CROSS JOIN webhook_subscribers s ON s.receiver = d.receiver AND s.name = ''
     WHERE number IN (SELECT value FROM json_each(?)) AND state IS NOT NULL",
    "DELETE FROM webhook_queue_1 WHERE number IN (SELECT value FROM json_each(?))",
    "DELETE FROM webhook_deliveries_1 WHERE number IN (SELECT value FROM json_each(?))",
];

pub(super) fn is_unfinished(connection: &Connection) -> Result<bool> {
    schema::has_table(connection, "webhook_deliveries_1")
}

/// Moves a batch of unfinished deliveries. Returns whether there may be more.
pub(super) fn move_queue(tx: &Transaction<'_>) -> Result<bool> {
    let numbers = move_batch(tx, "SELECT number FROM webhook_queue_1 ORDER BY number")?;
    for &number in &numbers {
        record_key_id(tx, number)?;
    }
    Ok(!numbers.is_empty())
}

/// Moves a batch of finished deliveries, or drops the old tables once they are empty.
/// Returns whether there may be more.
pub(super) fn move_history(tx: &Transaction<'_>) -> Result<bool> {
    let numbers = move_batch(
        tx,
        "SELECT number FROM webhook_deliveries_1 ORDER BY number",
    )?;
    if numbers.is_empty() && tx.is_migrating {
        tx.connection
            .execute_batch("DROP TABLE webhook_queue_1; DROP TABLE webhook_deliveries_1")?;
    }
    Ok(!numbers.is_empty())
}

/// Moves the deliveries that have this key or this fingerprint.
pub(super) fn move_matches(tx: &Transaction<'_>, receipt: Receipt) -> Result<()> {
    if !tx.is_migrating {
        return Ok(());
    }
    let numbers = tx.query_all(
        "SELECT number FROM webhook_deliveries_1 WHERE key = :key OR fingerprint = :fingerprint",
        named_params! {
            ":key": receipt.key.0,
            ":fingerprint": receipt.fingerprint.map(|digest| digest.0),
        },
        |row| row.get(0),
    )?;
    move_all(tx, &numbers)
}

/// Moves the delivery with this number, unless it has been moved.
pub(super) fn move_entry(tx: &Transaction<'_>, number: i64) -> Result<()> {
    if !tx.is_migrating {
        return Ok(());
    }
    move_all(tx, &[number])
}

/// Moves the first deliveries that `query` selects, and returns their numbers.
fn move_batch(tx: &Transaction<'_>, query: &str) -> Result<Vec<i64>> {
    if !tx.is_migrating {
        return Ok(Vec::new());
    }
    let limit = if tx.budget.is_tight() {
        BATCH_ON_A_FULL_DISK
    } else {
        BATCH
    };
    let numbers = tx.query_up_to(limit, query, [], |row| row.get(0))?;
    move_all(tx, &numbers)?;
    Ok(numbers)
}

fn move_all(tx: &Transaction<'_>, numbers: &[i64]) -> Result<()> {
    if numbers.is_empty() {
        return Ok(());
    }
    let numbers = serde_json::Value::from(numbers).to_string();
    for statement in MOVE {
        tx.execute(statement, [&numbers])?;
    }
    Ok(())
}

/// Copies the id of an encrypted payload's key to where claims can filter by it.
fn record_key_id(tx: &Transaction<'_>, number: i64) -> Result<()> {
    let payload = payloads::probe(tx, number)?.unwrap_or_default();
    if let [ENCRYPTED, sealed @ ..] = &*payload
        && let Some(key_id) = sealed.first_chunk::<8>()
    {
        let params = named_params! { ":number": number, ":key_id": key_id };
        tx.execute(
            "UPDATE webhook_history SET key_id = :key_id WHERE number = :number",
            params,
        )?;
        tx.execute(
            "UPDATE webhook_jobs SET key_id = :key_id WHERE number = :number",
            params,
        )?;
    }
    Ok(())
}
