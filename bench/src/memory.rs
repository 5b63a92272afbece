//! The resident memory of `serve`.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::load::{on_the_wire, send};
use crate::measure::{header, row};
use crate::payloads::{self, Payload, REAL, cycle};
use crate::servers::{PROGRAM, Server};

fn deliver(server: &Server, payloads: &[Payload], count: usize, connections: usize) -> Result<()> {
    send(
        server.addr,
        &cycle(payloads, count).map(on_the_wire).collect::<Vec<_>>(),
        connections,
    )
}

pub fn peaks() -> Result<()> {
    let (folder, large, small) = (
        tempfile::tempdir()?,
        [payloads::push(25_000_000)],
        [payloads::push(1300)],
    );
    header("memory of `serve`", ["growth of the peak"]);
    for (name, store) in [
        ("inline", "--dedupe memory".to_owned()),
        (
            "through the SQLite inbox",
            format!("--inbox sqlite:{}/x.db", folder.path().display()),
        ),
    ] {
        let server = Server::start(&format!("{PROGRAM} serve {store}"))?;
        deliver(&server, &small, 1, 1)?;
        let before = server.megabytes("VmRSS");
        for (done, label) in [(1, "one 25 MB delivery"), (4, "five in turn")] {
            for _ in 0..done {
                deliver(&server, &large, 1, 1)?;
                std::thread::sleep(Duration::from_millis(500));
            }
            row(
                &format!("{label}, {name}"),
                [format!(
                    "{:.2}x its size",
                    (server.megabytes("VmHWM") - before) / 25.0
                )],
            );
        }
    }
    let server = Server::start(&format!("{PROGRAM} serve --dedupe memory"))?;
    let before = server.megabytes("VmRSS");
    for (thousands, label) in [
        (1000, "a million memory receipts with fingerprints"),
        (2000, "after two million more have replaced them"),
    ] {
        (0..thousands / 10).try_for_each(|_| deliver(&server, &small, 10_000, 16))?;
        row(
            label,
            [format!("{:.0} MB", server.megabytes("VmHWM") - before)],
        );
    }
    Ok(())
}

/// Ten minutes of real payloads, with a retention short enough that the stores reach a steady state.
pub fn soak() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("x.db");
    let inline = Server::start(&format!("{PROGRAM} serve --dedupe memory --retention 30s"))?;
    let durable = Server::start(&format!(
        "{PROGRAM} serve --inbox sqlite:{} --retention 30s",
        file.display()
    ))?;
    header(
        "minute",
        ["deliveries to each", "inline", "SQLite inbox", "its file"],
    );
    let (started, mut sent) = (Instant::now(), 0);
    for minute in 1..=10 {
        while started.elapsed() < Duration::from_secs(60 * minute) {
            deliver(&inline, &REAL, 200, 4).and(deliver(&durable, &REAL, 200, 4))?;
            sent += 200;
            // 2,000 a second.
            std::thread::sleep(Duration::from_micros(sent * 500).saturating_sub(started.elapsed()));
        }
        let sizes = [
            inline.megabytes("VmRSS"),
            durable.megabytes("VmRSS"),
            file.metadata()?.len() as f64 / 1e6,
        ];
        row(
            &minute.to_string(),
            [sent.to_string()]
                .into_iter()
                .chain(sizes.map(|size| format!("{size:.1} MB"))),
        );
    }
    Ok(())
}
