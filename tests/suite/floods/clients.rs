//! Clients that do not know the secret, and hold on to whatever the server gives them.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const FORGED_SIGNATURE: &str =
    "sha256=0000000000000000000000000000000000000000000000000000000000000000";
const TRICKLE_INTERVAL: Duration = Duration::from_millis(200);
const RECONNECT_DELAY: Duration = Duration::from_millis(200);
static SPACES: [u8; 64 << 10] = [b' '; 64 << 10];

#[derive(Debug, Clone, Copy)]
pub enum Client {
    /// Connects and says nothing.
    Silent,
    /// Sends most of a long head, and then a byte at a time.
    SlowHead,
    /// Sends requests and never reads an answer.
    NeverReads,
    /// Sends a part of a body at once, and then `trickle` bytes at a time.
    Upload {
        declared: Option<usize>,
        sent: usize,
        trickle: usize,
    },
    /// Sends most of a large body to a path that does not exist.
    WrongPath,
    /// Opens HTTP/2 streams, and sends `bytes` on each.
    Streams { count: u32, bytes: usize },
}

impl Client {
    /// Sends all but the last byte of a body.
    pub fn stalled(sent: usize) -> Self {
        Self::Upload {
            declared: Some(sent + 1),
            sent,
            trickle: 0,
        }
    }

    pub async fn keep_connecting(self, addr: SocketAddr) {
        loop {
            if let Ok(mut stream) = TcpStream::connect(addr).await {
                let _dropped = self.run(&mut stream).await;
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Returns when the server has refused or closed the connection.
    async fn run(self, stream: &mut TcpStream) -> io::Result<()> {
        match self {
            Self::Silent => trickle_until_answered(stream, &[]).await,
            Self::SlowHead => {
                stream
                    .write_all(b"POST /webhook HTTP/1.1\r\nx-padding: x")
                    .await?;
                stream.write_all(&SPACES[..30_000]).await?;
                trickle_until_answered(stream, b" ").await
            }
            Self::NeverReads => {
                let requests = b"GET /healthz HTTP/1.1\r\nhost: test\r\n\r\n".repeat(5);
                loop {
                    stream.write_all(&requests).await?;
                    sleep(TRICKLE_INTERVAL).await;
                }
            }
            Self::Upload {
                declared,
                sent,
                trickle,
            } => {
                stream.write_all(upload_head(declared).as_bytes()).await?;
                for start in (0..sent).step_by(SPACES.len()) {
                    stream
                        .write_all(&SPACES[..SPACES.len().min(sent - start)])
                        .await?;
                }
                trickle_until_answered(stream, &SPACES[..trickle]).await
            }
            Self::WrongPath => {
                let head = b"POST /wrong HTTP/1.1\r\nhost: test\r\ncontent-length: 9999999\r\n\r\n";
                stream.write_all(head).await?;
                stream.write_all(&SPACES.repeat(10)).await?;
                tokio::io::copy(stream, &mut tokio::io::sink()).await?;
                Ok(())
            }
            Self::Streams { count, bytes } => {
                stream.write_all(HTTP2_PREFACE).await?;
                for id in (1..2 * count).step_by(2) {
                    stream.write_all(&open_stream(id, bytes)).await?;
                }
                tokio::io::copy(stream, &mut tokio::io::sink()).await?;
                Ok(())
            }
        }
    }
}

async fn trickle_until_answered(stream: &mut TcpStream, bytes: &[u8]) -> io::Result<()> {
    while tokio::time::timeout(TRICKLE_INTERVAL, stream.read_u8())
        .await
        .is_err()
    {
        stream.write_all(bytes).await?;
    }
    Ok(())
}

/// It claims to be a form, which has the highest size limit.
fn upload_head(declared: Option<usize>) -> String {
    let length = match declared {
        Some(length) => format!("content-length: {length}\r\n\r\n"),
        // The body is one chunk that never ends.
        None => "transfer-encoding: chunked\r\n\r\nfffffff\r\n".to_owned(),
    };
    format!(
        "POST /webhook HTTP/1.1\r\nhost: test\r\nx-hub-signature-256: {FORGED_SIGNATURE}\r\n\
         content-type: application/x-www-form-urlencoded\r\n{length}"
    )
}

/// The frames that open a stream and send a part of its body, whatever the server's settings allow.
fn open_stream(id: u32, bytes: usize) -> Vec<u8> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const END_HEADERS: u8 = 4;
    const LARGEST_FRAME: usize = 16 << 10;

    let mut block = Vec::new();
    for (name, value) in [
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", "test"),
        (":path", "/webhook"),
        ("x-hub-signature-256", FORGED_SIGNATURE),
    ] {
        // A literal header field that is not indexed.
        block.push(0);
        for text in [name, value] {
            block.push(text.len() as u8);
            block.extend(text.as_bytes());
        }
    }
    let mut frames = frame(HEADERS, END_HEADERS, id, &block);
    for data in SPACES[..bytes].chunks(LARGEST_FRAME) {
        frames.extend(frame(DATA, 0, id, data));
    }
    frames
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
