//! One batch of changes to inline receipts.

use std::time::Duration;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::batches::column;
use super::database::Database;
use crate::error::BoxError;
use crate::store::sql::micros;
use crate::store::{Claim, Digest, Lease, Receipt, State, StoreError};

pub(super) struct Step {
    pub(super) receipt: Receipt,
    pub(super) token: i64,
    /// What the token's holder makes of the receipt; `None` for a claim.
    pub(super) state: Option<State>,
    pub(super) lease: Duration,
    pub(super) retention: Duration,
}

/// A holder's step is answered [`Claim::Granted`] when its token was good.
pub(super) async fn send(database: Database, steps: Vec<Step>) -> Result<Vec<Claim>, StoreError> {
    let read = |row: &Row| -> Result<Claim, BoxError> {
        match row.try_get(0)? {
            "duplicate" => Ok(Claim::Duplicate),
            "replay" => Ok(Claim::Replay),
            "granted" => {
                let lease = Lease {
                    key: Digest(row.try_get::<_, &[u8]>(1)?.try_into()?),
                    token: row.try_get(2)?,
                };
                Ok(Claim::Granted {
                    lease,
                    attempt: row.try_get::<_, i32>(3)?.cast_unsigned(),
                })
            }
            _ => Ok(Claim::InProgress),
        }
    };
    database
        .map(
            "SELECT verdict, held_key, held_token, attempt FROM tower_webhook.step_receipts($1, $2, $3, $4, $5, $6) ORDER BY step",
            &[
                (&column(&steps, |step| &step.receipt.key.0[..]), Type::BYTEA_ARRAY),
                (&column(&steps, |step| step.receipt.fingerprint.as_ref().map(|digest| &digest.0[..])), Type::BYTEA_ARRAY),
                (&column(&steps, |step| step.token), Type::INT8_ARRAY),
                (&column(&steps, |step| step.state.map(State::name)), Type::TEXT_ARRAY),
                (&column(&steps, |step| micros(step.lease)), Type::INT8_ARRAY),
                (&column(&steps, |step| micros(step.retention)), Type::INT8_ARRAY),
            ],
            read,
        )
        .await
}
