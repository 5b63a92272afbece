//! One connection to one server, which all requests share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisResult, Value};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::error::{is_temporary, store_error};
use super::lock;
use super::request::Request;
use crate::store::{StoreError, StoreErrorKind};

/// How long a server may stay silent. It leaves time for two more tries within the store timeout.
const SILENCE_LIMIT: Duration = Duration::from_millis(2500);

/// The nodes of the cluster, according to the last one that was connected to. It stays empty for a
/// single server.
pub(super) type Members = Arc<Mutex<Vec<ConnectionAddr>>>;

/// Connects when it is first used, and never reconnects. Dropping it closes the socket.
pub(super) struct Connection {
    pub(super) address: ConnectionAddr,
    socket: Shared<BoxFuture<'static, Result<MultiplexedConnection, StoreError>>>,
    /// When the first request since the last reply started. It is kept here so that silence is
    /// noticed even if every caller gives up sooner than [`SILENCE_LIMIT`].
    waiting_since: Mutex<Option<Instant>>,
}

impl Connection {
    pub(super) fn new(info: ConnectionInfo, not_before: Instant, members: Members) -> Self {
        let address = info.addr().clone();
        let socket = async move {
            if Instant::now() < not_before {
                sleep_until(not_before).await;
            }
            open(info, &members).await
        };
        Self {
            address,
            socket: socket.boxed().shared(),
            waiting_since: Mutex::new(None),
        }
    }

    pub(super) async fn send(
        &self,
        request: &Request,
        is_asking: bool,
    ) -> Result<Value, StoreError> {
        let exchange = async {
            let mut socket = self.socket.clone().await?;
            let reply = request.send(&mut socket, is_asking).await;
            *lock(&self.waiting_since) = None;
            reply.map_err(store_error)
        };
        timeout_at(self.deadline(), exchange)
            .await
            .unwrap_or_else(|_elapsed| Err(StoreError::timeout(SILENCE_LIMIT)))
    }

    pub(super) fn has_failed_to_open(&self) -> bool {
        matches!(self.socket.peek(), Some(Err(_)))
    }

    /// The address of another node in this server's cluster. An empty host means this server's.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> ConnectionAddr {
        neighbour(&self.address, host, port)
    }

    fn deadline(&self) -> Instant {
        let mut waiting_since = lock(&self.waiting_since);
        *waiting_since.get_or_insert_with(Instant::now) + SILENCE_LIMIT
    }
}

async fn open(
    info: ConnectionInfo,
    members: &Members,
) -> Result<MultiplexedConnection, StoreError> {
    let address = info.addr().clone();
    let mut socket = connect(info).await.map_err(store_error)?;

    let server = hello(&mut socket).await.map_err(store_error)?;
    match (text(server.get("mode")), text(server.get("role"))) {
        ("sentinel", _) => Err(StoreError::message(
            "the server is a Sentinel, which holds no data; use an address that always leads to \
             the primary",
        )),
        ("standalone", "replica") => {
            let cause = "the server is a replica; use an address that always leads to the primary";
            Err(StoreError::message(cause).with_kind(StoreErrorKind::Unavailable))
        }
        ("standalone", _) => Ok(socket),
        _ => {
            // Redirections are enough to route by. The list only says who else can be asked.
            if let Ok(nodes) = cluster_nodes(&mut socket, &address).await {
                *lock(members) = nodes;
            }
            Ok(socket)
        }
    }
}

async fn connect(info: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    // Without lingering, the kernel does not deliver a closed connection's commands much later.
    let tcp = info.tcp_settings().clone().set_linger_time(Duration::ZERO);
    // The redis crate ignores the reply to its first command, `CLIENT SETINFO`. That reply is where
    // a server says why it refuses a connection.
    let settings = info.redis_settings().clone().set_skip_set_lib_name();
    let info = info.set_tcp_settings(tcp).set_redis_settings(settings);

    let without_timeouts = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    Client::open(info)?
        .get_multiplexed_async_connection_with_config(&without_timeouts)
        .await
}

/// Asks the server to describe itself. Unlike `INFO` and `ROLE`, every user may run `HELLO`.
async fn hello(socket: &mut MultiplexedConnection) -> RedisResult<HashMap<String, Value>> {
    match redis::cmd("HELLO").query_async(socket).await {
        // Proxies, and servers before version 6.2, may not know the command.
        Err(error) if matches!(error.code(), Some("ERR" | "NOPROTO")) && !is_temporary(&error) => {
            Ok(HashMap::new())
        }
        reply => reply,
    }
}

async fn cluster_nodes(
    socket: &mut MultiplexedConnection,
    asked: &ConnectionAddr,
) -> RedisResult<Vec<ConnectionAddr>> {
    let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER")
        .arg("SLOTS")
        .query_async(socket)
        .await?;
    let mut nodes = Vec::new();
    // A range lists its first and last slots, and then its nodes.
    for node in ranges.iter().flat_map(|range| range.iter().skip(2)) {
        if let Some([host, Value::Int(port), ..]) = node.as_sequence()
            && let Ok(port) = u16::try_from(*port)
        {
            let address = neighbour(asked, text(Some(host)), port);
            if !nodes.contains(&address) {
                nodes.push(address);
            }
        }
    }
    Ok(nodes)
}

fn neighbour(known: &ConnectionAddr, host: &str, port: u16) -> ConnectionAddr {
    let mut address = known.clone();
    match &mut address {
        // Changing a copy keeps TLS on.
        ConnectionAddr::Tcp(known_host, known_port)
        | ConnectionAddr::TcpTls {
            host: known_host,
            port: known_port,
            ..
        } => {
            if !host.is_empty() {
                host.clone_into(known_host);
            }
            *known_port = port;
            address
        }
        _ => ConnectionAddr::Tcp(host.to_owned(), port),
    }
}

/// Returns an empty string for anything that is not text.
fn text(value: Option<&Value>) -> &str {
    match value {
        Some(Value::BulkString(bytes)) => str::from_utf8(bytes).unwrap_or_default(),
        Some(Value::SimpleString(text)) => text,
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::redis::url;

    fn address(url: &str) -> ConnectionAddr {
        url::parse(url, None).unwrap().addr().clone()
    }

    #[test]
    fn a_neighbour_inherits_tls_and_a_missing_host() {
        for (known, host, expected) in [
            ("rediss://one:1", "two", "rediss://two:2"),
            ("rediss://one:1", "", "rediss://one:2"),
            ("redis://one:1", "::1", "redis://[::1]:2"),
        ] {
            assert_eq!(neighbour(&address(known), host, 2), address(expected));
        }
    }
}
