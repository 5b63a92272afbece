//! Claims and management with a huge backlog and history, and the latency of an idle inbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::{Notify, mpsc};
use tower_webhook::inbox::OrderBy;
use tower_webhook::store::{Filter, State, StoreError};
use tower_webhook::testing::TestDelivery;
use tower_webhook::{Delivery, Failure, Handlers, Inbox};

use crate::measure::{header, median, rate, row};
use crate::payloads::{about_8_kb, cycle};
use crate::queues::{Queue, do_nothing};
use crate::stores::{Database, KINDS, Kind};

pub async fn run() -> Result<()> {
    let rows: usize = std::env::var("BENCH_ROWS").map_or(Ok(1_000_000), |rows| rows.parse())?;
    let (sqlite, postgres) = (
        measure(Kind::Sqlite, rows).await?,
        measure(Kind::Postgres, rows).await?,
    );
    header(&format!("with {rows} rows"), KINDS.map(|(name, _)| name));
    sqlite
        .into_iter()
        .zip(postgres)
        .for_each(|((name, sqlite), (_, postgres))| row(&name, [sqlite, postgres]));
    Ok(())
}

async fn measure(kind: Kind, rows: usize) -> Result<Vec<(String, String)>> {
    let mut results = Vec::new();
    let mut note = |name: &str, value: String| results.push((name.to_owned(), value));
    let open = async |database: &Database| {
        let only_pushes = OrderBy::key(|delivery| (delivery.event() == "push").then(String::new));
        anyhow::Ok(
            Inbox::new("bench", database.inbox().await?)
                .max_backlog(u64::MAX, u64::MAX)
                .order_by(only_pushes),
        )
    };

    let small_database = Database::new(kind).await?;
    let small = open(&small_database).await?;
    note(
        "idle: from accept's return to the handler, median and worst of 200",
        latency(&small).await?,
    );
    // In turns, since the disk's speed drifts and the database may be busy after a fill.
    let compare = async |large: &Inbox| {
        let (mut costs, mut ratios) = (Vec::new(), Vec::new());
        for _ in 0..9 {
            fill(&small, "star", 1000).await?;
            let (base, cost) = (
                micros_each(&small, 1000).await?,
                micros_each(large, 1000).await?,
            );
            costs.push(cost);
            ratios.push(cost / base);
        }
        anyhow::Ok(format!("{:.0} µs, {:.2}x", median(costs), median(ratios)))
    };

    let database = Database::new(kind).await?;
    let inbox = open(&database).await?;
    fill(&inbox, "push", rows).await?;
    fill(&inbox, "star", 10_000).await?;
    note(
        "claim and complete behind one blocked key, and ÷ a backlog of 1,000",
        compare(&inbox).await?,
    );
    drop((inbox, database));

    let database = Database::new(kind).await?;
    let inbox = open(&database).await?;
    fill(&inbox, "star", rows).await?;
    note("the same, all due", compare(&inbox).await?);
    for stage in ["pending", "completed"] {
        note(&format!("stats, all {stage}"), time(inbox.stats()).await?);
        note(
            &format!("list a page, all {stage}"),
            time(inbox.list(&Filter::new())).await?,
        );
        note(
            &format!("list dead letters, all {stage}"),
            time(inbox.list(&Filter::new().state(State::Dead))).await?,
        );
        note(
            &format!("find an id, all {stage}"),
            time(inbox.list(&Filter::new().ids(["none"]))).await?,
        );
        inbox.worker(do_nothing()).concurrency(256).drain().await?;
    }
    note(
        "disk for each completed receipt",
        format!("{} B", database.history_bytes().await? / rows as i64),
    );
    note(
        "prune, nothing old enough",
        time(inbox.prune(Duration::from_secs(3600))).await?,
    );
    note("prune all", time(inbox.prune(Duration::ZERO)).await?);
    Ok(results)
}

async fn time<T>(call: impl Future<Output = Result<T, StoreError>>) -> Result<String> {
    let started = Instant::now();
    call.await?;
    Ok(format!("{:.1} ms", started.elapsed().as_secs_f64() * 1e3))
}

async fn fill(inbox: &Inbox, event: &'static str, count: usize) -> Result<()> {
    let queue = Queue::Inbox(inbox.clone());
    let delivery = move |number: usize| {
        TestDelivery::new(
            event,
            format!(r#"{{"number":{number},"repository":{{"id":1,"full_name":"acme/app"}}}}"#),
        )
        .delivery()
    };
    rate(
        (0..count).collect(),
        256,
        Duration::MAX,
        move |sender, number| queue.clone().push(sender, delivery(number)),
    )
    .await
    .map(drop)
}

/// Runs a default worker until it has handled `count`. The first push it meets fails, and so blocks its key for a day.
async fn micros_each(inbox: &Inbox, count: usize) -> Result<f64> {
    let (handled, enough, started) = (
        Arc::new(AtomicUsize::new(0)),
        Arc::new(Notify::new()),
        Instant::now(),
    );
    let signal = enough.clone();
    let handlers = Handlers::new()
        .on_raw("push", async |_| {
            Err(Failure::retry_after(Duration::from_secs(86_400), "blocked"))
        })
        .otherwise(move |_| {
            (handled.fetch_add(1, Relaxed) + 1 == count).then(|| signal.notify_one());
            async { Ok(()) }
        });
    inbox.worker(handlers).run_until(enough.notified()).await?;
    Ok(started.elapsed().as_secs_f64() * 1e6 / count as f64)
}

async fn latency(inbox: &Inbox) -> Result<String> {
    let (report, mut reports) = mpsc::unbounded_channel();
    let handlers = Handlers::new().otherwise(move |_: Delivery| {
        std::future::ready(report.send(Instant::now()).map_err(Into::into))
    });
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let (worker, mut millis) = (
        tokio::spawn(inbox.worker(handlers).run_until(stopped)),
        Vec::new(),
    );
    for sent in cycle(&about_8_kb(), 200) {
        tokio::time::sleep(Duration::from_millis(20)).await;
        inbox.accept(&sent.delivery()).await?;
        let committed = Instant::now();
        millis.extend(
            reports
                .recv()
                .await
                .map(|handled: Instant| (handled - committed).as_secs_f64() * 1e3),
        );
    }
    drop(stop);
    worker.await??;
    ensure!(millis.len() == 200);
    Ok(format!(
        "{:.2} ms, {:.2} ms",
        median(millis.clone()),
        millis.into_iter().fold(0.0, f64::max)
    ))
}
