//! [`ReceiptStore`] for PostgreSQL.

use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::types::Type;

use super::receipt_batch::ReceiptChange;
use super::rows::bytea;
use super::store::PostgresStore;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, State, StoreError, Terms, fresh_token,
};

#[async_trait]
impl ReceiptStore for PostgresStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let change = ReceiptChange {
            receipt,
            token: fresh_token()?,
            state: None,
            lease: terms.lease,
            retention: terms.retention,
        };
        self.receipt_changes.call(change, 0).await
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.update(lease, State::Processing, terms.lease, terms.retention)
            .await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.update(lease, State::Completed, Duration::ZERO, terms.retention)
            .await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.update(lease, State::Failed, Duration::ZERO, Duration::ZERO)
            .await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        self.database
            .query_value(
                "SELECT tower_webhook.suppression($1, NULL) IS NOT NULL",
                &[(&bytea(&key), Type::BYTEA)],
            )
            .await
    }
}

impl PostgresStore {
    /// Returns whether the lease's token was valid.
    async fn update(
        &self,
        lease: Lease,
        state: State,
        extension: Duration,
        retention: Duration,
    ) -> Result<bool, StoreError> {
        let change = ReceiptChange {
            receipt: Receipt::new(lease.key, None),
            token: lease.token,
            state: Some(state),
            lease: extension,
            retention,
        };
        let claim = self.receipt_changes.call(change, 0).await?;
        Ok(matches!(claim, Claim::Granted { .. }))
    }
}
