//! Applies a batch of changes to inline receipts in one statement.

use std::time::Duration;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::batcher::column;
use super::database::Database;
use super::rows::{bytea, get_digest, get_u32};
use crate::error::BoxError;
use crate::store::sql::micros;
use crate::store::{Claim, Lease, Receipt, State, StoreError};

/// A claim, or an update by the holder of a lease.
pub(super) struct ReceiptChange {
    pub(super) receipt: Receipt,
    pub(super) token: i64,
    /// The state that an update sets, or `None` for a claim.
    pub(super) state: Option<State>,
    pub(super) lease: Duration,
    pub(super) retention: Duration,
}

/// The result of an update is [`Claim::Granted`] if its token was valid.
pub(super) async fn send(
    database: Database,
    changes: Vec<ReceiptChange>,
) -> Result<Vec<Claim>, StoreError> {
    let keys = column(&changes, |change| bytea(&change.receipt.key));
    let fingerprints = column(&changes, |change| {
        change.receipt.fingerprint.as_ref().map(bytea)
    });
    let tokens = column(&changes, |change| change.token);
    let states = column(&changes, |change| change.state.map(State::name));
    let leases = column(&changes, |change| micros(change.lease));
    let retentions = column(&changes, |change| micros(change.retention));
    database
        .query_map(
            "SELECT verdict, held_key, held_token, attempt
             FROM tower_webhook.step_receipts($1, $2, $3, $4, $5, $6)
             ORDER BY step",
            &[
                (&keys, Type::BYTEA_ARRAY),
                (&fingerprints, Type::BYTEA_ARRAY),
                (&tokens, Type::INT8_ARRAY),
                (&states, Type::TEXT_ARRAY),
                (&leases, Type::INT8_ARRAY),
                (&retentions, Type::INT8_ARRAY),
            ],
            read_claim,
        )
        .await
}

fn read_claim(row: &Row) -> Result<Claim, BoxError> {
    Ok(match row.try_get("verdict")? {
        "duplicate" => Claim::Duplicate,
        "replay" => Claim::Replay,
        "granted" => Claim::Granted {
            lease: Lease::new(get_digest(row, "held_key")?, row.try_get("held_token")?),
            attempt: get_u32(row, "attempt")?,
        },
        _ => Claim::InProgress,
    })
}
