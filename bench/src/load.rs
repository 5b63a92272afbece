//! The load generator, which sends requests that were encoded beforehand.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};
use tower_webhook::testing::TestDelivery;

use crate::payloads::SECRETS;

/// Sends `requests` over keep-alive connections, with one request in flight on each.
///
/// Returns an error unless the server processes every one of them as a new delivery.
pub fn send(addr: SocketAddr, requests: &[Vec<u8>], connections: usize) -> Result<()> {
    let mut streams = Vec::new();
    for _ in 0..connections {
        let stream = TcpStream::connect(addr)?;
        stream.set_nodelay(true)?;
        streams.push(BufReader::new(stream));
    }
    // On its turn, a connection reads the response to its last request and sends the next one.
    for turn in 0..requests.len() + connections {
        let stream = &mut streams[turn % connections];
        if turn >= connections {
            read_success(stream)?;
        }
        if let Some(request) = requests.get(turn) {
            stream.get_mut().write_all(request)?;
        }
    }
    Ok(())
}

/// Signs `delivery` and encodes it as HTTP/1.1, with the headers that GitHub sends.
pub fn encode(delivery: TestDelivery) -> Vec<u8> {
    let (head, body) = delivery.signed(&SECRETS).into_parts();
    let body = body.into_bytes();
    let length = body.len();
    let sha1 = "0".repeat(40);
    let mut text = format!(
        "POST /webhook HTTP/1.1\r\n\
         host: bench\r\n\
         user-agent: GitHub-Hookshot/0000000\r\n\
         accept: */*\r\n\
         content-length: {length}\r\n\
         x-github-hook-id: 123456789\r\n\
         x-github-hook-installation-target-id: 1296269\r\n\
         x-github-hook-installation-target-type: repository\r\n\
         x-hub-signature: sha1={sha1}\r\n"
    );
    for (name, value) in &head.headers {
        text += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    [text.as_bytes(), b"\r\n", &body].concat()
}

/// Keeps the calling thread off the first core, on which the servers run.
pub fn pin_to_second_core() {
    // SAFETY: an all-zero `cpu_set_t` is valid, and the calls access only that local variable.
    let status = unsafe {
        let mut cores = std::mem::zeroed();
        libc::CPU_SET(1, &mut cores);
        libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &cores)
    };
    assert_eq!(
        status, 0,
        "cannot pin the load generator to the second core"
    );
}

fn read_success(stream: &mut BufReader<TcpStream>) -> Result<()> {
    let head = read_through(stream, "\r\n\r\n")?.to_lowercase();
    let mut body = String::new();
    if head.contains("chunked") {
        body = read_through(stream, "0\r\n\r\n")?;
    } else if let Some(length) = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
    {
        stream.take(length.parse()?).read_to_string(&mut body)?;
    }

    // A skipped delivery also gets a 2xx, but it costs less and would flatter the server.
    let was_skipped = ["duplicate", "replay", "ignored"]
        .iter()
        .any(|outcome| body.starts_with(outcome));
    ensure!(
        head.starts_with("http/1.1 2") && !was_skipped,
        "the server did not process a delivery:\n{head}{body}"
    );
    Ok(())
}

/// Reads whole lines until the text ends with `end`.
fn read_through(stream: &mut impl BufRead, end: &str) -> Result<String> {
    let mut text = String::new();
    while !text.ends_with(end) {
        ensure!(stream.read_line(&mut text)? > 0, "the server hung up");
    }
    Ok(text)
}
