//! Servers and clients on real loopback sockets.

use std::net::SocketAddr;

use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// Serves `router` on a free port until the test ends.
pub async fn serve(router: axum::Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    addr
}

/// Binds a port without listening, so that it refuses connections until the socket is dropped.
pub fn refusing_port() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let addr = socket.local_addr().unwrap();
    (socket, addr)
}

/// An HTTP client that keeps its connections open.
#[derive(Clone)]
pub struct Http(Client<HttpConnector, Buffered>);

impl Http {
    pub fn new() -> Self {
        Self::version(1)
    }

    /// Returns a client that speaks only HTTP/1.1 (`1`) or only HTTP/2 (`2`).
    pub fn version(version: u8) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new())
            .http2_only(version == 2)
            .build(connector);
        Self(client)
    }

    /// Returns `None` if the connection fails before an answer arrives.
    pub async fn try_send(
        &self,
        addr: SocketAddr,
        mut request: Request<Buffered>,
    ) -> Option<Answer> {
        *request.uri_mut() = format!("http://{addr}{}", request.uri()).parse().unwrap();
        let response = self.0.request(request).await.ok()?;
        Some(Answer::of(response).await)
    }

    /// Signs `delivery` with the test secret and sends it.
    pub async fn deliver(&self, addr: SocketAddr, delivery: &TestDelivery) -> Answer {
        self.try_send(addr, delivery.signed(&secrets()))
            .await
            .expect("no answer")
    }

    pub async fn get(&self, addr: SocketAddr, path: &str) -> Answer {
        let request = Request::get(path).body(Buffered::default()).unwrap();
        self.try_send(addr, request).await.expect("no answer")
    }
}

/// Connects and sends only the head of a wrongly signed request, with `headers` added to it.
pub async fn forged_head(addr: SocketAddr, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(addr).await.unwrap();
    let signature = "0".repeat(64);
    let head = format!(
        "POST /webhook HTTP/1.1\r\n\
         host: test\r\n\
         x-github-event: push\r\n\
         x-github-delivery: 1\r\n\
         x-hub-signature-256: sha256={signature}\r\n\
         {headers}\r\n\
         \r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

/// Reads the version and status code that start a response, such as `HTTP/1.1 200`.
pub async fn status_line(stream: &mut TcpStream) -> String {
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start).into_owned()
}

/// What an HTTP/2 client sends first: the connection preface and an empty SETTINGS frame.
pub const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// Encodes a request as HTTP/1.1.
pub fn on_the_wire(request: Request<Buffered>) -> Vec<u8> {
    let (head, body) = request.into_parts();
    let body = body.into_bytes();
    let mut text = format!("{} {} HTTP/1.1\r\nhost: test\r\n", head.method, head.uri);
    for (name, value) in &head.headers {
        text += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    text += &format!("content-length: {}\r\n\r\n", body.len());
    [text.as_bytes(), &body].concat()
}

/// Sends the whole request before it looks for an answer, as Python's urllib does.
pub async fn write_then_read(addr: SocketAddr, request: Request<Buffered>) -> String {
    let mut stream = TcpStream::connect(addr).await.unwrap();
    stream.write_all(&on_the_wire(request)).await.unwrap();
    status_line(&mut stream).await
}
