//! How the inbox performs with a very large backlog or history, and its latency when idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{Notify, mpsc, oneshot};
use tower_webhook::inbox::OrderBy;
use tower_webhook::store::{Filter, State, StoreError};
use tower_webhook::testing::TestDelivery;
use tower_webhook::{Delivery, Failure, Handlers, Inbox};

use crate::measure::{NO_TIME_LIMIT, header, median, median_ratio, rate, row};
use crate::payloads::{about_8_kb, cycle};
use crate::queues::{Queue, do_nothing};
use crate::stores::{Database, Kind};

const DEFAULT_ROWS: usize = 1_000_000;
const SMALL_BACKLOG: usize = 1000;
const ROUNDS: usize = 9;
const FILL_CONCURRENCY: usize = 256;

/// All deliveries of this event share one ordering key.
const ORDERED_EVENT: &str = "push";
/// Deliveries of this event have no ordering key.
const UNORDERED_EVENT: &str = "star";

pub async fn run() -> Result<()> {
    let rows = match std::env::var("BENCH_ROWS") {
        Ok(rows) => rows.parse()?,
        Err(_) => DEFAULT_ROWS,
    };
    let sqlite = measure(Kind::Sqlite, rows).await?;
    let postgres = measure(Kind::Postgres, rows).await?;

    header(
        &format!("with {rows} rows"),
        Kind::DATABASES.map(Kind::name),
    );
    for ((name, sqlite), (_, postgres)) in sqlite.into_iter().zip(postgres) {
        row(&name, [sqlite, postgres]);
    }
    Ok(())
}

/// Returns the name and the cell of each row, for one kind of database.
async fn measure(kind: Kind, rows: usize) -> Result<Vec<(String, String)>> {
    let mut results = Vec::new();
    let mut record = |name: &str, cell: String| results.push((name.to_owned(), cell));

    let small_database = Database::new(kind).await?;
    let small = open(&small_database).await?;
    record(
        "idle inbox: delay until the handler starts, median and worst of 200",
        idle_latency(&small).await?,
    );

    {
        let database = Database::new(kind).await?;
        let blocked = open(&database).await?;
        fill(&blocked, ORDERED_EVENT, rows).await?;
        fill(&blocked, UNORDERED_EVENT, 10_000).await?;
        record(
            "claim and complete, backlog blocked by one key (and ratio to a backlog of 1,000)",
            compare_claims(&blocked, &small).await?,
        );
    }

    let database = Database::new(kind).await?;
    let inbox = open(&database).await?;
    fill(&inbox, UNORDERED_EVENT, rows).await?;
    record(
        "claim and complete, whole backlog due (and ratio to a backlog of 1,000)",
        compare_claims(&inbox, &small).await?,
    );

    for state in ["pending", "completed"] {
        record(&format!("stats, all {state}"), time(inbox.stats()).await?);
        for (query, filter) in [
            ("list a page", Filter::new()),
            ("list dead letters", Filter::new().state(State::Dead)),
            ("find an id", Filter::new().ids(["none"])),
        ] {
            record(
                &format!("{query}, all {state}"),
                time(inbox.list(&filter)).await?,
            );
        }
        inbox.worker(do_nothing()).concurrency(256).drain().await?;
    }

    let bytes_per_receipt = database.history_bytes().await? / rows as i64;
    record(
        "disk for each completed receipt",
        format!("{bytes_per_receipt} B"),
    );
    let hour = Duration::from_secs(3600);
    record("prune, nothing old enough", time(inbox.prune(hour)).await?);
    record("prune all", time(inbox.prune(Duration::ZERO)).await?);
    Ok(results)
}

async fn open(database: &Database) -> Result<Inbox> {
    let order = OrderBy::key(|delivery| (delivery.event() == ORDERED_EVENT).then(String::new));
    let inbox = Inbox::new("bench", database.inbox().await?);
    Ok(inbox.max_backlog(u64::MAX, u64::MAX).order_by(order))
}

/// Adds `count` small deliveries of `event`.
async fn fill(inbox: &Inbox, event: &'static str, count: usize) -> Result<()> {
    let queue = Queue::Inbox(inbox.clone());
    // Each delivery is built when it is sent, so that they are never all in memory.
    let send = move |sender, number: usize| {
        let json =
            format!(r#"{{"number":{number},"repository":{{"id":1,"full_name":"acme/app"}}}}"#);
        let delivery = TestDelivery::new(event, json).delivery();
        queue.clone().push(sender, delivery)
    };
    rate((0..count).collect(), FILL_CONCURRENCY, NO_TIME_LIMIT, send).await?;
    Ok(())
}

async fn time<T>(call: impl Future<Output = Result<T, StoreError>>) -> Result<String> {
    let started = Instant::now();
    call.await?;
    Ok(format!("{:.1} ms", started.elapsed().as_secs_f64() * 1e3))
}

/// Returns the time to claim and complete a delivery in `large`, and its ratio to that in `small`.
async fn compare_claims(large: &Inbox, small: &Inbox) -> Result<String> {
    let mut small_micros = Vec::new();
    let mut large_micros = Vec::new();
    // The two take turns, because the disk's speed drifts and a database can be busy after a fill.
    for _ in 0..ROUNDS {
        fill(small, UNORDERED_EVENT, SMALL_BACKLOG).await?;
        small_micros.push(micros_per_delivery(small, SMALL_BACKLOG).await?);
        large_micros.push(micros_per_delivery(large, SMALL_BACKLOG).await?);
    }
    let ratio = median_ratio(&large_micros, &small_micros);
    Ok(format!("{:.0} µs, {ratio:.2}x", median(&large_micros)))
}

/// Times a worker with default settings until it has handled `count` deliveries.
///
/// The first ordered delivery fails, which blocks all the other ordered ones for a day.
async fn micros_per_delivery(inbox: &Inbox, count: usize) -> Result<f64> {
    const DAY: Duration = Duration::from_secs(24 * 3600);

    let handled = Arc::new(AtomicUsize::new(0));
    let done = Arc::new(Notify::new());
    let started = Instant::now();
    let signal = done.clone();
    let handlers = Handlers::new()
        .on_raw(ORDERED_EVENT, async |_| {
            Err(Failure::retry_after(DAY, "blocked"))
        })
        .otherwise(move |_| {
            if handled.fetch_add(1, Relaxed) + 1 == count {
                signal.notify_one();
            }
            async { Ok(()) }
        });
    inbox.worker(handlers).run_until(done.notified()).await?;
    Ok(started.elapsed().as_secs_f64() * 1e6 / count as f64)
}

/// Returns the median and the longest time from the return of `accept` to the start of the handler.
async fn idle_latency(inbox: &Inbox) -> Result<String> {
    let (report_start, mut starts) = mpsc::unbounded_channel();
    let handlers = Handlers::new().otherwise(move |_: Delivery| {
        std::future::ready(report_start.send(Instant::now()).map_err(Into::into))
    });
    let (stop, stopped) = oneshot::channel::<()>();
    let worker = tokio::spawn(inbox.worker(handlers).run_until(stopped));

    let mut millis = Vec::new();
    for sent in cycle(&about_8_kb(), 200) {
        // Let the worker become idle.
        tokio::time::sleep(Duration::from_millis(20)).await;
        inbox.accept(&sent.delivery()).await?;
        let accepted = Instant::now();
        let started: Instant = starts.recv().await.context("the worker stopped early")?;
        millis.push((started - accepted).as_secs_f64() * 1e3);
    }
    drop(stop);
    worker.await??;

    let worst = millis.iter().copied().fold(0.0, f64::max);
    Ok(format!("{:.2} ms, {worst:.2} ms", median(&millis)))
}
