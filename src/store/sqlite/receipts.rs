//! [`ReceiptStore`] for SQLite.

use std::time::Duration;

use async_trait::async_trait;
use rusqlite::named_params;

use super::error::Result;
use super::matches::{self, Match, Matched, Table};
use super::store::SqliteStore;
use super::transaction::Transaction;
use super::{clock, disk};
use crate::store::sql::micros;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, STORE_TIMEOUT, State, StoreError, StoreErrorKind,
    Terms, fresh_token, retry,
};

/// One insert in this many also deletes up to 128 expired receipts, so that no background task
/// is needed.
const INSERTS_PER_CLEANUP: i64 = 32;

#[async_trait]
impl ReceiptStore for SqliteStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let token = fresh_token()?;
        let try_claim = || self.write(move |tx| claim(tx, receipt, token, terms));
        match retry(STORE_TIMEOUT, try_claim).await {
            // Only inserts delete expired receipts, so a full disk would otherwise stay full.
            Err(error) if error.kind() == StoreErrorKind::Full => {
                self.write(delete_expired).await?;
                try_claim().await
            }
            result => result,
        }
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
            .write(move |tx| matches::find(tx, receipt, Table::Inline))
            .await?;
        Ok(matches!(matched, Matched::FinishedByKey))
    }
}

fn claim(tx: &Transaction<'_>, receipt: Receipt, token: i64, terms: Terms) -> Result<Claim> {
    match matches::find(tx, receipt, Table::Inline)? {
        Matched::FinishedByKey => Ok(Claim::Duplicate),
        Matched::FinishedByFingerprint => Ok(Claim::Replay),
        Matched::Unfinished(found) if found.token == Some(token) => grant(tx, found.number, token),
        Matched::Unfinished(found) if found.is_running => {
            shorten_lease(tx, &found, terms)?;
            Ok(Claim::InProgress)
        }
        Matched::Unfinished(found) => claim_again(tx, found.number, token, terms),
        Matched::Nothing => insert(tx, receipt, token, terms),
    }
}

fn insert(tx: &Transaction<'_>, receipt: Receipt, token: i64, terms: Terms) -> Result<Claim> {
    disk::spend_on_storing(tx, 0)?;
    tx.execute(
        "INSERT INTO webhook_receipts
             (key, fingerprint, state, attempts, token, lease_ends, expires_at)
         VALUES (
             :key, :fingerprint, 'processing', 1, :token, :lease_ends,
             max(:lease_ends, (SELECT trusted_at FROM webhook_clock)) + :retention
         )",
        named_params! {
            ":key": receipt.key.0,
            ":fingerprint": receipt.fingerprint.map(|digest| digest.0),
            ":token": token,
            ":lease_ends": tx.now + micros(terms.lease),
            ":retention": micros(terms.retention),
        },
    )?;
    if tx.connection.last_insert_rowid() % INSERTS_PER_CLEANUP == 0 {
        delete_expired(tx)?;
    }
    Ok(Claim::Granted {
        lease: Lease::new(receipt.key, token),
        attempt: 1,
    })
}

fn delete_expired(tx: &Transaction<'_>) -> Result<()> {
    tx.execute(
        "DELETE FROM webhook_receipts WHERE number IN (
             SELECT number FROM webhook_receipts WHERE expires_at < ? LIMIT 128
         )",
        [clock::trusted_now(tx)?],
    )?;
    Ok(())
}

fn claim_again(tx: &Transaction<'_>, number: i64, token: i64, terms: Terms) -> Result<Claim> {
    tx.execute(
        "UPDATE webhook_receipts
         SET state = 'processing', attempts = attempts + 1, token = :token,
             lease_ends = :lease_ends,
             expires_at = max(:lease_ends, (SELECT trusted_at FROM webhook_clock)) + :retention
         WHERE number = :number",
        named_params! {
            ":number": number,
            ":token": token,
            ":lease_ends": tx.now + micros(terms.lease),
            ":retention": micros(terms.retention),
        },
    )?;
    grant(tx, number, token)
}

/// Returns the claim on a receipt that has this token.
fn grant(tx: &Transaction<'_>, number: i64, token: i64) -> Result<Claim> {
    tx.query_row(
        "SELECT key, attempts FROM webhook_receipts WHERE number = ?",
        [number],
        |row| {
            Ok(Claim::Granted {
                lease: Lease::new(Digest(row.get("key")?), token),
                attempt: row.get("attempts")?,
            })
        },
    )
}

/// Shortens a lease that was granted while the clock was ahead, so that it can expire.
fn shorten_lease(tx: &Transaction<'_>, found: &Match, terms: Terms) -> Result<()> {
    let lease_ends = tx.now + micros(terms.lease);
    if found.lease_ends > Some(lease_ends + micros(clock::FAR_AHEAD)) {
        tx.execute(
            "UPDATE webhook_receipts SET lease_ends = :lease_ends WHERE number = :number",
            named_params! { ":number": found.number, ":lease_ends": lease_ends },
        )?;
    }
    Ok(())
}

/// Renews, completes or fails a receipt, and returns whether the token was valid.
///
/// Only a renewal keeps the token. Without a `retention`, the receipt's expiry stays as it is.
fn update(
    tx: &Transaction<'_>,
    lease: Lease,
    state: State,
    extension: Duration,
    retention: Option<Duration>,
) -> Result<bool> {
    let changed = tx.execute(
        "UPDATE webhook_receipts
         SET state = :state, token = iif(:state = 'processing', token, NULL),
             lease_ends = :lease_ends,
             expires_at = coalesce(
                 max(:lease_ends, (SELECT trusted_at FROM webhook_clock)) + :retention,
                 expires_at
             )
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
