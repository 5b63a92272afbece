//! Ordering keys.

use std::fmt;
use std::sync::Arc;

use crate::delivery::{Delivery, Identity, Scope};
use crate::store::Digest;

/// Gives each delivery an ordering key, for [`Inbox::order_by`](super::Inbox::order_by).
///
/// A delivery without a key runs in no particular order. Two tenants never share a key.
///
/// A delivery that waits for a retry blocks the later ones with its key. A dead letter does not,
/// and if it is replayed, it runs after those that are already waiting.
#[derive(Clone)]
pub struct OrderBy(Arc<KeyFn>);

type KeyFn = dyn Fn(&Delivery) -> Option<String> + Send + Sync;

impl OrderBy {
    /// Orders by repository. It uses the id where there is one, so a rename keeps the order.
    pub fn repository() -> Self {
        Self::key(|delivery| Some(identity_key(delivery, delivery.repository()?)))
    }

    /// Orders by the [owner](Delivery::owner).
    pub fn owner() -> Self {
        Self::key(|delivery| Some(identity_key(delivery, delivery.owner()?)))
    }

    /// Orders by a key of your own, such as a repository and the number of a pull request.
    pub fn key(key: impl Fn(&Delivery) -> Option<String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(key))
    }

    /// The hash of the delivery's key, which is what the store keeps.
    pub(super) fn digest(&self, inbox: &str, delivery: &Delivery) -> Option<Digest> {
        let key = (self.0)(delivery)?;
        let scope = Scope::new(inbox, "", "", delivery.tenant());
        Some(scope.ordering_key(&key))
    }
}

impl fmt::Debug for OrderBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OrderBy")
    }
}

/// Includes the sender's name, since two forges can give the same id to different things.
fn identity_key(delivery: &Delivery, identity: &Identity) -> String {
    format!("{}:{}", delivery.provider().name(), identity.stable_key())
}
