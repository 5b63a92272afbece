//! [`ReceiptStore`] for PostgreSQL.

use std::time::Duration;

use async_trait::async_trait;

use super::driver::{Param, Row};
use super::receipt_batch::ReceiptChange;
use super::rows::{bytea, only};
use super::store::PostgresStore;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, STORE_TIMEOUT, State, StoreError, Terms,
    fresh_token, retry,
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
        // Every try has the same token, so a claim whose answer was lost is granted again.
        retry(STORE_TIMEOUT, || self.receipt_changes.call(change, 0)).await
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
        self.look_up(key).await?.flag("is_finished")
    }
}

impl PostgresStore {
    /// Returns a row with the columns `is_finished` and `is_in_inbox`.
    pub(super) async fn look_up(&self, key: Digest) -> Result<Box<dyn Row>, StoreError> {
        let sql = "SELECT * FROM tower_webhook.look_up($1, $2)";
        only(
            self.database
                .call(sql, vec![Param::Bytes(bytea(&key))])
                .await?,
        )
    }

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
