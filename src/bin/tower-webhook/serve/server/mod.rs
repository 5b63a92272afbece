//! An HTTP/1.1 and HTTP/2 server that can face the internet.
//!
//! The layers bound what requests hold. This bounds what only a server can: connections, streams,
//! headers and idle time.

mod activity;
mod connection;
mod table;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tower_webhook::BoxError;

pub use self::activity::RequestBody;
use self::table::Table;
use crate::output::STDERR;

/// Connections that the kernel holds while the server makes room for them.
const BACKLOG: u32 = 4096;

/// GitHub has given up on a request by then.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Answers the server's requests.
pub trait Responder: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;

    fn respond(
        self: Arc<Self>,
        request: Request<RequestBody>,
    ) -> impl Future<Output = Response<Self::Body>> + Send + 'static;
}

/// Binds `addr`, and prints the URL of `path` there.
pub async fn listen(addr: &str, path: &str) -> Result<TcpListener> {
    let listener = bind_any(addr)
        .await
        .with_context(|| format!("cannot listen on {addr}"))?;
    STDERR.write_or_drop(format!(
        "listening on http://{}{path}\n",
        listener.local_addr()?
    ));
    Ok(listener)
}

/// Serves until `stop` resolves, and then until the senders that have connected are answered.
pub async fn serve(
    listener: TcpListener,
    max_connections: usize,
    responder: impl Responder,
    stop: impl Future,
) {
    let responder = Arc::new(responder);
    let table = Table::new(max_connections);
    let start = async |stream: TcpStream, peer: SocketAddr| {
        let slot = table.admit().await;
        tokio::spawn(connection::serve(stream, peer, slot, responder.clone()));
    };

    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! {
            biased;
            _ = &mut stop => break,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, peer)) => start(stream, peer).await,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }

    table.stop();
    let finish = async {
        // Closing the listener would reset the connections that the kernel has already accepted.
        if let Ok(listener) = listener.into_std() {
            for _ in 0..BACKLOG {
                let Ok((stream, peer)) = accept_now(&listener) else {
                    break;
                };
                start(stream, peer).await;
            }
        }
        table.empty().await;
    };
    if timeout(STOP_TIMEOUT, finish).await.is_err() {
        tracing::warn!("stopping with connections still open");
    }
}

/// How many connections a receiver may hold. It raises the limit on file descriptors if it can.
pub fn max_connections() -> usize {
    const WANTED: usize = 1024;
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit, setrlimit};

        /// The runtime, the store and the listeners need about this many.
        const RESERVED: u64 = 64;
        const NEEDED: u64 = 4 * WANTED as u64;

        let mut limit = getrlimit(Resource::Nofile);
        if limit.current.is_some_and(|current| current < NEEDED) {
            limit.current = Some(limit.maximum.unwrap_or(NEEDED).min(NEEDED));
            // If this is not allowed, the limit that is read below still holds.
            let _ = setrlimit(Resource::Nofile, limit);
        }
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(NEEDED);
        // A quarter is left for forwarding.
        let available = descriptors.min(NEEDED).saturating_sub(RESERVED) / 4 * 3;
        (available as usize).clamp(8, WANTED)
    }
    #[cfg(not(unix))]
    WANTED
}

/// Binds the first address of a name that can be bound.
async fn bind_any(addr: &str) -> std::io::Result<TcpListener> {
    let mut result = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for addr in tokio::net::lookup_host(addr).await? {
        result = bind(addr);
        if result.is_ok() {
            break;
        }
    }
    result
}

/// `TcpListener::bind` has no way to set the backlog.
fn bind(addr: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = match addr {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(addr)?;
    socket.listen(BACKLOG)
}

/// Returns an error if no connection is waiting.
fn accept_now(listener: &std::net::TcpListener) -> std::io::Result<(TcpStream, SocketAddr)> {
    let (stream, peer) = listener.accept()?;
    stream.set_nonblocking(true)?;
    Ok((TcpStream::from_std(stream)?, peer))
}
