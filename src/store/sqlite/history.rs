//! What is kept about a delivery from its accept until it is pruned.

use rusqlite::named_params;

use super::columns::get_u64;
use super::error::Result;
use super::transaction::Transaction;
use super::{payloads, queue};
use crate::store::NewEntry;

/// Records a delivery and its receipt, and returns its number.
pub(super) fn insert(tx: &Transaction<'_>, entry: &NewEntry) -> Result<i64> {
    let summary = &entry.summary;
    tx.execute(
        "INSERT INTO webhook_history (
             key, ordering_key, receiver, id, event, action, repository, repository_id,
             tenant, secret_label, size, key_id, received_at
         ) VALUES (
             :key, :ordering_key, :receiver, :id, :event, :action, :repository, :repository_id,
             :tenant, :secret_label, :size, :key_id, :now
         )",
        named_params! {
            ":key": entry.receipt.key.0,
            ":ordering_key": entry.ordering_key.map(|digest| digest.0),
            ":receiver": entry.receiver,
            ":id": summary.id,
            ":event": summary.event,
            ":action": summary.action,
            ":repository": summary.repository,
            ":repository_id": summary.repository_id.map(u64::cast_signed),
            ":tenant": summary.tenant,
            ":secret_label": summary.secret_label,
            ":size": summary.size.cast_signed(),
            ":key_id": entry.key_id,
            ":now": tx.now,
        },
    )?;
    let number = tx.connection.last_insert_rowid();
    tx.execute(
        "INSERT INTO webhook_inbox_receipts (key, fingerprint, number)
         VALUES (:key, :fingerprint, :number)",
        named_params! {
            ":key": entry.receipt.key.0,
            ":fingerprint": entry.receipt.fingerprint.map(|digest| digest.0),
            ":number": number,
        },
    )?;
    Ok(number)
}

/// Deletes up to `limit` deliveries that had finished by `cutoff`, and returns how many.
pub(super) fn prune(tx: &Transaction<'_>, receiver: &str, cutoff: i64, limit: u32) -> Result<u64> {
    let expired: Vec<(i64, [u8; 16], u64)> = tx.query_up_to(
        limit,
        "SELECT number, key, size
         FROM webhook_outcomes INDEXED BY webhook_outcomes_time
         CROSS JOIN webhook_history USING (number)
         WHERE subscriber = :subscriber AND finished_at <= :cutoff
         ORDER BY finished_at",
        named_params! { ":subscriber": queue::subscriber(tx, receiver)?, ":cutoff": cutoff },
        |row| Ok((row.get("number")?, row.get("key")?, get_u64(row, "size")?)),
    )?;
    for &(number, key, size) in &expired {
        payloads::erase(tx, number, size)?;
        tx.execute("DELETE FROM webhook_inbox_receipts WHERE key = ?", [key])?;
        tx.execute("DELETE FROM webhook_outcomes WHERE number = ?", [number])?;
        tx.execute("DELETE FROM webhook_history WHERE number = ?", [number])?;
    }
    Ok(expired.len() as u64)
}
