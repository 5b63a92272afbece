use async_trait::async_trait;
use rusqlite::params;

use super::matches::{self, Matched};
use super::store::SqliteStore;
use crate::store::fresh_token;
use crate::store::sql::micros;
use crate::store::{Claim, Digest, Lease, Receipt, ReceiptStore, State, StoreError, Terms};

#[async_trait]
impl ReceiptStore for SqliteStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let token = fresh_token()?;
        self.write(move |step| {
            let (lease_ends, retention) = (step.now + micros(terms.lease), micros(terms.retention));
            let (key, attempt) = match matches::find(step, receipt, false)? {
                Matched::FinishedByKey => return Ok(Claim::Duplicate),
                Matched::FinishedByFingerprint => return Ok(Claim::Replay),
                Matched::Unfinished(found) if found.is_running => return Ok(Claim::InProgress),
                Matched::Unfinished(found) => step.row(
                    sql!("receipt_reclaim"),
                    [found.number, token, lease_ends, retention],
                    |row| Ok((Digest(row.get(0)?), row.get(1)?)),
                )?,
                Matched::Nothing => {
                    let fingerprint = receipt.fingerprint.map(|digest| digest.0);
                    step.execute(
                        sql!("receipt_insert"),
                        params![receipt.key.0, fingerprint, token, lease_ends, retention],
                    )?;
                    // Every 32nd new receipt makes way for up to 128 old ones, so retention needs no task.
                    if step.connection.last_insert_rowid() % 32 == 0 {
                        step.execute(sql!("receipt_expire"), [step.now])?;
                    }
                    (receipt.key, 1)
                }
            };
            Ok(Claim::Granted {
                lease: Lease { key, token },
                attempt,
            })
        })
        .await
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.update(
            lease,
            State::Processing,
            micros(terms.lease),
            Some(micros(terms.retention)),
        )
        .await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.update(lease, State::Completed, 0, Some(micros(terms.retention)))
            .await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.update(lease, State::Failed, 0, None).await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        let matched = self
            .write(move |step| {
                matches::find(
                    step,
                    Receipt {
                        key,
                        fingerprint: None,
                    },
                    false,
                )
            })
            .await?;
        Ok(matches!(matched, Matched::FinishedByKey))
    }
}

impl SqliteStore {
    async fn update(
        &self,
        lease: Lease,
        state: State,
        lease_micros: i64,
        retention_micros: Option<i64>,
    ) -> Result<bool, StoreError> {
        self.write(move |step| {
            let parameters = params![
                lease.key.0,
                lease.token,
                state.name(),
                step.now + lease_micros,
                retention_micros
            ];
            Ok(step.execute(sql!("receipt_update"), parameters)? == 1)
        })
        .await
    }
}
