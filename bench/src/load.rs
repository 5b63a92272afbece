//! Sends ready-made requests over keep-alive connections, from the second core.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};
use tower_webhook::testing::TestDelivery;

use crate::payloads::SECRETS;

pub fn pin_to_second_core() {
    // SAFETY: an all-zero set is valid, and the calls only touch that local.
    let failed = unsafe {
        let mut cores = std::mem::zeroed();
        libc::CPU_SET(1, &mut cores);
        libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &cores)
    };
    assert_eq!(failed, 0);
}

/// The request's bytes, with the headers that GitHub sends.
pub fn on_the_wire(delivery: TestDelivery) -> Vec<u8> {
    let (head, body) = delivery.signed(&SECRETS).into_parts();
    let body = body.into_bytes();
    let mut text = format!(
        "POST /webhook HTTP/1.1\r\nhost: bench\r\nuser-agent: GitHub-Hookshot/0000000\r\naccept: */*\r\ncontent-length: {}\r\n\
         x-github-hook-id: 123456789\r\nx-github-hook-installation-target-id: 1296269\r\nx-github-hook-installation-target-type: repository\r\n\
         x-hub-signature: sha1={:040}\r\n",
        body.len(),
        0
    );
    head.headers
        .iter()
        .for_each(|(name, value)| text += &format!("{name}: {}\r\n", value.to_str().unwrap()));
    [text.as_bytes(), b"\r\n", &body].concat()
}

/// Keeps one request in flight on each connection. Every one must be answered as a first-time success.
pub fn send(addr: SocketAddr, requests: &[Vec<u8>], connections: usize) -> Result<()> {
    let mut streams = Vec::new();
    for _ in 0..connections {
        let stream = TcpStream::connect(addr)?;
        stream.set_nodelay(true)?;
        streams.push(BufReader::new(stream));
    }
    for turn in 0..requests.len() + connections {
        let stream = &mut streams[turn % connections];
        if turn >= connections {
            read_success(stream)?;
        }
        requests
            .get(turn)
            .map(|request| stream.get_mut().write_all(request))
            .transpose()?;
    }
    Ok(())
}

fn read_success(stream: &mut BufReader<TcpStream>) -> Result<()> {
    let mut read_through = |end: &str| {
        let mut text = String::new();
        while !text.ends_with(end) {
            ensure!(stream.read_line(&mut text)? > 0, "the server hung up");
        }
        Ok(text)
    };
    let head = read_through("\r\n\r\n")?.to_lowercase();
    let mut body = if head.contains("chunked") {
        read_through("0\r\n\r\n")?
    } else {
        String::new()
    };
    let length = head
        .split_once("content-length: ")
        .map_or(Ok(0), |(_, rest)| {
            rest.lines().next().unwrap_or_default().parse()
        })?;
    stream.take(length).read_to_string(&mut body)?;
    ensure!(
        head.starts_with("http/1.1 2")
            && !["duplicate", "replay", "ignored"]
                .iter()
                .any(|skipped| body.starts_with(skipped)),
        "{head}{body}"
    );
    Ok(())
}
