//! What each feature costs, at the usual size and at ten times that.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_webhook::body::Buffered;
use tower_webhook::inbox::OrderBy;
use tower_webhook::provider::{CustomHmac, Location};
use tower_webhook::store::{MemoryStore, ReceiptStore, RedisStore};
use tower_webhook::testing::TestDelivery;
use tower_webhook::verify::{Tenant, Tenants};
use tower_webhook::worker::Forward;
use tower_webhook::{Delivery, Inbox, Outcome, Provider, Secrets, Webhook};

use crate::measure::{header, is_wanted, median, rate, row, thousands};
use crate::payloads::{self, Payload, SECRETS, cycle};
use crate::queues::{Queue, do_nothing};
use crate::stores::{Database, KINDS};

pub async fn run() -> Result<()> {
    let sizes = [
        (payloads::push(8500), 10_000),
        (payloads::push(85_000), 2000),
    ];
    in_process(&sizes).await?;
    inline_stores(&sizes).await?;
    inboxes(&sizes).await
}

async fn process(webhook: Webhook, request: Request<Buffered>) -> Result<()> {
    let service = webhook.layer(service_fn(async |_| {
        Ok::<_, Infallible>(Response::new(Buffered::default()))
    }));
    ensure!(service.oneshot(request).await?.extensions().get() == Some(&Outcome::Processed));
    Ok(())
}

async fn in_process(sizes: &[(Payload, usize)]) -> Result<()> {
    let fixed = || Tenants::from(SECRETS.clone());
    let third = Secrets::from_list(["one", "two"])?.and(SECRETS.clone());
    let lookup = Tenants::lookup(async |hook| Ok(Some(Tenant::new(hook.path(), SECRETS.clone()))));
    let mut cases = vec![
        ("GitHub, JSON", Provider::github(), fixed(), false),
        ("GitHub, form", Provider::github(), fixed(), true),
        (
            "the first of three secrets",
            Provider::github(),
            SECRETS.clone().and(third.clone()).into(),
            false,
        ),
        (
            "the third of three secrets",
            Provider::github(),
            third.into(),
            false,
        ),
        ("tenant lookup", Provider::github(), lookup, false),
        (
            "custom HMAC",
            Provider::custom(CustomHmac::new("acme", "x-signature").id(Location::field("id")))?,
            fixed(),
            false,
        ),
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
        cases.push((name, name.parse()?, fixed(), false));
    }

    cases.retain(|case| is_wanted(case.0) || case.0 == "GitHub, JSON");
    let mut rounds = vec![vec![Vec::new(); sizes.len()]; cases.len()];
    for _ in 0..7 {
        for ((_, provider, tenants, is_form), rounds) in cases.iter().zip(&mut rounds) {
            for ((payload, count), rounds) in sizes.iter().zip(rounds) {
                let webhook = Webhook::builder(provider.clone(), tenants.clone())
                    .all_events()
                    .dedupe("bench", MemoryStore::new())
                    .build()?;
                let request = |number| {
                    let json = [
                        format!(r#"{{"id":"{number}","type":"push","#).as_bytes(),
                        &payload.unique_json()[1..],
                    ]
                    .concat();
                    let delivery = TestDelivery::new("push", json).provider(provider.clone());
                    if *is_form { delivery.form() } else { delivery }.signed(&SECRETS)
                };
                let requests = (0..count / 10).map(request).collect();
                rounds.push(
                    1e6 / rate(requests, 1, Duration::MAX, move |_, request| {
                        process(webhook.clone(), request)
                    })
                    .await?,
                );
            }
        }
    }
    header("the stack in process", ["8 KB", "80 KB"]);
    let costs: Vec<Vec<f64>> = rounds
        .into_iter()
        .map(|sizes| sizes.into_iter().map(median).collect())
        .collect();
    for ((name, ..), own) in cases.iter().zip(&costs) {
        row(
            name,
            own.iter()
                .zip(&costs[0])
                .map(|(cost, base)| format!("{cost:.1} µs, {:.2}x", cost / base)),
        );
    }
    Ok(())
}

async fn inline_stores(sizes: &[(Payload, usize)]) -> Result<()> {
    let databases = [
        Database::new(KINDS[0].1).await?,
        Database::new(KINDS[1].1).await?,
    ];
    let stores: [(&str, Arc<dyn ReceiptStore>); 4] = [
        ("memory", Arc::new(MemoryStore::new())),
        (
            "Redis",
            Arc::new(RedisStore::connect(&std::env::var("TEST_REDIS_URL")?).await?),
        ),
        ("SQLite", databases[0].receipts().await?),
        ("PostgreSQL", databases[1].receipts().await?),
    ];
    header("inline dedupe, 64 senders", ["8 KB", "80 KB"]);
    for (name, store) in stores
        .into_iter()
        .filter(|(name, _)| is_wanted(&format!("inline: {name}")))
    {
        let mut cells = Vec::new();
        for (payload, count) in sizes {
            let webhook = Webhook::github(SECRETS.clone())
                .all_events()
                .dedupe("bench", store.clone())
                .build()?;
            let requests = (0..count * 2)
                .map(|_| payload.unique().signed(&SECRETS))
                .collect();
            cells.push(thousands(
                rate(requests, 64, Duration::MAX, move |_, request| {
                    process(webhook.clone(), request)
                })
                .await?,
            ));
        }
        row(name, cells);
    }
    Ok(())
}

async fn inboxes(sizes: &[(Payload, usize)]) -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let forward = Forward::new(
        &format!("http://{}/", listener.local_addr()?),
        SECRETS.clone(),
    )?;
    tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new().fallback(async |_: bytes::Bytes| ()),
        )
        .into_future(),
    );
    let among = |keys: u32| OrderBy::key(move |_| Some(fastrand::u32(..keys).to_string()));

    header(
        "the inbox, 64 at a time",
        ["accept 8 KB", "drain 8 KB", "accept 80 KB", "drain 80 KB"],
    );
    for (store, kind) in KINDS {
        for feature in [
            "plain",
            "1,000 ordering keys",
            "one ordering key",
            "encrypted",
            "forwarded",
        ] {
            if !is_wanted(&format!("{store}: {feature}")) {
                continue;
            }
            let mut cells = Vec::new();
            for (payload, count) in sizes {
                let database = Database::new(kind).await?;
                let inbox = Inbox::new("bench", database.inbox().await?);
                let inbox = match feature {
                    "1,000 ordering keys" => inbox.order_by(among(1000)),
                    "one ordering key" => inbox.order_by(among(1)),
                    "encrypted" => inbox.encrypt_with(&Secrets::new(Secrets::generate())?)?,
                    _ => inbox,
                };
                let (deliveries, queue): (Vec<Delivery>, _) = (
                    cycle(std::slice::from_ref(payload), *count)
                        .map(|sent| sent.delivery())
                        .collect(),
                    Queue::Inbox(inbox.clone()),
                );
                cells.push(thousands(
                    rate(deliveries, 64, Duration::MAX, move |sender, delivery| {
                        queue.clone().push(sender, delivery)
                    })
                    .await?,
                ));
                let started = Instant::now();
                let drained = match feature {
                    "forwarded" => {
                        inbox
                            .worker(forward.clone())
                            .concurrency(64)
                            .drain()
                            .await?
                    }
                    _ => inbox.worker(do_nothing()).concurrency(64).drain().await?,
                };
                ensure!(drained.completed == *count as u64);
                cells.push(thousands(*count as f64 / started.elapsed().as_secs_f64()));
            }
            row(&format!("{store}: {feature}"), cells);
        }
    }
    Ok(())
}
