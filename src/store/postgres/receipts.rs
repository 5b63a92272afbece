use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::types::Type;

use super::store::PostgresStore;
use crate::store::sql::micros;
use crate::store::{Claim, Digest, Lease, Receipt, ReceiptStore, State, StoreError, Terms, fresh_token};

#[async_trait]
impl ReceiptStore for PostgresStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let (token, fingerprint) = (fresh_token()?, receipt.fingerprint.as_ref().map(|digest| &digest.0[..]));
        let claims = self
            .database
            .map(
                "SELECT * FROM tower_webhook.claim_receipt($1, $2, $3, $4, $5)",
                &[
                    (&&receipt.key.0[..], Type::BYTEA),
                    (&fingerprint, Type::BYTEA),
                    (&token, Type::INT8),
                    (&micros(terms.lease), Type::INT8),
                    (&micros(terms.retention), Type::INT8),
                ],
                |row| match row.try_get(0)? {
                    "duplicate" => Ok(Claim::Duplicate),
                    "replay" => Ok(Claim::Replay),
                    "in progress" => Ok(Claim::InProgress),
                    _ => {
                        let lease = Lease { key: Digest(row.try_get::<_, &[u8]>(1)?.try_into()?), token };
                        Ok(Claim::Granted { lease, attempt: row.try_get::<_, i32>(2)?.cast_unsigned() })
                    }
                },
            )
            .await?;
        claims.first().copied().ok_or_else(|| StoreError::new("no row came back"))
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.update(lease, State::Processing, terms.lease, terms.retention).await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.update(lease, State::Completed, Duration::ZERO, terms.retention).await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.update(lease, State::Failed, Duration::ZERO, Duration::ZERO).await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        self.database
            .value("SELECT tower_webhook.suppression($1, NULL) IS NOT NULL", &[(&&key.0[..], Type::BYTEA)])
            .await
    }
}

impl PostgresStore {
    async fn update(
        &self,
        held: Lease,
        state: State,
        lease: Duration,
        retention: Duration,
    ) -> Result<bool, StoreError> {
        self.database
            .value(
                "SELECT tower_webhook.update_receipt($1, $2, $3, $4, $5)",
                &[
                    (&&held.key.0[..], Type::BYTEA),
                    (&held.token, Type::INT8),
                    (&state.name(), Type::TEXT),
                    (&micros(lease), Type::INT8),
                    (&micros(retention), Type::INT8),
                ],
            )
            .await
    }
}
