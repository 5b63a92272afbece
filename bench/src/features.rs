//! What each feature costs, with payloads of a typical size and of ten times that.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Request, Response};
use tokio::net::TcpListener;
use tower::{Layer, ServiceExt, service_fn};
use tower_webhook::body::Buffered;
use tower_webhook::inbox::OrderBy;
use tower_webhook::provider::{CustomHmac, Location};
use tower_webhook::store::{MemoryStore, ReceiptStore, RedisStore};
use tower_webhook::testing::TestDelivery;
use tower_webhook::verify::{Tenant, Tenants};
use tower_webhook::worker::Forward;
use tower_webhook::{Inbox, Outcome, Provider, Secrets, Webhook};

use crate::measure::{NO_TIME_LIMIT, format_rate, header, is_wanted, median, rate, row};
use crate::payloads::{self, Payload, SECRETS};
use crate::queues::{Queue, do_nothing};
use crate::stores::{Database, Kind};

const ROUNDS: usize = 7;
const SENDERS: usize = 64;
const WORKER_CONCURRENCY: u32 = 64;

pub async fn run() -> Result<()> {
    let workloads = [
        Workload {
            payload: payloads::push(8500),
            count: 10_000,
        },
        Workload {
            payload: payloads::push(85_000),
            count: 2000,
        },
    ];
    verification(&workloads).await?;
    receipt_stores(&workloads).await?;
    inboxes(&workloads).await
}

struct Workload {
    payload: Payload,
    /// How many deliveries an inbox gets. The other tables use a fraction or a multiple of this.
    count: usize,
}

/// Prints the time for one request through all the layers, for each way of verifying it.
async fn verification(workloads: &[Workload]) -> Result<()> {
    let cases = verification_cases()?;
    // Indexed by case, then workload, then round.
    let mut micros = vec![vec![Vec::new(); workloads.len()]; cases.len()];
    for _ in 0..ROUNDS {
        for (case, by_workload) in cases.iter().zip(&mut micros) {
            for (workload, rounds) in workloads.iter().zip(by_workload) {
                rounds.push(case.micros_per_request(workload).await?);
            }
        }
    }

    header("time for one request, without a socket", ["8 KB", "80 KB"]);
    let baseline = &micros[0];
    for (case, by_workload) in cases.iter().zip(&micros) {
        let mut cells = Vec::new();
        for (rounds, baseline_rounds) in by_workload.iter().zip(baseline) {
            let cost = median(rounds);
            let ratio = cost / median(baseline_rounds);
            cells.push(format!("{cost:.1} µs, {ratio:.2}x"));
        }
        row(case.name, cells);
    }
    Ok(())
}

/// Returns the baseline, followed by the other cases that are wanted.
fn verification_cases() -> Result<Vec<Case>> {
    let right_secret_last = Secrets::from_list(["one", "two"])?.and(SECRETS.clone());
    let right_secret_first = SECRETS.clone().and(right_secret_last.clone());
    let lookup = Tenants::lookup(async |hook| Ok(Some(Tenant::new(hook.path(), SECRETS.clone()))));
    let custom = CustomHmac::new("acme", "x-signature").id(Location::field("id"));

    let mut cases = vec![
        Case {
            is_form: true,
            ..Case::new("GitHub, form", Provider::github())
        },
        Case::github("the first of three secrets", right_secret_first),
        Case::github("the third of three secrets", right_secret_last),
        Case::github("tenant lookup", lookup),
        Case::new("custom HMAC", Provider::custom(custom)?),
    ];
    for name in [
        "gitea",
        "gitlab",
        "bitbucket-cloud",
        "bitbucket-data-center",
        "standard-webhooks",
        "stripe",
        "slack",
        "shopify",
    ] {
        cases.push(Case::new(name, name.parse()?));
    }
    cases.retain(|case| is_wanted(case.name));
    cases.insert(0, Case::new("GitHub, JSON", Provider::github()));
    Ok(cases)
}

/// One way of verifying requests.
struct Case {
    name: &'static str,
    provider: Provider,
    tenants: Tenants,
    is_form: bool,
}

impl Case {
    fn new(name: &'static str, provider: Provider) -> Self {
        Self {
            name,
            provider,
            tenants: SECRETS.clone().into(),
            is_form: false,
        }
    }

    fn github(name: &'static str, tenants: impl Into<Tenants>) -> Self {
        Self {
            tenants: tenants.into(),
            ..Self::new(name, Provider::github())
        }
    }

    async fn micros_per_request(&self, workload: &Workload) -> Result<f64> {
        let webhook = Webhook::builder(self.provider.clone(), self.tenants.clone())
            .all_events()
            .dedupe("bench", MemoryStore::new())
            .build()?;
        let requests = (0..workload.count / 10)
            .map(|id| self.request(&workload.payload, id))
            .collect();
        Ok(1e6 / process_all(webhook, requests, 1).await?)
    }

    fn request(&self, payload: &Payload, id: usize) -> Request<Buffered> {
        // Some senders put the id and the event's name in the body.
        let start = format!(r#"{{"id":"{id}","type":"push","#);
        let json = [start.as_bytes(), &payload.unique_json()[1..]].concat();
        let mut delivery = TestDelivery::new("push", json).provider(self.provider.clone());
        if self.is_form {
            delivery = delivery.form();
        }
        delivery.signed(&SECRETS)
    }
}

/// Prints the rate of inline deduplication with each store.
async fn receipt_stores(workloads: &[Workload]) -> Result<()> {
    let sqlite = Database::new(Kind::Sqlite).await?;
    let postgres = Database::new(Kind::Postgres).await?;
    let redis = RedisStore::connect(&std::env::var("TEST_REDIS_URL")?).await?;
    let stores: [(&str, Arc<dyn ReceiptStore>); 4] = [
        ("memory", Arc::new(MemoryStore::new())),
        ("Redis", Arc::new(redis)),
        ("SQLite", sqlite.receipts().await?),
        ("PostgreSQL", postgres.receipts().await?),
    ];

    header("inline deduplication, 64 senders", ["8 KB", "80 KB"]);
    for (name, store) in stores {
        if !is_wanted(&format!("inline: {name}")) {
            continue;
        }
        let mut cells = Vec::new();
        for workload in workloads {
            let webhook = Webhook::github(SECRETS.clone())
                .all_events()
                .dedupe("bench", store.clone())
                .build()?;
            let requests = (0..workload.count * 2)
                .map(|_| workload.payload.unique().signed(&SECRETS))
                .collect();
            cells.push(format_rate(process_all(webhook, requests, SENDERS).await?));
        }
        row(name, cells);
    }
    Ok(())
}

/// Sends `requests` through `webhook` to an empty handler, and returns the requests per second.
async fn process_all(
    webhook: Webhook,
    requests: Vec<Request<Buffered>>,
    senders: usize,
) -> Result<f64> {
    rate(requests, senders, NO_TIME_LIMIT, move |_, request| {
        process(webhook.clone(), request)
    })
    .await
}

async fn process(webhook: Webhook, request: Request<Buffered>) -> Result<()> {
    let handler = service_fn(async |_| Ok::<_, Infallible>(Response::new(Buffered::default())));
    let response = webhook.layer(handler).oneshot(request).await?;
    ensure!(response.extensions().get() == Some(&Outcome::Processed));
    Ok(())
}

enum InboxFeature {
    Plain,
    Ordered { keys: u32 },
    Encrypted,
    Forwarded(Forward),
}

/// Prints the rates of accepting and draining with each feature of the inbox.
async fn inboxes(workloads: &[Workload]) -> Result<()> {
    let features = [
        ("plain", InboxFeature::Plain),
        ("1,000 ordering keys", InboxFeature::Ordered { keys: 1000 }),
        ("one ordering key", InboxFeature::Ordered { keys: 1 }),
        ("encrypted", InboxFeature::Encrypted),
        (
            "forwarded",
            InboxFeature::Forwarded(start_destination().await?),
        ),
    ];
    header(
        "the inbox, 64 at a time",
        ["accept 8 KB", "drain 8 KB", "accept 80 KB", "drain 80 KB"],
    );
    for kind in Kind::DATABASES {
        for (feature_name, feature) in &features {
            let name = format!("{}: {feature_name}", kind.name());
            if !is_wanted(&name) {
                continue;
            }
            let mut cells = Vec::new();
            for workload in workloads {
                let rates = accept_and_drain(kind, feature, workload).await?;
                cells.extend(rates.map(format_rate));
            }
            row(&name, cells);
        }
    }
    Ok(())
}

/// Returns the deliveries per second that a new inbox accepts, and that it drains.
async fn accept_and_drain(
    kind: Kind,
    feature: &InboxFeature,
    workload: &Workload,
) -> Result<[f64; 2]> {
    let database = Database::new(kind).await?;
    let inbox = Inbox::new("bench", database.inbox().await?);
    let inbox = match *feature {
        InboxFeature::Ordered { keys } => {
            let random_key = OrderBy::key(move |_| Some(fastrand::u32(..keys).to_string()));
            inbox.order_by(random_key)
        }
        InboxFeature::Encrypted => inbox.encrypt_with(&Secrets::new(Secrets::generate())?)?,
        InboxFeature::Plain | InboxFeature::Forwarded(_) => inbox,
    };

    let deliveries = payloads::deliveries(std::slice::from_ref(&workload.payload), workload.count);
    let queue = Queue::Inbox(inbox.clone());
    let accept_rate = queue.push_all(deliveries, SENDERS, NO_TIME_LIMIT).await?;

    let started = Instant::now();
    let drained = if let InboxFeature::Forwarded(forward) = feature {
        let worker = inbox.worker(forward.clone());
        worker.concurrency(WORKER_CONCURRENCY).drain().await?
    } else {
        let worker = inbox.worker(do_nothing());
        worker.concurrency(WORKER_CONCURRENCY).drain().await?
    };
    ensure!(drained.completed == workload.count as u64);
    let drain_rate = workload.count as f64 / started.elapsed().as_secs_f64();
    Ok([accept_rate, drain_rate])
}

/// Starts a server that reads each body and answers 200, and returns a service that forwards to it.
async fn start_destination() -> Result<Forward> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let router = axum::Router::new().fallback(async |_: Bytes| ());
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(Forward::new(&url, SECRETS.clone())?)
}
