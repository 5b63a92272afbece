//! Finds the deliveries that did arrive, although GitHub never saw the reply.

use std::sync::Arc;

use super::error::{RecoveryError, RecoveryErrorKind};
use super::report::Missed;
use crate::delivery::Scope;
use crate::inbox::Inbox;
use crate::provider::Provider;
use crate::store::{Digest, ReceiptStore, STORE_TIMEOUT, StoreError, timed};

/// Where the receiver keeps what it has received.
#[derive(Default)]
pub(super) struct Stores {
    pub(super) inbox: Option<Inbox>,
    /// A receiver's name, and the store of its inline receipts.
    pub(super) receipts: Option<(String, Arc<dyn ReceiptStore>)>,
    pub(super) tenant: Option<String>,
}

impl Stores {
    /// Returns whether the delivery is in the inbox, or has completed inline.
    pub(super) async fn contains(&self, missed: &Missed) -> Result<bool, RecoveryError> {
        let found = timed(STORE_TIMEOUT, self.look_up(missed)).await;
        found.map_err(|error| {
            RecoveryError::new(RecoveryErrorKind::Store, "the store failed", error)
        })
    }

    async fn look_up(&self, missed: &Missed) -> Result<bool, StoreError> {
        if let Some(inbox) = &self.inbox
            && inbox.store().holds(self.key(inbox.name(), missed)).await?
        {
            return Ok(true);
        }
        match &self.receipts {
            Some((receiver, store)) => store.is_completed(self.key(receiver, missed)).await,
            None => Ok(false),
        }
    }

    /// Returns the key under which this receiver would have stored the delivery.
    fn key(&self, receiver: &str, missed: &Missed) -> Digest {
        let github = Provider::github();
        let tenant = self.tenant.as_deref();
        Scope::new(receiver, github.name(), &missed.event, tenant)
            .key(&missed.guid, missed.installation)
    }
}
