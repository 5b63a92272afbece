//! The servers under test, each in a process of its own on the first core.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use axum::extract::DefaultBodyLimit;
use axum::routing::{post, post_service};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, StatusCode};
use tower_github_webhook::ValidateGitHubWebhookLayer;
use tower_webhook::store::MemoryStore;
use tower_webhook::{Delivery, Webhook};

use crate::payloads::{REAL, SECRET, SECRETS};

pub const PROGRAM: &str = "../target/release/tower-webhook";

/// What a handler needs to apply the same policy by hand.
#[derive(serde::Deserialize)]
struct Partial {
    action: Option<String>,
    repository: Option<Id>,
    installation: Option<Id>,
}

#[derive(serde::Deserialize)]
struct Id {
    id: u64,
}

pub async fn serve(kind: &str) -> Result<()> {
    let peer = || ValidateGitHubWebhookLayer::new(SECRET);
    let route = match kind {
        "floor" => post(floor),
        "tower-webhook" => {
            let repositories = std::env::var("WEBHOOK_REPOS")?
                .split(',')
                .map(str::parse)
                .collect::<Result<Vec<u64>, _>>()?;
            let webhook = Webhook::github(SECRETS.clone())
                .events(std::env::var("WEBHOOK_EVENTS")?.split(','))
                .repositories(repositories);
            post(async |_: Delivery| ())
                .route_layer(webhook.dedupe("bench", MemoryStore::new()).build()?)
        }
        "partial" => post(async |Json(read): Json<Partial>| {
            drop(std::hint::black_box((
                read.action,
                read.repository.map(|it| it.id),
                read.installation,
            )))
        })
        .layer(peer()),
        "value" => post(async |_: Json<serde_json::Value>| ()).layer(peer()),
        "octoevents" => {
            let dispatcher = octoevents::Dispatcher::builder()
                .always(async |_: octoevents::EventMeta| Ok::<_, octoevents::BoxError>(()))
                .build();
            post_service(
                octoevents::WebhookReceiverBuilder::new(octoevents::Verifier::new(
                    octoevents::WebhookSecret::new(SECRET),
                ))
                .build(dispatcher),
            )
        }
        _ => bail!("unknown server"),
    };
    // This crate lifts the limit by itself.
    let route = if kind == "tower-webhook" {
        route
    } else {
        route.layer(DefaultBodyLimit::disable())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);
    Ok(axum::serve(
        listener.tap_io(|stream| drop(stream.set_nodelay(true))),
        Router::new().route("/webhook", route),
    )
    .await?)
}

/// Reads the body and checks its HMAC, and nothing else.
async fn floor(headers: HeaderMap, body: Bytes) -> StatusCode {
    let claimed: [u8; 32] =
        const_hex::decode_to_array(&headers["x-hub-signature-256"].as_bytes()[7..]).unwrap();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes())
        .unwrap()
        .chain_update(&body);
    if mac.verify_slice(&claimed).is_ok() {
        StatusCode::OK
    } else {
        StatusCode::UNAUTHORIZED
    }
}

pub struct Server {
    child: Child,
    pub addr: SocketAddr,
}

impl Server {
    /// Its standard output is discarded, and its rules allow exactly the real payloads.
    pub fn start(command: &str) -> Result<Self> {
        let list = |values: std::collections::BTreeSet<String>| Vec::from_iter(values).join(",");
        let mut child = Command::new("taskset")
            .args(["-c", "0"])
            .args(command.split(' '))
            .envs([("WEBHOOK_SECRET", SECRET), ("WEBHOOK_ADDR", "127.0.0.1:0")])
            .env(
                "WEBHOOK_EVENTS",
                list(REAL.iter().map(|payload| payload.event.clone()).collect()),
            )
            .env(
                "WEBHOOK_REPOS",
                list(
                    REAL.iter()
                        .map(|payload| payload.repository.to_string())
                        .collect(),
                ),
            )
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let addr = lines.find_map(|line| {
            line.strip_prefix("listening on http://")?
                .strip_suffix("/webhook")?
                .parse()
                .ok()
        });
        std::thread::spawn(move || lines.count());
        Ok(Self {
            child,
            addr: addr.with_context(|| format!("`{command}` did not start"))?,
        })
    }

    /// The processor time of all its threads so far, user and system.
    pub fn cpu_micros(&self) -> f64 {
        let (mut clock, mut time) = (
            0,
            libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            },
        );
        // SAFETY: both calls only write through the pointers, which are to live locals.
        let failed = unsafe {
            libc::clock_getcpuclockid(self.child.id().cast_signed(), &mut clock)
                | libc::clock_gettime(clock, &mut time)
        };
        assert_eq!(failed, 0);
        time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
    }

    /// `VmRSS` or `VmHWM`, in megabytes.
    pub fn megabytes(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status
            .split(field)
            .nth(1)
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            * 1024.0
            / 1e6
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and(self.child.wait()).ok();
    }
}
