//! A connection to one server or to a cluster, whichever the URL leads to.

use std::time::Duration;

use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    Client, Cmd, ConnectionAddr, ErrorKind, InfoDict, Pipeline, RedisError, RedisFuture,
    RedisResult, Value,
};
use rustls::crypto::CryptoProvider;

use crate::store::STORE_TIMEOUT;

const MAX_RECONNECT_DELAY: Duration = Duration::from_millis(200);

/// Both kinds share their sockets among all requests, and reconnect by themselves.
#[derive(Clone)]
pub(super) enum Connection {
    Single(ConnectionManager),
    Cluster(ClusterConnection),
}

impl Connection {
    pub(super) async fn open(url: &str) -> RedisResult<Self> {
        let client = Client::open(url)?;
        check_crypto_provider(&client)?;

        // One retry only, so that a request fails fast in an outage. The next one tries again.
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(1)
            .set_max_delay(MAX_RECONNECT_DELAY)
            .set_connection_timeout(Some(STORE_TIMEOUT))
            .set_response_timeout(Some(STORE_TIMEOUT));
        let mut single = ConnectionManager::new_with_config(client, config).await?;

        // `INFO` works on managed servers, which often forbid `CONFIG`.
        let info: InfoDict = redis::cmd("INFO").query_async(&mut single).await?;
        warn_of_eviction(&info);
        if info.get::<u8>("cluster_enabled") != Some(1) {
            return Ok(Self::Single(single));
        }

        let cluster = ClusterClient::builder([url])
            .connection_timeout(STORE_TIMEOUT)
            .response_timeout(STORE_TIMEOUT)
            .build()?;
        Ok(Self::Cluster(cluster.get_async_connection().await?))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Single(single) => single.req_packed_command(command),
            Self::Cluster(cluster) => cluster.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Single(single) => single.req_packed_commands(pipeline, offset, count),
            Self::Cluster(cluster) => cluster.req_packed_commands(pipeline, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Single(single) => single.get_db(),
            Self::Cluster(cluster) => cluster.get_db(),
        }
    }
}

/// Returns an error if the client uses TLS and the process has no default crypto provider.
///
/// The redis crate cannot be given a provider. It calls `ClientConfig::builder()`, which in that
/// case either installs a default for the whole process or panics.
fn check_crypto_provider(client: &Client) -> RedisResult<()> {
    let address = client.get_connection_info().addr();
    if matches!(address, ConnectionAddr::TcpTls { .. }) && CryptoProvider::get_default().is_none() {
        return Err(RedisError::from((
            ErrorKind::InvalidClientConfig,
            "TLS to Redis needs a default rustls crypto provider; run `cargo add rustls@0.23` and \
             call `rustls::crypto::aws_lc_rs::default_provider().install_default()`, or the same \
             for your own provider, before connecting",
        )));
    }
    Ok(())
}

fn warn_of_eviction(info: &InfoDict) {
    if let Some(policy) = info.get::<String>("maxmemory_policy")
        && policy != "noeviction"
    {
        tracing::warn!(
            policy,
            "Redis may evict receipts, and their deliveries can then run again; set \
             maxmemory-policy to noeviction"
        );
    }
}
