//! The inline stack beside the floor and the peers.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::Result;
use http::{Request, Response};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_github_webhook::ValidateGitHubWebhookLayer;
use tower_webhook::Webhook;
use tower_webhook::body::Buffered;
use tower_webhook::store::MemoryStore;

use crate::load::{on_the_wire, pin_to_second_core, send};
use crate::measure::{header, is_wanted, median, row};
use crate::payloads::{self, REAL, SECRET, SECRETS, cycle};
use crate::servers::{PROGRAM, Server};

const ROUNDS: usize = 21;

/// The server's processor time for one delivery. Servers take turns in each round, and the median round counts.
pub fn over_sockets() -> Result<()> {
    let own = |kind: &str| {
        format!(
            "{} server {kind}",
            std::env::current_exe().unwrap().display()
        )
    };
    let commands = [
        ("floor: axum reads and HMACs", own("floor")),
        ("tower-webhook on axum", own("tower-webhook")),
        (
            "`serve --dedupe memory`",
            format!("{PROGRAM} serve --dedupe memory"),
        ),
        ("tower-github-webhook + partial struct", own("partial")),
        ("octoevents", own("octoevents")),
        ("tower-github-webhook + `Value`", own("value")),
        ("@octokit/webhooks", "node octokit.js".to_owned()),
    ];
    let push = |size| vec![payloads::push(size)];
    let cases = [
        ("real mix", REAL.clone(), 3000, 16),
        ("1 KB", push(1300), 4000, 16),
        ("8 KB", payloads::about_8_kb(), 3000, 16),
        ("25 KB", push(25_000), 1500, 16),
        ("1 MB", push(1_000_000), 32, 4),
        ("25 MB", push(25_000_000), 4, 1),
    ];
    let cases: Vec<_> = cases.into_iter().filter(|case| is_wanted(case.0)).collect();
    // The others' costs are ratios to the floor's.
    let commands: Vec<_> = commands
        .into_iter()
        .filter(|(name, _)| name.starts_with("floor") || is_wanted(name))
        .collect();
    pin_to_second_core();
    let mut cells = vec![Vec::new(); commands.len()];
    for (_, payloads, count, connections) in &cases {
        let servers = commands
            .iter()
            .map(|(_, command)| Server::start(command))
            .collect::<Result<Vec<_>>>()?;
        let mut rounds = Vec::new();
        for _ in 0..=ROUNDS {
            let requests: Vec<_> = cycle(payloads, *count).map(on_the_wire).collect();
            let cost = |server: &Server| {
                let before = server.cpu_micros();
                send(server.addr, &requests, *connections)
                    .map(|()| (server.cpu_micros() - before) / *count as f64)
            };
            rounds.push(servers.iter().map(cost).collect::<Result<Vec<_>>>()?);
        }
        // The first round only warms up.
        for (index, cells) in cells.iter_mut().enumerate() {
            cells.push(match index {
                0 => format!(
                    "{:.1} µs",
                    median(rounds[1..].iter().map(|costs| costs[0]).collect())
                ),
                _ => format!(
                    "{:.2}x",
                    median(
                        rounds[1..]
                            .iter()
                            .map(|costs| costs[index] / costs[0])
                            .collect()
                    )
                ),
            });
        }
    }
    header(
        "server CPU for one delivery",
        cases.iter().map(|case| case.0),
    );
    commands
        .iter()
        .zip(cells)
        .for_each(|((name, _), cells)| row(name, cells));
    Ok(())
}

pub async fn refusals() -> Result<()> {
    async fn nanos<B>(
        service: impl Service<Request<Buffered>, Response = Response<B>, Error = Infallible> + Clone,
        request: &Request<Buffered>,
    ) -> f64 {
        let (requests, started) = (vec![request.clone(); 100], Instant::now());
        for request in requests {
            assert_eq!(
                service.clone().oneshot(request).await.unwrap().status(),
                401
            );
        }
        started.elapsed().as_nanos() as f64 / 100.0
    }
    async fn handle<B>(_: Request<B>) -> Result<Response<Buffered>, Infallible> {
        Ok(Response::default())
    }
    let ours = Webhook::github(SECRETS.clone())
        .all_events()
        .dedupe("bench", MemoryStore::new())
        .build()?
        .layer(service_fn(handle));
    let theirs = ValidateGitHubWebhookLayer::new(SECRET).layer(service_fn(handle));

    header(
        "refusing in process",
        ["tower-github-webhook", "tower-webhook", "ratio"],
    );
    for (size_name, size) in [("8 KB", 8000), ("25 MB", 25_000_000)] {
        for (name, signature) in [("missing", None), ("malformed", Some("sha256=zz"))] {
            let mut request = payloads::push(size).unique().signed(&SECRETS);
            request.headers_mut().remove("x-hub-signature-256");
            request.headers_mut().extend(signature.map(|text| {
                (
                    http::HeaderName::from_static("x-hub-signature-256"),
                    http::HeaderValue::from_static(text),
                )
            }));
            let mut rounds = [Vec::new(), Vec::new()];
            for _ in 0..2001 {
                rounds[0].push(nanos(theirs.clone(), &request).await);
                rounds[1].push(nanos(ours.clone(), &request).await);
            }
            let [theirs, ours] = rounds.map(median);
            row(
                &format!("{name} signature, {size_name}"),
                [
                    format!("{theirs:.0} ns"),
                    format!("{ours:.0} ns"),
                    format!("{:.2}x", ours / theirs),
                ],
            );
        }
    }
    Ok(())
}
