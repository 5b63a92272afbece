//! Applies a batch of changes to inline receipts in one statement.

use std::sync::Arc;
use std::time::Duration;

use super::batcher::Statement;
use super::database::Database;
use super::driver::{Param, Row};
use super::rows::{self, bytea};
use crate::store::sql::micros;
use crate::store::{Claim, Lease, Receipt, State, StoreError};

/// A claim, or an update by the holder of a lease.
#[derive(Clone, Copy)]
pub(super) struct ReceiptChange {
    pub(super) receipt: Receipt,
    pub(super) token: i64,
    /// The state that an update sets, or `None` for a claim.
    pub(super) state: Option<State>,
    pub(super) lease: Duration,
    pub(super) retention: Duration,
}

pub(super) struct ReceiptChanges(pub(super) Arc<Database>);

impl Statement for ReceiptChanges {
    type Item = ReceiptChange;
    /// The result of an update is [`Claim::Granted`] if its token was valid.
    type Output = Claim;

    async fn send(&self, changes: &[ReceiptChange]) -> Result<Vec<Claim>, StoreError> {
        let sql = "SELECT verdict, held_key, held_token, attempt
                   FROM tower_webhook.step_receipts($1, $2, $3, $4, $5, $6, $7)
                   ORDER BY step";
        let params = vec![
            Param::blobs(changes, |change| bytea(&change.receipt.key)),
            Param::blobs(changes, |change| {
                change.receipt.fingerprint.as_ref().map(bytea)
            }),
            Param::ints(changes, |change| change.token),
            Param::texts(changes, |change| change.state.map(State::name)),
            Param::ints(changes, |change| micros(change.lease)),
            Param::ints(changes, |change| micros(change.retention)),
        ];
        rows::each(self.0.call(sql, params).await?, read_claim)
    }
}

fn read_claim(row: &dyn Row) -> Result<Claim, StoreError> {
    Ok(match row.text("verdict")? {
        "duplicate" => Claim::Duplicate,
        "replay" => Claim::Replay,
        "granted" => Claim::Granted {
            lease: Lease::new(row.digest("held_key")?, row.int("held_token")?),
            attempt: row.count("attempt")?,
        },
        _ => Claim::InProgress,
    })
}
