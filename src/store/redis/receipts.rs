//! Calls the Lua scripts that claim and update a receipt.

use std::fmt;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use redis::{FromRedisValue, Script};
use tokio::runtime::Handle;

use super::request::{Request, redis_key};
use super::router::Router;
use super::startup;
use crate::store::{
    Claim, Digest, Lease, Receipt, ReceiptStore, STORE_TIMEOUT, State, StoreError, Terms,
    fresh_token, retry,
};

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static RELEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("release.lua")));
static UPDATE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("update.lua")));

/// About 300 years, which Lua's numbers still hold exactly.
const MAX_MILLIS: u128 = 10_u128.pow(13);

/// Tells `update.lua` to leave a receipt's time to live as it is.
const KEEP_TTL: u64 = 0;

/// How long to keep trying to release an abandoned claim.
const RELEASE_LIMIT: Duration = Duration::from_secs(60);

/// Keeps inline receipts in Redis or Valkey, on a single server or a cluster.
///
/// Its keys start with `webhook:`. Each call takes one round trip, and leases are measured by the
/// server's clock. Receipts are only as durable as the server's configuration makes them, so this
/// store offers no inbox.
///
/// The store keeps one connection to each server that it uses. If that connection is lost, stays
/// silent for 2.5 seconds or leads to a server that has become a replica, the store connects again.
/// A call keeps trying for up to 8 seconds.
#[derive(Clone)]
pub struct RedisStore {
    router: Arc<Router>,
}

impl RedisStore {
    /// Connects to a primary, or to any node of a cluster.
    ///
    /// The URL is read as redis-cli reads it: `redis://[[USER:]PASSWORD@]HOST[:PORT][/DATABASE]`.
    /// The scheme can also be `valkey`, or `rediss` or `valkeys` for TLS. For a Unix socket, write
    /// `redis+unix:///PATH?user=USER&pass=PASSWORD&db=DATABASE`. If the URL has no password, it is
    /// taken from the variable `VALKEYCLI_AUTH` or `REDISCLI_AUTH`.
    ///
    /// For TLS, first install a default rustls crypto provider, with
    /// `CryptoProvider::install_default`. The server's certificate is always checked.
    ///
    /// Logs a warning if the server is configured to evict keys and the user may run `INFO`.
    ///
    /// # Errors
    ///
    /// Returns an error if the server cannot be reached, is a Sentinel or a replica outside a
    /// cluster, or does not let the user run the store's scripts.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        let router = startup::connect(url)
            .await
            .map_err(|error| error.context("cannot use Redis"))?;
        Ok(Self {
            router: Arc::new(router),
        })
    }

    async fn call<T: FromRedisValue>(&self, request: &Request) -> Result<T, StoreError> {
        retry(STORE_TIMEOUT, || self.router.send(request)).await
    }

    async fn update(
        &self,
        lease: Lease,
        state: State,
        extension: Duration,
        ttl_millis: u64,
    ) -> Result<bool, StoreError> {
        let request = Request::script(&UPDATE, lease.key, None)
            .arg(lease.token)
            .arg(state.name())
            .arg(millis(extension))
            .arg(ttl_millis);
        let reply: String = self.call(&request).await?;

        // Completing or failing a receipt uses its token up. If the reply to that was lost, the
        // next try finds the new state and no token.
        let was_recorded_earlier =
            request.is_in_doubt() && state != State::Processing && reply == state.name();
        Ok(reply == "updated" || was_recorded_earlier)
    }
}

#[async_trait]
impl ReceiptStore for RedisStore {
    async fn claim(&self, receipt: Receipt, terms: Terms) -> Result<Claim, StoreError> {
        let token = fresh_token()?;
        let request = Request::script(&CLAIM, receipt.key, receipt.fingerprint)
            .arg(token)
            .arg(millis(terms.lease))
            .arg(ttl_millis(terms.lease, terms.retention));

        let mut pending = PendingClaim {
            router: &self.router,
            request: &request,
            receipt,
            token,
            is_answered: false,
        };
        let (verdict, claimed_key, attempt): (String, String, u32) = self.call(&request).await?;
        pending.is_answered = true;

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
        let request = Request::command(key, redis::cmd("HGET"))
            .arg(redis_key(key))
            .arg("state");
        let state: Option<String> = self.call(&request).await?;
        Ok(state.as_deref() == Some(State::Completed.name()))
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").finish_non_exhaustive()
    }
}

/// Releases a claim in the background if it fails or is cancelled after it has been sent.
///
/// The server may have granted it all the same. Redeliveries would then be refused until a lease
/// that nobody holds had run out.
struct PendingClaim<'a> {
    router: &'a Arc<Router>,
    request: &'a Request,
    receipt: Receipt,
    token: i64,
    is_answered: bool,
}

impl Drop for PendingClaim<'_> {
    fn drop(&mut self) {
        if !self.is_answered
            && self.request.is_in_doubt()
            && let Ok(runtime) = Handle::try_current()
        {
            let router = Arc::downgrade(self.router);
            runtime.spawn(release(router, self.receipt, self.token));
        }
    }
}

/// The router is held weakly, so that dropping the store closes its connections.
async fn release(router: Weak<Router>, receipt: Receipt, token: i64) {
    let request = Request::script(&RELEASE, receipt.key, receipt.fingerprint).arg(token);
    let released = retry(RELEASE_LIMIT, || async {
        match router.upgrade() {
            Some(router) => router.send(&request).await,
            None => Ok(()),
        }
    });
    if let Err(error) = released.await {
        error.report();
    }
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
