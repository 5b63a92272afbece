//! The CPU time that a server spends on one delivery, compared with a baseline and other libraries.

use anyhow::Result;

use crate::load::{encode, pin_to_second_core, send};
use crate::measure::{header, is_wanted, median, median_ratio, row};
use crate::payloads::{self, Payload, REAL, cycle};
use crate::process::{PROGRAM, Server};

const ROUNDS: usize = 21;

pub fn run() -> Result<()> {
    let candidates = candidates()?;
    let workloads = workloads();
    pin_to_second_core();

    // Indexed by workload, then candidate, then round.
    let mut micros = Vec::new();
    for workload in &workloads {
        micros.push(measure(&candidates, workload)?);
    }

    let columns = workloads.iter().map(|workload| workload.name);
    header("server CPU for one delivery", columns);
    for (index, candidate) in candidates.iter().enumerate() {
        let cells = micros.iter().map(|by_candidate| {
            let baseline = &by_candidate[0];
            if index == 0 {
                format!("{:.1} µs", median(baseline))
            } else {
                format!("{:.2}x", median_ratio(&by_candidate[index], baseline))
            }
        });
        row(candidate.name, cells);
    }
    Ok(())
}

/// A server to measure.
struct Candidate {
    name: &'static str,
    command: String,
}

/// Returns the baseline, followed by the other servers that are wanted.
fn candidates() -> Result<Vec<Candidate>> {
    let this_program = std::env::current_exe()?;
    let built_in = |name, kind: &str| Candidate {
        name,
        command: format!("{} server {kind}", this_program.display()),
    };
    let mut candidates = vec![
        built_in("tower-webhook on axum", "tower-webhook"),
        Candidate {
            name: "`serve --dedupe memory`",
            command: format!("{PROGRAM} serve --dedupe memory"),
        },
        built_in("tower-github-webhook + partial struct", "partial"),
        built_in("octoevents", "octoevents"),
        built_in("tower-github-webhook + `Value`", "value"),
        Candidate {
            name: "@octokit/webhooks",
            command: "node octokit.js".to_owned(),
        },
    ];
    candidates.retain(|candidate| is_wanted(candidate.name));
    candidates.insert(
        0,
        built_in("baseline: axum with only an HMAC check", "baseline"),
    );
    Ok(candidates)
}

/// What each server is sent in one round.
struct Workload {
    name: &'static str,
    payloads: Vec<Payload>,
    count: usize,
    connections: usize,
}

fn workloads() -> Vec<Workload> {
    [
        ("real mix", REAL.clone(), 3000, 16),
        ("1 KB", vec![payloads::push(1300)], 4000, 16),
        ("8 KB", payloads::about_8_kb(), 3000, 16),
        ("25 KB", vec![payloads::push(25_000)], 1500, 16),
        ("1 MB", vec![payloads::push(1_000_000)], 32, 4),
        ("25 MB", vec![payloads::push(25_000_000)], 4, 1),
    ]
    .into_iter()
    .map(|(name, payloads, count, connections)| Workload {
        name,
        payloads,
        count,
        connections,
    })
    .filter(|workload| is_wanted(workload.name))
    .collect()
}

/// Returns each candidate's CPU microseconds per delivery, for each round.
///
/// The servers take turns within a round, so that a drift in the machine's speed affects all alike.
fn measure(candidates: &[Candidate], workload: &Workload) -> Result<Vec<Vec<f64>>> {
    let mut servers = Vec::new();
    for candidate in candidates {
        servers.push(Server::start(&candidate.command)?);
    }

    let mut micros = vec![Vec::new(); servers.len()];
    for round in 0..=ROUNDS {
        let requests: Vec<_> = cycle(&workload.payloads, workload.count)
            .map(encode)
            .collect();
        for (server, rounds) in servers.iter().zip(&mut micros) {
            let before = server.cpu_micros();
            send(server.addr, &requests, workload.connections)?;
            let spent = server.cpu_micros() - before;
            // The first round only warms the servers up.
            if round > 0 {
                rounds.push(spent / workload.count as f64);
            }
        }
    }
    Ok(micros)
}
