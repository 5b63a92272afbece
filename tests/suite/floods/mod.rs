//! Real deliveries to `serve` while unsigned clients try to crowd them out.
//!
//! `TEST_ROUNDS` asks for more mixes, and `TEST_PROGRAM` names an optimized build to run them on.

mod clients;

use std::net::SocketAddr;
use std::process::Command;
use std::time::Instant;

use fastrand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use self::clients::Client;
use crate::support::*;

/// GitHub hangs up after this, and the delivery is lost.
const GITHUB_WAITS: Duration = Duration::from_secs(10);

/// A flood takes both cores and thousands of descriptors, so they run one at a time.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; run scripts/test"]
async fn stalled_uploads_do_not_lock_out_real_ones() {
    survives(&[
        (741, Client::stalled(250 << 10)),
        (110, Client::stalled(1000)),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; run scripts/test"]
async fn stalled_24_mb_uploads_do_not_lock_out_real_ones() {
    survives(&[(100, Client::stalled(24_000_000))]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; run scripts/test"]
async fn bodiless_streams_do_not_grow_memory() {
    survives(&[(
        300,
        Client::Streams {
            count: 200,
            bytes: 0,
        },
    )])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; run scripts/test"]
async fn silent_connections_do_not_use_up_the_descriptors() {
    survives(&[(1100, Client::Silent)]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; run scripts/test"]
async fn any_mix_of_unsigned_clients_is_survived() {
    for seed in 0..rounds(2) {
        println!("seed {seed}");
        survives(&random_mix(&mut Rng::with_seed(seed as u64))).await;
    }
}

fn random_mix(rng: &mut Rng) -> Vec<(usize, Client)> {
    // The uploads of one kind add up to at most this, which is more than the whole memory budget.
    const BYTES_PER_KIND: usize = 600 << 20;

    let mut mix = Vec::new();
    for _ in 0..rng.usize(2..=4) {
        let sent = [0, 1000, 20 << 10, 250 << 10, 300 << 10, 3 << 20, 24_000_000][rng.usize(..7)];
        let (most, client) = match rng.u8(..9) {
            0 => (1100, Client::Silent),
            1 => (1100, Client::SlowHead),
            2 => (300, Client::NeverReads),
            8 => (200, Client::WrongPath),
            3 => {
                let bytes = [0, 1, 16 << 10, 48 << 10][rng.usize(..4)];
                (
                    300,
                    Client::Streams {
                        count: rng.u32(1..=200),
                        bytes,
                    },
                )
            }
            _ => {
                let declared = [Some(sent + 5000), Some(25 << 20), Some(75 << 20), None];
                let client = Client::Upload {
                    declared: declared[rng.usize(..4)],
                    sent,
                    trickle: [0, 1, 1000][rng.usize(..3)],
                };
                ((BYTES_PER_KIND / sent.max(1)).min(900), client)
            }
        };
        mix.push((rng.usize(most / 2..=most), client));
    }
    mix
}

/// Runs the clients against a `serve` that has 1,024 descriptors. Each reconnects when it is
/// dropped. Meanwhile every real delivery must be accepted in time, and memory must stay bounded.
async fn survives(mix: &[(usize, Client)]) {
    let _turn = TURN.lock().await;
    println!("{mix:?}");
    raise_own_descriptor_limit();
    let dir = scratch();
    let program = std::env::var("TEST_PROGRAM");
    let program = program
        .as_deref()
        .unwrap_or(env!("CARGO_BIN_EXE_tower-webhook"));
    let mut command = isolated("/usr/bin/prlimit".as_ref(), dir.path());
    command.args(["--nofile=1024", program, "serve"]);
    let server = Process::listening(&mut command).await;

    let deliveries = real_deliveries();
    let mut flood = JoinSet::new();
    for &(count, client) in mix {
        for _ in 0..count {
            flood.spawn(client.keep_connecting(server.addr));
        }
    }
    let mut sending = JoinSet::new();
    for request in deliveries {
        sleep(ms(100)).await;
        sending.spawn(deliver_in_two_packets(server.addr, request));
    }
    let times = sending.join_all().await;

    let peak = peak_memory(server.pid());
    let slowest = times.iter().max().unwrap();
    println!("peak {} MB, slowest {slowest:.1?}", peak / 1_000_000);
    assert!(peak < 400_000_000, "{peak} bytes");
}

fn real_deliveries() -> Vec<Vec<u8>> {
    let size = |number: usize| match number {
        20 | 45 => 25_000_000,
        _ if number % 10 == 3 => 1_000_000,
        _ if number % 10 == 7 => 200_000,
        _ => 8000,
    };
    (0..50)
        .map(|number| TestDelivery::new("custom", padded(size(number))))
        .map(|delivery| on_the_wire(delivery.signed(&secrets())))
        .collect()
}

async fn deliver_in_two_packets(addr: SocketAddr, request: Vec<u8>) -> Duration {
    let started = Instant::now();
    let exchange = async {
        let mut stream = TcpStream::connect(addr).await?;
        let (first, second) = request.split_at(4000);
        stream.write_all(first).await?;
        sleep(ms(50)).await;
        stream.write_all(second).await?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).await?;
        std::io::Result::Ok(String::from_utf8_lossy(&status).into_owned())
    };
    let answer = tokio::time::timeout(GITHUB_WAITS, exchange).await;
    assert!(
        matches!(&answer, Ok(Ok(status)) if status == "HTTP/1.1 202"),
        "a delivery of {} bytes got {answer:?} after {:?}",
        request.len(),
        started.elapsed()
    );
    started.elapsed()
}

fn raise_own_descriptor_limit() {
    let pid = format!("--pid={}", std::process::id());
    let raised = Command::new("prlimit")
        .args([&pid, "--nofile=8192:"])
        .status();
    assert!(raised.unwrap().success());
}

fn peak_memory(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kilobytes: u64 = line.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    kilobytes * 1024
}
