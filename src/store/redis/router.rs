//! Sends each request to the server that holds its keys, and replaces connections that fail.
//!
//! A single server is treated as a cluster that never redirects. The redis crate's own clients are
//! not used, because they keep a connection that has gone silent, and because its cluster client
//! holds up every shard while it waits for one frozen node.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, FromRedisValue, RedisError};
use tokio::time::Instant;

use super::connection::{Connection, Members};
use super::error::driver_error;
use super::lock;
use super::request::Request;
use crate::store::{StoreError, StoreErrorKind};

/// The pause after a failure, which keeps an outage from causing a flood of connections.
const RECONNECT_DELAY: Duration = Duration::from_millis(50);

/// Nodes can redirect in a circle while they disagree about a failover.
const MAX_REDIRECTS: usize = 4;

pub(super) struct Router {
    /// The server in the URL, and the settings for all connections.
    seed: ConnectionInfo,
    members: Members,
    routes: Mutex<Routes>,
}

struct Routes {
    /// At most one for each address.
    connections: Vec<Arc<Connection>>,
    /// The node that each hash tag was last redirected to.
    owners: HashMap<u16, ConnectionAddr>,
    /// The server for all other hash tags.
    default: ConnectionAddr,
    reconnect_at: Instant,
}

impl Router {
    pub(super) fn new(seed: ConnectionInfo) -> Self {
        let routes = Routes {
            connections: Vec::new(),
            owners: HashMap::new(),
            default: seed.addr().clone(),
            reconnect_at: Instant::now(),
        };
        Self {
            seed,
            members: Members::default(),
            routes: Mutex::new(routes),
        }
    }

    /// Makes one try. After an outage, the next one uses a new connection and a new DNS lookup.
    pub(super) async fn send<T: FromRedisValue>(&self, request: &Request) -> Result<T, StoreError> {
        let mut importing_node = None;
        for _ in 0..=MAX_REDIRECTS {
            let is_asking = importing_node.is_some();
            let connection = self.connection_for(request.tag, importing_node.take());
            let error = match connection.send(request, is_asking).await {
                Ok(reply) => return T::from_redis_value(reply).map_err(StoreError::new),
                Err(error) => error,
            };
            match driver_error(&error).and_then(|error| redirection(error, &connection)) {
                Some(Redirection::Moved(owner)) => {
                    let mut routes = lock(&self.routes);
                    routes.owners.insert(request.tag, owner);
                }
                Some(Redirection::Ask(node)) => importing_node = Some(node),
                None => {
                    if error.is_outage() || connection.has_failed_to_open() {
                        self.give_up(&connection);
                    }
                    return Err(error);
                }
            }
        }
        let error = StoreError::message("the cluster's nodes disagree about who holds a slot");
        Err(error.with_kind(StoreErrorKind::Unavailable))
    }

    /// Returns the connection to `node`, or else to the server that is thought to hold `tag`.
    fn connection_for(&self, tag: u16, node: Option<ConnectionAddr>) -> Arc<Connection> {
        let mut routes = lock(&self.routes);
        let address = node
            .as_ref()
            .or(routes.owners.get(&tag))
            .unwrap_or(&routes.default);
        let mut connections = routes.connections.iter();
        if let Some(connection) = connections.find(|open| open.address == *address) {
            return connection.clone();
        }

        let info = self.seed.clone().set_addr(address.clone());
        let connection = Connection::new(info, routes.reconnect_at, self.members.clone());
        let connection = Arc::new(connection);
        // Nodes that have left the cluster get no more requests, so nothing else would close these.
        let servers = self.known_servers();
        if servers.len() > 1 {
            routes
                .connections
                .retain(|open| servers.contains(&open.address));
        }
        routes.connections.push(connection.clone());
        connection
    }

    /// Stops using a connection. It closes once the requests that are waiting on it have ended.
    fn give_up(&self, failed: &Arc<Connection>) {
        let mut routes = lock(&self.routes);
        let mut connections = routes.connections.iter();
        let Some(index) = connections.position(|open| Arc::ptr_eq(open, failed)) else {
            // Another request has noticed first.
            return;
        };
        routes.connections.swap_remove(index);
        routes.reconnect_at = Instant::now() + RECONNECT_DELAY;

        // Another node will know whether a replica has taken over.
        routes.owners.retain(|_, owner| *owner != failed.address);
        if routes.default == failed.address {
            let mut servers = self.known_servers();
            let position = servers.iter().position(|server| *server == failed.address);
            let next = position.map_or(0, |position| (position + 1) % servers.len());
            routes.default = servers.swap_remove(next);
        }
    }

    /// The server in the URL, followed by the other nodes of its cluster.
    fn known_servers(&self) -> Vec<ConnectionAddr> {
        let seed = self.seed.addr();
        let members = lock(&self.members);
        let mut servers = vec![seed.clone()];
        servers.extend(members.iter().filter(|&node| node != seed).cloned());
        servers
    }
}

enum Redirection {
    /// The slot belongs to this node.
    Moved(ConnectionAddr),
    /// The slot is on its way to this node, which already has this request's keys.
    Ask(ConnectionAddr),
}

fn redirection(error: &RedisError, from: &Connection) -> Option<Redirection> {
    let (endpoint, _slot) = error.redirect_node()?;
    let (host, port) = endpoint.rsplit_once(':')?;
    let node = from.neighbour(host.trim_matches(['[', ']']), port.parse().ok()?);
    if error.code() == Some("ASK") {
        Some(Redirection::Ask(node))
    } else {
        Some(Redirection::Moved(node))
    }
}
