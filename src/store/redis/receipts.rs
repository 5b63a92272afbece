use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use redis::Script;

use super::connection::Connection;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, State, StoreError, Terms, fresh_token,
};

/// Inline receipts in Redis or Valkey, single or clustered, under keys that start with `webhook:`.
///
/// Each step is one round trip, judged by the server's clock. Receipts are as durable as the server
/// is set up to be, which is why it offers no inbox.
#[derive(Clone)]
pub struct RedisStore(Connection);

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static UPDATE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("update.lua")));

impl RedisStore {
    /// Connects to a `redis://` or `rediss://` URL; for a cluster, that of any node. It warns if the server may evict keys.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Connection::open(url)
            .await
            .map(Self)
            .map_err(|error| StoreError::new(error).context("cannot use Redis"))
    }

    async fn update(
        &self,
        held: Lease,
        state: State,
        lease: Duration,
        time_to_live: u64,
    ) -> Result<bool, StoreError> {
        let mut update = UPDATE.key(name(held.key));
        update
            .arg(held.token)
            .arg(state.name())
            .arg(millis(lease))
            .arg(time_to_live);
        update
            .invoke_async(&mut self.0.clone())
            .await
            .map_err(StoreError::new)
    }
}

#[async_trait]
impl ReceiptStore for RedisStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let (token, mut connection, mut claim) =
            (fresh_token()?, self.0.clone(), CLAIM.key(name(receipt.key)));
        claim
            .key(receipt.fingerprint.map(name))
            .arg(token)
            .arg(millis(terms.lease))
            .arg(time_to_live(terms.lease, terms));
        let answer = match claim.invoke_async(&mut connection).await {
            // A server may close an idle connection, and that should not cost a delivery.
            Err(error) if error.is_connection_dropped() || error.is_connection_refusal() => {
                claim.invoke_async(&mut connection).await
            }
            answer => answer,
        };
        let (verdict, claimed, attempt): (String, String, u32) = answer.map_err(StoreError::new)?;
        match &*verdict {
            "duplicate" => Ok(Claim::Duplicate),
            "replay" => Ok(Claim::Replay),
            "in progress" => Ok(Claim::InProgress),
            _ => {
                let key =
                    const_hex::decode_to_array(claimed.rsplit('}').next().unwrap_or_default())
                        .map_err(StoreError::new)?;
                Ok(Claim::Granted {
                    lease: Lease {
                        key: Digest(key),
                        token,
                    },
                    attempt,
                })
            }
        }
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.update(
            lease,
            State::Processing,
            terms.lease,
            time_to_live(terms.lease, terms),
        )
        .await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        self.update(
            lease,
            State::Completed,
            Duration::ZERO,
            time_to_live(Duration::ZERO, terms),
        )
        .await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.update(lease, State::Failed, Duration::ZERO, 0).await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        let state: Option<String> = redis::cmd("HGET")
            .arg(name(key))
            .arg("state")
            .query_async(&mut self.0.clone())
            .await
            .map_err(StoreError::new)?;
        Ok(state.as_deref() == Some(State::Completed.name()))
    }
}

/// The hash tag is the part that digests of one receipt share.
fn name(digest: Digest) -> String {
    format!("webhook:{{{:02x}{:02x}}}{digest}", digest.0[0], digest.0[1])
}

/// Capped at about 300 years, which Lua's numbers still hold exactly.
fn millis(duration: Duration) -> u64 {
    duration.as_millis().min(10_u128.pow(13)) as u64
}

fn time_to_live(lease: Duration, terms: Terms) -> u64 {
    millis(lease.saturating_add(terms.retention)).max(1)
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").finish_non_exhaustive()
    }
}
