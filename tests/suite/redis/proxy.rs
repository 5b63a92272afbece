//! A TCP proxy that stands in for a name that can move, and for the network behind it.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::servers::Redis;
use crate::support::*;

pub struct Proxy {
    url: String,
    state: Arc<Mutex<ProxyState>>,
}

#[derive(Default)]
struct ProxyState {
    target_port: u16,
    accepted: usize,
    open: usize,
    /// The connections whose number is below this one pass nothing on.
    silent_below: usize,
    loses_next_reply: bool,
}

impl Proxy {
    pub async fn to(redis: &Redis) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            url: format!("redis://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        proxy.move_to(redis);
        let state = proxy.state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve_client(client, state.clone()));
            }
        });
        proxy
    }

    pub async fn store(&self) -> RedisStore {
        RedisStore::connect(&self.url).await.unwrap()
    }

    /// Sends new connections to another server. As with DNS, open ones stay where they are.
    pub fn move_to(&self, redis: &Redis) {
        self.state.lock().unwrap().target_port = redis.port;
    }

    /// Makes the open connections drop everything, without closing them.
    pub fn silence(&self) {
        let mut state = self.state.lock().unwrap();
        state.silent_below = state.accepted;
    }

    /// Cuts the connection that the next reply arrives on, instead of passing the reply on.
    pub fn lose_next_reply(&self) {
        self.state.lock().unwrap().loses_next_reply = true;
    }

    pub fn accepted_connections(&self) -> usize {
        self.state.lock().unwrap().accepted
    }

    pub fn open_connections(&self) -> usize {
        self.state.lock().unwrap().open
    }
}

async fn serve_client(client: TcpStream, state: Arc<Mutex<ProxyState>>) {
    let (number, port) = {
        let mut state = state.lock().unwrap();
        let number = state.accepted;
        state.accepted += 1;
        state.open += 1;
        (number, state.target_port)
    };
    // The tests cause these errors on purpose.
    let _ = relay(client, port, number, &state).await;
    state.lock().unwrap().open -= 1;
}

async fn relay(
    mut client: TcpStream,
    port: u16,
    number: usize,
    state: &Mutex<ProxyState>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let mut request = [0; 4096];
    let mut reply = [0; 4096];
    loop {
        let (bytes, destination) = tokio::select! {
            length = client.read(&mut request) => (&request[..length?], &mut server),
            length = server.read(&mut reply) => {
                if std::mem::take(&mut state.lock().unwrap().loses_next_reply) {
                    return Ok(());
                }
                (&reply[..length?], &mut client)
            }
        };
        if bytes.is_empty() {
            return Ok(());
        }
        let is_silent = number < state.lock().unwrap().silent_below;
        if !is_silent {
            destination.write_all(bytes).await?;
        }
    }
}
