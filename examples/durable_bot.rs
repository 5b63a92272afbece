//! A bot that keeps its data across restarts and counts each push exactly once, even when killed:
//! `WEBHOOK_SECRET=… cargo run --example durable_bot --features sqlite`.
//!
//! Its table shares `bot.db` with the inbox. `GET /pushes` shows the total.

use std::time::Duration;

use axum::Router;
use axum::routing::{get, post_service};
use tokio::net::TcpListener;
use tower_webhook::store::SqliteStore;
use tower_webhook::{BoxError, Delivery, Handlers, Inbox, Secrets, Webhook};

#[derive(serde::Deserialize)]
struct Push {
    after: String,
}

async fn record(store: SqliteStore, delivery: Delivery, push: Push) -> Result<(), BoxError> {
    // The row and the completion are one commit: either both happen or neither does.
    let ticket = delivery.ticket()?;
    store
        .complete_with(ticket, move |db| {
            Ok(db.execute(
                "INSERT INTO pushes VALUES (?1, ?2)",
                [delivery.id(), &push.after],
            )?)
        })
        .await?;
    Ok(())
}

async fn total(store: SqliteStore) -> Result<String, http::StatusCode> {
    let total = store
        .transaction(|db| {
            Ok(db.query_row("SELECT count(*) FROM pushes", [], |row| {
                row.get::<_, i64>(0)
            })?)
        })
        .await;
    total
        .map(|total| format!("{total}\n"))
        .map_err(|_| http::StatusCode::SERVICE_UNAVAILABLE)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let store = SqliteStore::open("bot.db").await?;
    store
        .transaction(|db| {
            Ok(db.execute_batch("CREATE TABLE IF NOT EXISTS pushes (delivery TEXT, sha TEXT)")?)
        })
        .await?;

    let inbox = Inbox::new("durable-bot", store.clone());
    let (for_handler, for_total) = (store.clone(), store);
    let handlers = Handlers::new().on("push", move |delivery, push| {
        record(for_handler.clone(), delivery, push)
    });
    let receiver = Webhook::github(Secrets::from_env("WEBHOOK_SECRET")?)
        .events(handlers.events())
        .inbox(&inbox)?;
    let app = Router::new()
        .route("/webhook", post_service(receiver))
        .route("/pushes", get(move || total(for_total.clone())));

    let listener =
        TcpListener::bind(std::env::var("WEBHOOK_ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);
    let stop = || async { drop(tokio::signal::ctrl_c().await) };
    // Its handler is quick, so a short lease is safe, and work resumes sooner after a crash.
    let worker = inbox.worker(handlers).lease(Duration::from_secs(2));
    let (served, worked) = tokio::join!(
        axum::serve(listener, app).with_graceful_shutdown(stop()),
        worker.run_until(stop())
    );
    served?;
    Ok(worked?)
}
