//! One server or a cluster, whichever the URL leads to.

use std::time::Duration;

use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{Client, Cmd, InfoDict, Pipeline, RedisFuture, RedisResult, Value};

use crate::store::STORE_TIMEOUT;

/// Both kinds share one socket among all requests and reconnect by themselves.
#[derive(Clone)]
pub(super) enum Connection {
    Single(ConnectionManager),
    Cluster(ClusterConnection),
}

impl Connection {
    pub(super) async fn open(url: &str) -> RedisResult<Self> {
        if url.starts_with("rediss:") || url.starts_with("valkeys:") {
            // The redis crate takes only the process's provider. One that the application has chosen stays.
            rustls::crypto::aws_lc_rs::default_provider()
                .install_default()
                .ok();
        }
        // Few retries, so that an outage is answered at once; the next request tries again.
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(1)
            .set_max_delay(Duration::from_millis(200))
            .set_connection_timeout(Some(STORE_TIMEOUT))
            .set_response_timeout(Some(STORE_TIMEOUT));
        let mut single = ConnectionManager::new_with_config(Client::open(url)?, config).await?;

        // `INFO` works on managed servers, where `CONFIG` is often withheld.
        let info: InfoDict = redis::cmd("INFO").query_async(&mut single).await?;
        if let Some(policy) = info
            .get::<String>("maxmemory_policy")
            .filter(|policy| policy != "noeviction")
        {
            tracing::warn!(
                policy,
                "Redis may evict receipts, and their deliveries can then run again; set maxmemory-policy to noeviction"
            );
        }
        if info.get::<u8>("cluster_enabled") != Some(1) {
            return Ok(Self::Single(single));
        }
        let cluster = ClusterClient::builder([url])
            .connection_timeout(STORE_TIMEOUT)
            .response_timeout(STORE_TIMEOUT)
            .build()?;
        cluster.get_async_connection().await.map(Self::Cluster)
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
