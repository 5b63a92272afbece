//! [`ReceiptStore`] for SQLite.

use std::time::Duration;

use async_trait::async_trait;
use rusqlite::named_params;

use super::matches::{self, Matched, Table};
use super::store::SqliteStore;
use super::transaction::Transaction;
use crate::store::sql::micros;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, State, StoreError, Terms, fresh_token,
};

/// One insert in this many also deletes up to 128 expired receipts, so that no background task
/// is needed.
const INSERTS_PER_CLEANUP: i64 = 32;

#[async_trait]
impl ReceiptStore for SqliteStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let token = fresh_token()?;
        self.write(move |tx| claim(tx, receipt, token, terms)).await
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        let retention = Some(terms.retention);
        self.write(move |tx| update(tx, lease, State::Processing, terms.lease, retention))
            .await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        let retention = Some(terms.retention);
        self.write(move |tx| update(tx, lease, State::Completed, Duration::ZERO, retention))
            .await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.write(move |tx| update(tx, lease, State::Failed, Duration::ZERO, None))
            .await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        let receipt = Receipt::new(key, None);
        let matched = self
            .write(move |tx| matches::find(tx, receipt, Table::Receipts))
            .await?;
        Ok(matches!(matched, Matched::FinishedByKey))
    }
}

fn claim(
    tx: Transaction<'_>,
    receipt: Receipt,
    token: i64,
    terms: Terms,
) -> rusqlite::Result<Claim> {
    match matches::find(tx, receipt, Table::Receipts)? {
        Matched::FinishedByKey => Ok(Claim::Duplicate),
        Matched::FinishedByFingerprint => Ok(Claim::Replay),
        Matched::Unfinished(found) if found.is_running => Ok(Claim::InProgress),
        Matched::Unfinished(found) => claim_again(tx, found.number, token, terms),
        Matched::Nothing => insert(tx, receipt, token, terms),
    }
}

fn insert(
    tx: Transaction<'_>,
    receipt: Receipt,
    token: i64,
    terms: Terms,
) -> rusqlite::Result<Claim> {
    tx.execute(
        "INSERT INTO webhook_receipts
             (key, fingerprint, state, attempts, token, lease_ends, expires_at)
         VALUES
             (:key, :fingerprint, 'processing', 1, :token, :lease_ends, :lease_ends + :retention)",
        named_params! {
            ":key": receipt.key.0,
            ":fingerprint": receipt.fingerprint.map(|digest| digest.0),
            ":token": token,
            ":lease_ends": tx.now + micros(terms.lease),
            ":retention": micros(terms.retention),
        },
    )?;
    if tx.connection.last_insert_rowid() % INSERTS_PER_CLEANUP == 0 {
        tx.execute(
            "DELETE FROM webhook_receipts WHERE number IN (
                 SELECT number FROM webhook_receipts WHERE expires_at < :now LIMIT 128
             )",
            named_params! { ":now": tx.now },
        )?;
    }
    Ok(Claim::Granted {
        lease: Lease::new(receipt.key, token),
        attempt: 1,
    })
}

fn claim_again(
    tx: Transaction<'_>,
    number: i64,
    token: i64,
    terms: Terms,
) -> rusqlite::Result<Claim> {
    tx.query_row(
        "UPDATE webhook_receipts
         SET state = 'processing', attempts = attempts + 1, token = :token,
             lease_ends = :lease_ends, expires_at = :lease_ends + :retention
         WHERE number = :number
         RETURNING key, attempts",
        named_params! {
            ":number": number,
            ":token": token,
            ":lease_ends": tx.now + micros(terms.lease),
            ":retention": micros(terms.retention),
        },
        |row| {
            Ok(Claim::Granted {
                lease: Lease::new(Digest(row.get("key")?), token),
                attempt: row.get("attempts")?,
            })
        },
    )
}

/// Renews, completes or fails a receipt, and returns whether the token was valid.
///
/// Only a renewal keeps the token. Without a `retention`, the receipt's expiry stays as it is.
fn update(
    tx: Transaction<'_>,
    lease: Lease,
    state: State,
    extension: Duration,
    retention: Option<Duration>,
) -> rusqlite::Result<bool> {
    let changed = tx.execute(
        "UPDATE webhook_receipts
         SET state = :state, token = iif(:state = 'processing', token, NULL),
             lease_ends = :lease_ends, expires_at = coalesce(:lease_ends + :retention, expires_at)
         WHERE key = :key AND token = :token",
        named_params! {
            ":key": lease.key.0,
            ":token": lease.token,
            ":state": state.name(),
            ":lease_ends": tx.now + micros(extension),
            ":retention": retention.map(micros),
        },
    )?;
    Ok(changed == 1)
}
