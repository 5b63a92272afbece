//! A TCP proxy on loopback that fails in the ways that a network does.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::*;

/// Passes connections on to a server, until a test tells it to fail.
pub struct Proxy {
    port: ReservedPort,
    /// The task that owns the listener. There is none while the proxy refuses connections.
    listening: Option<JoinHandle<Infallible>>,
    shared: Arc<Shared>,
}

impl Proxy {
    pub async fn to(server: SocketAddr) -> Self {
        let mut proxy = Self {
            port: ReservedPort::new(),
            listening: None,
            shared: Arc::default(),
        };
        proxy.lead_to(server).await;
        proxy
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// Passes new connections on to `server`. Open ones stay where they are, as when a name moves.
    pub async fn lead_to(&mut self, server: SocketAddr) {
        const BACKLOG: u32 = 1024;

        self.refuse_requests().await;
        let listener = self.port.listen(BACKLOG);
        let accepting = accept(listener, server, self.shared.clone());
        self.listening = Some(tokio::spawn(accepting));
    }

    /// Refuses new connections, as a machine does whose server has stopped.
    pub async fn refuse_requests(&mut self) {
        if let Some(task) = self.listening.take() {
            task.abort();
            let _ = task.await;
        }
    }

    /// Leaves requests for new connections unanswered, as a machine does that has lost power.
    pub async fn drop_requests(&mut self) {
        self.refuse_requests().await;
        // The kernel drops requests while the listener's queue is full.
        let listener = self.port.listen(1);
        let mut queued = Vec::new();
        while let Ok(stream) = timeout(ms(100), TcpStream::connect(self.addr())).await {
            queued.push(stream);
        }
        self.listening = Some(tokio::spawn(async move {
            let _held = (listener, queued);
            pending().await
        }));
    }

    /// Makes the connections that are open pass nothing more. Neither side learns of it, even if
    /// the other side closes.
    pub fn silence_connections(&self) {
        for connection in self.shared.connections.lock().unwrap().iter() {
            connection.is_silent.store(true, SeqCst);
        }
    }

    /// Closes the silent connections, as TCP's own timeouts do after many minutes.
    pub fn close_silent_connections(&self) {
        for connection in self.shared.connections.lock().unwrap().iter() {
            if connection.is_silent.load(SeqCst) {
                connection.task.abort();
            }
        }
    }

    /// Drops the next `count` replies and closes their connections. The server has then done what
    /// it was asked, and the client does not know.
    pub async fn cut_replies(&self, count: usize) {
        let cuts = &self.shared.replies.cuts;
        cuts.store(count, SeqCst);
        eventually(async || cuts.load(SeqCst) == 0).await;
    }

    /// Limits each direction to this rate, which all connections share.
    pub fn throttle(&self, bits_per_second: u32) {
        for direction in [&self.shared.requests, &self.shared.replies] {
            *direction.throttle.lock().unwrap() = Some(Throttle {
                bits_per_second,
                busy_until: Instant::now(),
            });
        }
    }

    /// How many bytes the server has sent through the proxy.
    pub fn bytes_replied(&self) -> usize {
        self.shared.replies.bytes.load(SeqCst)
    }
}

/// A loopback port that no other test can get, even while its server is stopped.
pub struct ReservedPort(TcpSocket);

impl ReservedPort {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        // A server that sets this option too can listen on the port, since this socket does not.
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn addr(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    fn listen(&self, backlog: u32) -> TcpListener {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        // A process that another test is starting may still hold a copy of the last listener.
        socket.set_reuseport(true).unwrap();
        socket.bind(self.addr()).unwrap();
        socket.listen(backlog).unwrap()
    }
}

#[derive(Default)]
struct Shared {
    connections: Mutex<Vec<Connection>>,
    requests: Direction,
    replies: Direction,
}

struct Connection {
    is_silent: Arc<AtomicBool>,
    task: JoinHandle<io::Result<()>>,
}

async fn accept(listener: TcpListener, server: SocketAddr, shared: Arc<Shared>) -> Infallible {
    loop {
        let (client, _) = listener.accept().await.unwrap();
        let is_silent = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(relay(client, server, shared.clone(), is_silent.clone()));

        let mut connections = shared.connections.lock().unwrap();
        connections.retain(|connection| !connection.task.is_finished());
        connections.push(Connection { is_silent, task });
    }
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    shared: Arc<Shared>,
    is_silent: Arc<AtomicBool>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    tokio::select! {
        ended = shared.requests.copy(from_client, to_server, &is_silent) => ended,
        ended = shared.replies.copy(from_server, to_client, &is_silent) => ended,
    }
}

/// One direction of all the connections.
#[derive(Default)]
struct Direction {
    cuts: AtomicUsize,
    throttle: Mutex<Option<Throttle>>,
    bytes: AtomicUsize,
}

impl Direction {
    async fn copy(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        is_silent: &AtomicBool,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let read = from.read(&mut buffer).await;
            if is_silent.load(SeqCst) {
                return pending().await;
            }
            let length = read?;
            if length == 0 || self.take_cut() {
                return Ok(());
            }
            if let Some(arrival) = self.arrival_of(length) {
                sleep_until(arrival).await;
            }
            self.bytes.fetch_add(length, SeqCst);
            to.write_all(&buffer[..length]).await?;
        }
    }

    fn take_cut(&self) -> bool {
        self.cuts
            .fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1))
            .is_ok()
    }

    /// Returns when `length` more bytes will have passed the throttle, if there is one.
    fn arrival_of(&self, length: usize) -> Option<Instant> {
        // Time that a late timer has wasted is made up for, up to this much.
        const CATCH_UP: Duration = Duration::from_millis(50);

        let mut throttle = self.throttle.lock().unwrap();
        let throttle = throttle.as_mut()?;
        let start = throttle.busy_until.max(Instant::now() - CATCH_UP);
        let bits = 8 * length as u64;
        throttle.busy_until = start + Duration::from_secs(bits) / throttle.bits_per_second;
        Some(throttle.busy_until)
    }
}

struct Throttle {
    bits_per_second: u32,
    busy_until: Instant,
}
