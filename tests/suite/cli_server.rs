//! `serve` as a server: its connections, its output and its shutdown.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, Stdio};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

/// A `serve` whose pipes nobody reads.
struct Unread {
    child: Child,
    addr: SocketAddr,
    _dir: tempfile::TempDir,
}

impl Unread {
    fn start(arguments: &str) -> Self {
        let dir = scratch();
        let mut command = cli(dir.path(), arguments);
        command.env("RUST_LOG", "info");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();

        let mut line = String::new();
        let stderr = child.stderr.as_mut().unwrap();
        BufReader::with_capacity(1, stderr)
            .read_line(&mut line)
            .unwrap();
        let url = line.strip_prefix("listening on http://").unwrap();
        let addr = url.strip_suffix("/webhook\n").unwrap().parse().unwrap();
        Self {
            child,
            addr,
            _dir: dir,
        }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[tokio::test]
async fn it_serves_and_stops_while_nobody_reads_its_log() {
    let (_socket, down) = refusing_port();
    let mut server = Unread::start(&format!("serve --forward http://{down}/"));
    let http = Http::new();
    for number in 0..600 {
        assert_eq!(http.deliver(server.addr, &push(number)).await.status, 202);
    }
    signal(server.child.id(), "TERM");
    eventually(async || server.child.try_wait().unwrap().is_some()).await;
    assert!(server.child.wait().unwrap().success());
}

#[tokio::test]
async fn it_says_how_many_log_lines_it_dropped() {
    let mut server = Unread::start("serve --dedupe memory --events fork");
    let http = Http::new();
    const SENT: usize = 10_000;
    for number in 0..SENT {
        assert_eq!(http.deliver(server.addr, &push(number)).await.status, 200);
    }
    signal(server.child.id(), "TERM");
    let mut log = String::new();
    server
        .child
        .stderr
        .take()
        .unwrap()
        .read_to_string(&mut log)
        .unwrap();

    let dropped = log.lines().filter_map(|line| line.strip_prefix("dropped "));
    let dropped: usize = dropped
        .map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap())
        .sum();
    assert!(dropped > 0);
    assert_eq!(dropped + log.matches("answered").count(), SENT);
}

#[tokio::test]
async fn an_inline_delivery_that_cannot_be_printed_gets_an_answer() {
    let server = Unread::start("serve --dedupe memory");
    let http = Http::new();
    let mut number = 0;
    let status = loop {
        number += 1;
        match http.deliver(server.addr, &push(number)).await.status {
            200 => assert!(number < 100_000, "the pipe never filled"),
            status => break status,
        }
    };
    assert_eq!(status, 500);
    assert_eq!(http.get(server.addr, "/healthz").await.status, 200);
}

#[tokio::test]
async fn connections_made_before_sigterm_are_still_answered() {
    let dir = scratch();
    let mut server = Process::listening(&mut cli(dir.path(), "serve")).await;
    let mut unused = TcpStream::connect(server.addr).await.unwrap();
    let mut halfway = TcpStream::connect(server.addr).await.unwrap();
    let split = on_the_wire(push(2).signed(&secrets()));
    halfway.write_all(&split[..20]).await.unwrap();
    let mut kept_alive = TcpStream::connect(server.addr).await.unwrap();
    kept_alive
        .write_all(b"GET /healthz HTTP/1.1\r\nhost: test\r\n\r\n")
        .await
        .unwrap();
    let mut response = Vec::new();
    while !response.ends_with(b"ok\n") {
        kept_alive.read_buf(&mut response).await.unwrap();
    }

    server.signal("TERM");
    eventually(async || TcpStream::connect(server.addr).await.is_err()).await;
    unused
        .write_all(&on_the_wire(push(1).signed(&secrets())))
        .await
        .unwrap();
    halfway.write_all(&split[20..]).await.unwrap();
    kept_alive
        .write_all(&on_the_wire(push(3).signed(&secrets())))
        .await
        .unwrap();
    for mut stream in [unused, halfway, kept_alive] {
        assert_eq!(status_line(&mut stream).await, "HTTP/1.1 202");
    }
    server.terminate().await;
}

#[tokio::test]
async fn a_sender_that_writes_before_it_reads_sees_its_refusal() {
    let dir = scratch();
    let server = Process::listening(&mut cli(dir.path(), "serve --dedupe memory")).await;
    for (path, expected) in [("/webhook", "HTTP/1.1 401"), ("/wrong", "HTTP/1.1 404")] {
        let request = Request::post(path).header("connection", "close");
        let request = request.body(Bytes::from(padded(20 << 20)).into()).unwrap();
        assert_eq!(write_then_read(server.addr, request).await, expected);
    }
}

#[tokio::test]
async fn an_oversized_head_is_refused() {
    let dir = scratch();
    let server = Process::listening(&mut cli(dir.path(), "serve --dedupe memory")).await;
    for (size, expected) in [(20_000, "HTTP/1.1 200"), (33_000, "HTTP/1.1 431")] {
        let request = push(1)
            .signed(&secrets())
            .with("x-padding", "x".repeat(size));
        assert_eq!(write_then_read(server.addr, request).await, expected);
    }
}

#[tokio::test]
async fn no_idle_connection_lives_for_ever() {
    let dir = scratch();
    let server = Process::listening(&mut cli(dir.path(), "serve --dedupe memory")).await;
    let starts: [&[u8]; 4] = [
        b"",
        b"POST /webhook HTTP/1.1\r\nhost:",
        b"GET /healthz HTTP/1.1\r\nhost: test\r\n\r\n",
        HTTP2_PREFACE,
    ];
    let until_closed = starts.map(async |start| {
        let mut stream = TcpStream::connect(server.addr).await.unwrap();
        stream.write_all(start).await.unwrap();
        let _closed_or_reset = stream.read_to_end(&mut Vec::new()).await;
    });
    let all = futures_util::future::join_all(until_closed);
    tokio::time::timeout(Duration::from_secs(120), all)
        .await
        .unwrap();
}

#[tokio::test]
async fn many_http2_connections_can_stay_open() {
    let dir = scratch();
    let server = Process::listening(&mut cli(dir.path(), "serve --dedupe memory")).await;
    let mut first = TcpStream::connect(server.addr).await.unwrap();
    first.write_all(HTTP2_PREFACE).await.unwrap();

    let clients: Vec<_> = (0..200).map(|_| Http::version(2)).collect();
    for (number, client) in clients.iter().enumerate() {
        assert_eq!(client.deliver(server.addr, &push(number)).await.status, 200);
    }
    let mut frames = Vec::new();
    let closed = tokio::time::timeout(ms(100), first.read_to_end(&mut frames)).await;
    assert!(closed.is_err());
}
