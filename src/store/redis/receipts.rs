//! Calls the Lua scripts that claim and update a receipt.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use redis::{RedisError, Script};

use super::connection::Connection;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, State, StoreError, StoreErrorKind, Terms,
    fresh_token,
};

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static UPDATE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("update.lua")));

/// About 300 years, which Lua's numbers still hold exactly.
const MAX_MILLIS: u128 = 10_u128.pow(13);

/// Tells `update.lua` to leave a receipt's time to live as it is.
const KEEP_TTL: u64 = 0;

/// Keeps inline receipts in Redis or Valkey, on a single server or a cluster.
///
/// Its keys start with `webhook:`. Each call takes one round trip, and leases are measured by the
/// server's clock. Receipts are only as durable as the server's configuration makes them, so this
/// store offers no inbox.
#[derive(Clone)]
pub struct RedisStore {
    connection: Connection,
}

impl RedisStore {
    /// Connects to a `redis://` or `rediss://` URL. For a cluster, give the URL of any node.
    ///
    /// For `rediss://`, first install a default rustls crypto provider, with
    /// `CryptoProvider::install_default`. This returns an error if there is none.
    ///
    /// Logs a warning if the server is configured to evict keys.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        let connection = Connection::open(url)
            .await
            .map_err(|error| store_error(error).context("cannot use Redis"))?;
        Ok(Self { connection })
    }

    async fn update(
        &self,
        lease: Lease,
        state: State,
        extension: Duration,
        ttl_millis: u64,
    ) -> Result<bool, StoreError> {
        UPDATE
            .key(redis_key(lease.key))
            .arg(lease.token)
            .arg(state.name())
            .arg(millis(extension))
            .arg(ttl_millis)
            .invoke_async(&mut self.connection.clone())
            .await
            .map_err(store_error)
    }
}

#[async_trait]
impl ReceiptStore for RedisStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let token = fresh_token()?;
        let mut claim = CLAIM.key(redis_key(receipt.key));
        claim
            .key(receipt.fingerprint.map(redis_key))
            .arg(token)
            .arg(millis(terms.lease))
            .arg(ttl_millis(terms.lease, terms.retention));

        let mut connection = self.connection.clone();
        let reply = match claim.invoke_async(&mut connection).await {
            // A server may close an idle connection, and that should not cost a delivery.
            Err(error) if error.is_connection_dropped() || error.is_connection_refusal() => {
                claim.invoke_async(&mut connection).await
            }
            reply => reply,
        };
        let (verdict, claimed_key, attempt): (String, String, u32) = reply.map_err(store_error)?;
        Ok(match verdict.as_str() {
            "duplicate" => Claim::Duplicate,
            "replay" => Claim::Replay,
            "in progress" => Claim::InProgress,
            _ => Claim::Granted {
                lease: Lease::new(parse_redis_key(&claimed_key)?, token),
                attempt,
            },
        })
    }

    async fn renew(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        let ttl = ttl_millis(terms.lease, terms.retention);
        self.update(lease, State::Processing, terms.lease, ttl)
            .await
    }

    async fn complete(&self, lease: Lease, terms: Terms) -> Result<bool, StoreError> {
        let ttl = ttl_millis(Duration::ZERO, terms.retention);
        self.update(lease, State::Completed, Duration::ZERO, ttl)
            .await
    }

    async fn fail(&self, lease: Lease) -> Result<bool, StoreError> {
        self.update(lease, State::Failed, Duration::ZERO, KEEP_TTL)
            .await
    }

    async fn is_completed(&self, key: Digest) -> Result<bool, StoreError> {
        let state: Option<String> = redis::cmd("HGET")
            .arg(redis_key(key))
            .arg("state")
            .query_async(&mut self.connection.clone())
            .await
            .map_err(store_error)?;
        Ok(state.as_deref() == Some(State::Completed.name()))
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").finish_non_exhaustive()
    }
}

/// The digests of one receipt share their first two bytes. Using those as the hash tag keeps the
/// receipt's keys in one cluster slot.
fn redis_key(digest: Digest) -> String {
    let [first, second, ..] = digest.0;
    format!("webhook:{{{first:02x}{second:02x}}}{digest}")
}

fn parse_redis_key(key: &str) -> Result<Digest, StoreError> {
    let (_, hex) = key.rsplit_once('}').unwrap_or_default();
    let bytes = const_hex::decode_to_array(hex).map_err(StoreError::new)?;
    Ok(Digest(bytes))
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().min(MAX_MILLIS) as u64
}

/// At least 1, because Redis refuses a time to live of zero.
fn ttl_millis(lease: Duration, retention: Duration) -> u64 {
    millis(lease.saturating_add(retention)).max(1)
}

fn store_error(error: RedisError) -> StoreError {
    if error.is_timeout() {
        return StoreError::new(error).with_kind(StoreErrorKind::Timeout);
    }
    StoreError::new(error)
}
