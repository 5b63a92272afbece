use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::types::Type;

use super::steps::Step;
use super::store::PostgresStore;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, State, StoreError, Terms, fresh_token,
};

#[async_trait]
impl ReceiptStore for PostgresStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let Terms { lease, retention } = terms;
        self.steps
            .call(
                Step {
                    receipt,
                    token: fresh_token()?,
                    state: None,
                    lease,
                    retention,
                },
                0,
            )
            .await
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
            .value(
                "SELECT tower_webhook.suppression($1, NULL) IS NOT NULL",
                &[(&&key.0[..], Type::BYTEA)],
            )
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
        let receipt = Receipt {
            key: held.key,
            fingerprint: None,
        };
        let step = Step {
            receipt,
            token: held.token,
            state: Some(state),
            lease,
            retention,
        };
        Ok(matches!(
            self.steps.call(step, 0).await?,
            Claim::Granted { .. }
        ))
    }
}
