//! The resident memory of `serve`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::load::{encode, send};
use crate::measure::{header, row};
use crate::payloads::{self, Payload, REAL, cycle};
use crate::process::{PROGRAM, Server};

/// Prints how far large deliveries, and a full memory store, raise the peak.
pub fn peaks() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let inbox = format!("--inbox sqlite:{}/x.db", folder.path().display());
    header("memory of `serve`", ["growth of the peak"]);
    large_deliveries("inline", "--dedupe memory")?;
    large_deliveries("through the SQLite inbox", &inbox)?;
    full_memory_store()
}

/// Prints the memory in each of ten minutes of real payloads.
///
/// The retention is short, so that the stores reach a steady size.
pub fn soak() -> Result<()> {
    const BATCH: usize = 200;
    /// This makes 2,000 deliveries per second.
    const INTERVAL: Duration = Duration::from_micros(500);

    let folder = tempfile::tempdir()?;
    let file = folder.path().join("x.db");
    let inline = start_serve("--dedupe memory --retention 30s")?;
    let durable = start_serve(&format!(
        "--inbox sqlite:{} --retention 30s",
        file.display()
    ))?;

    header(
        "minute",
        [
            "deliveries to each server",
            "memory, inline",
            "memory, SQLite inbox",
            "database file",
        ],
    );
    let started = Instant::now();
    let mut sent = 0;
    for minute in 1..=10 {
        while started.elapsed() < Duration::from_secs(60 * minute) {
            deliver(&inline, &REAL, BATCH, 4)?;
            deliver(&durable, &REAL, BATCH, 4)?;
            sent += BATCH as u32;
            let next_batch_due = INTERVAL * sent;
            sleep(next_batch_due.saturating_sub(started.elapsed()));
        }
        let cells = [
            sent.to_string(),
            format!("{:.1} MB", inline.resident_megabytes()),
            format!("{:.1} MB", durable.resident_megabytes()),
            format!("{:.1} MB", file.metadata()?.len() as f64 / 1e6),
        ];
        row(&minute.to_string(), cells);
    }
    Ok(())
}

fn large_deliveries(mode: &str, flags: &str) -> Result<()> {
    const MEGABYTES: usize = 25;

    let large = [payloads::push(MEGABYTES * 1_000_000)];
    let server = start_serve(flags)?;
    // Leave out what any first delivery allocates.
    deliver(&server, &[small_push()], 1, 1)?;
    let before = server.resident_megabytes();

    for (additional, label) in [(1, "one 25 MB delivery"), (4, "five in a row")] {
        for _ in 0..additional {
            deliver(&server, &large, 1, 1)?;
            sleep(Duration::from_millis(500));
        }
        let growth = (server.peak_megabytes() - before) / MEGABYTES as f64;
        row(
            &format!("{label}, {mode}"),
            [format!("{growth:.2}x the body's size")],
        );
    }
    Ok(())
}

fn full_memory_store() -> Result<()> {
    const BATCH: usize = 10_000;

    let small = [small_push()];
    let server = start_serve("--dedupe memory")?;
    let before = server.resident_megabytes();
    for (additional, label) in [
        (
            1_000_000,
            "a million receipts with fingerprints in the memory store",
        ),
        (2_000_000, "after two million more have replaced them"),
    ] {
        for _ in 0..additional / BATCH {
            deliver(&server, &small, BATCH, 16)?;
        }
        let growth = server.peak_megabytes() - before;
        row(label, [format!("{growth:.0} MB")]);
    }
    Ok(())
}

fn small_push() -> Payload {
    payloads::push(1300)
}

fn start_serve(flags: &str) -> Result<Server> {
    Server::start(&format!("{PROGRAM} serve {flags}"))
}

fn deliver(server: &Server, payloads: &[Payload], count: usize, connections: usize) -> Result<()> {
    let requests: Vec<_> = cycle(payloads, count).map(encode).collect();
    send(server.addr, &requests, connections)
}
