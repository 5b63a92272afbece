//! What a release has stored opens in every later one.
//!
//! `tests/formats/` holds what `write` left in each store when a format was frozen. For a new format,
//! `TEST_SAVE_FORMAT=tests/formats/v2 scripts/test formats::` adds its files.

use std::process::Command;

use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::inbox::OrderBy;
use tower_webhook::provider::{CustomHmac, Location};
use tower_webhook::verify::{Tenant, Tenants};

use crate::support::*;

const FROZEN: [&str; 1] = [concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1")];
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Each entry's id, state and attempts, and whether it has its payload.
const ENTRIES: [(&str, State, u32, bool); 12] = [
    ("kept", State::Completed, 1, true),
    ("completed", State::Completed, 1, false),
    ("dead", State::Dead, 1, true),
    ("discarded", State::Discarded, 1, false),
    ("failed", State::Failed, 1, true),
    ("behind the failed", State::Received, 0, true),
    ("processing", State::Processing, 1, true),
    ("completed but unsettled", State::Completed, 1, true),
    ("form", State::Received, 0, true),
    ("tenant", State::Received, 0, true),
    ("custom", State::Received, 0, true),
    ("encrypted", State::Received, 0, true),
];

/// The frozen files hold these bytes, so this never changes.
fn sample(id: &str) -> TestDelivery {
    let repository = id
        .trim_start_matches("behind the ")
        .bytes()
        .map(u64::from)
        .sum::<u64>();
    let payload = format!(
        r#"{{"after":"{id} é\u0000","installation":{{"id":7}},"repository":{{"id":{repository},"full_name":"acme/app"}}}}"#
    );
    let delivery = TestDelivery::new("push", payload).id(id);
    match id {
        "form" => delivery.form(),
        "custom" => {
            let sender = CustomHmac::new("acme", "x-signature").id(Location::header("x-id"));
            delivery.provider(Provider::custom(sender).unwrap())
        }
        _ => delivery,
    }
}

fn request(sent: &TestDelivery) -> Request<Buffered> {
    sent.signed(&Secrets::new("format").unwrap())
        .with("x-github-hook-id", "42")
}

fn builder(id: &str) -> WebhookBuilder {
    let secrets = Secrets::new("format").unwrap().labelled("first");
    let tenant = Tenant::new("acme", secrets.clone());
    let tenants = if id == "tenant" {
        Tenants::lookup(move |_| std::future::ready(Ok(Some(tenant.clone()))))
    } else {
        secrets.into()
    };
    Webhook::builder(sample(id).delivery().provider().clone(), tenants).all_events()
}

async fn deliver(inbox: &Inbox, id: &str, sent: TestDelivery) -> Outcome {
    answer(builder(id).inbox(inbox).unwrap(), request(&sent))
        .await
        .outcome
        .unwrap()
}

fn open(store: impl InboxStore) -> Inbox {
    Inbox::new("frozen", store)
        .order_by(OrderBy::repository())
        .retention(CENTURY)
}

fn encrypted(inbox: Inbox) -> Inbox {
    inbox
        .encrypt_with(&Secrets::new("the key of the frozen formats, which is no secret").unwrap())
        .unwrap()
}

fn inline(store: impl ReceiptStore) -> Webhook {
    builder("any")
        .dedupe_with(
            DedupeLayer::new("inline", store)
                .lease(ms(500))
                .retention(CENTURY),
        )
        .build()
        .unwrap()
}

async fn write<F: Future<Output = ()> + Send + 'static>(
    store: impl InboxStore + ReceiptStore + Clone,
    complete: impl Fn(Ticket) -> F + Send + Sync + 'static,
) {
    let inbox = open(store.clone());
    let accept = async |inbox: &Inbox, ids: &[&str]| {
        for id in ids {
            assert_eq!(deliver(inbox, id, sample(id)).await, Outcome::Accepted);
        }
    };
    let handlers = Handlers::new().on_raw("push", move |delivery| {
        let completion = delivery
            .id()
            .ends_with("unsettled")
            .then(|| complete(delivery.ticket().unwrap()));
        async move {
            match delivery.id() {
                "kept" | "completed" => Ok(()),
                "dead" | "discarded" => Err(Failure::permanent("broken")),
                "failed" => Err(Failure::retry_after(CENTURY, "busy")),
                _ => {
                    futures_util::future::OptionFuture::from(completion).await;
                    std::future::pending().await
                }
            }
        }
    });
    accept(&inbox, &["kept"]).await;
    inbox
        .clone()
        .keep_payloads()
        .worker(handlers.clone())
        .drain()
        .await
        .unwrap();
    accept(
        &inbox,
        &[
            "completed",
            "dead",
            "discarded",
            "failed",
            "behind the failed",
        ],
    )
    .await;
    inbox.worker(handlers.clone()).drain().await.unwrap();
    inbox
        .discard(&inbox.list(&Filter::new().ids(["discarded"])).await.unwrap())
        .await
        .unwrap();

    accept(&inbox, &["processing", "completed but unsettled"]).await;
    let worker = tokio::spawn(
        inbox
            .worker(handlers)
            .lease(ms(3000))
            .run_until(std::future::pending::<()>()),
    );
    eventually(async || count(&inbox, State::Completed).await == 3).await;
    worker.abort();
    accept(&inbox, &["form", "tenant", "custom"]).await;
    accept(&encrypted(inbox.clone()), &["encrypted"]).await;
    write_receipts(store).await;
}

async fn write_receipts(store: impl ReceiptStore + Clone) {
    for (id, status) in [
        ("completed", StatusCode::OK),
        ("failed", StatusCode::BAD_GATEWAY),
    ] {
        let handler = service_fn(move |_| {
            std::future::ready(Response::builder().status(status).body(String::new()))
        });
        inline(store.clone())
            .layer(handler)
            .oneshot(request(&sample(id)))
            .await
            .unwrap();
    }
    let mut terms = Terms::default();
    (terms.lease, terms.retention) = (ms(1), CENTURY);
    ReceiptStore::claim(&store, ABANDONED, terms).await.unwrap();
}

const ABANDONED: Receipt = Receipt {
    key: Digest([1; 16]),
    fingerprint: None,
};

async fn check(store: impl InboxStore + ReceiptStore + Clone) {
    let inbox = encrypted(open(store.clone()));
    let listed = entries(&inbox).await;
    assert_eq!(listed.len(), ENTRIES.len());
    for (entry, (id, state, attempts, has_payload)) in listed.iter().zip(ENTRIES) {
        let (shown, sent) = (inbox.show(entry).await.unwrap(), sample(id).delivery());
        assert_eq!(
            (
                &*entry.summary.id,
                entry.state,
                entry.attempts,
                shown.is_some()
            ),
            (id, state, attempts, has_payload)
        );
        assert_eq!(
            entry.error.as_deref(),
            [("dead", "broken"), ("failed", "busy")]
                .iter()
                .find(|it| it.0 == id)
                .map(|it| it.1)
        );
        let Some(shown) = shown else { continue };
        assert_eq!(
            (shown.raw_body(), shown.payload()),
            (sent.raw_body(), sent.payload()),
            "{id}"
        );
        assert_eq!(
            (shown.provider().name(), shown.event()),
            (sent.provider().name(), sent.event())
        );
        assert_eq!(
            (shown.id(), shown.secret_label(), shown.tenant()),
            (id, "first", (id == "tenant").then_some("acme"))
        );
        assert_eq!(
            shown
                .header("x-github-hook-id")
                .is_some_and(|hook| hook == "42"),
            id != "custom"
        );
    }

    // A newcomer to a stored line waits its turn, and all else that is pending runs.
    deliver(&inbox, "any", sample("behind the behind the failed")).await;
    let seen = Seen::default();
    let drain_until = async |handled| {
        eventually(async || {
            inbox.worker(seen.succeeding()).drain().await.is_ok() && seen.count() >= handled
        })
        .await;
    };
    drain_until(5).await;
    assert_eq!(
        sorted(seen.ids()),
        ["custom", "encrypted", "form", "processing", "tenant"]
    );
    assert_eq!(
        deliver(&inbox, "any", sample("failed")).await,
        Outcome::Accepted
    );
    drain_until(8).await;
    assert_eq!(
        seen.ids()[5..],
        [
            "failed",
            "behind the failed",
            "behind the behind the failed"
        ]
    );
    assert_eq!(inbox.replay(&listed[..4]).await.unwrap(), 2);
    drain_until(10).await;
    assert_eq!(sorted(seen.ids()[8..].to_vec()), ["dead", "kept"]);

    for (id, ..) in ENTRIES {
        assert_eq!(
            deliver(&inbox, id, sample(id)).await,
            Outcome::Duplicate,
            "{id}"
        );
    }
    assert_eq!(
        deliver(&inbox, "any", sample("discarded").id("another")).await,
        Outcome::Replay
    );
    check_receipts(store).await;
}

async fn check_receipts(store: impl ReceiptStore + Clone) {
    let seen = Seen::default();
    let service = inline(store.clone()).layer(seen.clone());
    for (sent, outcome) in [
        (sample("completed"), Outcome::Duplicate),
        (sample("completed").id("another"), Outcome::Replay),
        (sample("failed"), Outcome::Processed),
    ] {
        assert_eq!(
            answer(service.clone(), request(&sent)).await.outcome,
            Some(outcome)
        );
    }
    assert_eq!(seen.all()[0].attempt(), 2);
    let claim = async || {
        ReceiptStore::claim(&store, ABANDONED, Terms::default())
            .await
            .unwrap()
    };
    eventually(async || matches!(claim().await, Claim::Granted { attempt: 2, .. })).await;
}

fn sorted(mut ids: Vec<String>) -> Vec<String> {
    ids.sort();
    ids
}

#[tokio::test]
async fn sqlite_files_of_every_format_open_whole() {
    let dir = scratch();
    let store = SqliteStore::open(dir.path().join("new")).await.unwrap();
    let completing = store.clone();
    write(store.clone(), move |ticket| {
        let store = completing.clone();
        async move { store.complete_with(ticket, |_| Ok(())).await.unwrap() }
    })
    .await;
    if let Ok(prefix) = std::env::var("TEST_SAVE_FORMAT") {
        let file = rusqlite::Connection::open(dir.path().join("new")).unwrap();
        file.execute("VACUUM INTO ?1", [format!("{prefix}.sqlite")])
            .unwrap();
    }
    check(store).await;

    for prefix in FROZEN {
        let dir = scratch();
        std::fs::copy(format!("{prefix}.sqlite"), dir.path().join("old")).unwrap();
        check(SqliteStore::open(dir.path().join("old")).await.unwrap()).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn postgres_dumps_of_every_format_open_whole() {
    let database = Database::new().await;
    let (store, url) = (database.store().await, database.url.clone());
    write(store.clone(), move |ticket| {
        let url = url.clone();
        async move {
            drop(
                connect(&url)
                    .await
                    .execute(PostgresStore::COMPLETE, &[&ticket.entry, &ticket.token])
                    .await,
            )
        }
    })
    .await;
    if let Ok(prefix) = std::env::var("TEST_SAVE_FORMAT") {
        let dump = run(Command::new("pg_dump").args(["--no-owner", &database.url]))
            .await
            .ok();
        // Older versions of psql do not know these two commands.
        let is_portable =
            |line: &&str| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict");
        std::fs::write(
            format!("{prefix}.sql"),
            String::from_iter(dump.split_inclusive('\n').filter(is_portable)),
        )
        .unwrap();
    }
    check(store).await;

    for prefix in FROZEN {
        let database = Database::new().await;
        run(Command::new("psql").args([
            &database.url,
            "-qv",
            "ON_ERROR_STOP=1",
            "-f",
            &format!("{prefix}.sql"),
        ]))
        .await
        .ok();
        check(database.store().await).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn redis_snapshots_of_every_format_open_whole() {
    let serve = async |dir: &tempfile::TempDir| {
        let port = refusing_port().1.port();
        let redis = start_redis(port, &format!("--dir {}", dir.path().display())).await;
        (
            redis,
            port,
            RedisStore::connect(&format!("redis://127.0.0.1:{port}"))
                .await
                .unwrap(),
        )
    };
    let dir = scratch();
    let (_redis, port, store) = serve(&dir).await;
    write_receipts(store.clone()).await;
    if let Ok(prefix) = std::env::var("TEST_SAVE_FORMAT") {
        run(Command::new("redis-cli").args(["-p", &port.to_string(), "SAVE"]))
            .await
            .ok();
        std::fs::copy(dir.path().join("dump.rdb"), format!("{prefix}.rdb")).unwrap();
    }
    check_receipts(store).await;

    for prefix in FROZEN {
        let dir = scratch();
        std::fs::copy(format!("{prefix}.rdb"), dir.path().join("dump.rdb")).unwrap();
        let (_redis, _, store) = serve(&dir).await;
        check_receipts(store).await;
    }
}
