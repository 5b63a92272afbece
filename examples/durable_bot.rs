//! A bot that counts each push exactly once, even if it is killed and restarted.
//!
//! ```sh
//! WEBHOOK_SECRET=… cargo run --example durable_bot --features sqlite
//! ```
//!
//! Its table shares `bot.db` with the inbox. `GET /pushes` shows the total.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post_service};
use tokio::net::TcpListener;
use tower_webhook::store::SqliteStore;
use tower_webhook::store::rusqlite::Connection;
use tower_webhook::{BoxError, Delivery, Handlers, Inbox, Secrets, Webhook};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let store = SqliteStore::open("bot.db").await?;
    store.transaction(create_table).await?;

    let inbox = Inbox::new("durable-bot", store.clone());
    let handlers = Handlers::new().on("push", {
        let store = store.clone();
        move |delivery, push| record_push(store.clone(), delivery, push)
    });
    let receiver = Webhook::github(Secrets::from_env("WEBHOOK_SECRET")?)
        .events(handlers.events())
        .inbox(&inbox)?;
    let app = Router::new()
        .route("/webhook", post_service(receiver))
        .route("/pushes", get(show_total))
        .with_state(store);

    let addr = std::env::var("WEBHOOK_ADDR").unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(addr).await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);

    // The handler is quick, so a short lease is safe, and work resumes sooner after a crash.
    let worker = inbox.worker(handlers).lease(Duration::from_secs(2));
    let server = axum::serve(listener, app).with_graceful_shutdown(ctrl_c());
    let (served, worked) = tokio::join!(server, worker.run_until(ctrl_c()));
    served?;
    worked?;
    Ok(())
}

#[derive(serde::Deserialize)]
struct Push {
    after: String,
}

async fn record_push(store: SqliteStore, delivery: Delivery, push: Push) -> Result<(), BoxError> {
    // The row and the delivery's completion are one commit: either both happen or neither does.
    store
        .complete_with(delivery.ticket()?, move |db| {
            db.execute(
                "INSERT INTO pushes VALUES (?, ?)",
                [delivery.id(), &push.after],
            )?;
            Ok(())
        })
        .await
}

async fn show_total(State(store): State<SqliteStore>) -> Result<String, StatusCode> {
    match store.transaction(count_pushes).await {
        Ok(total) => Ok(format!("{total}\n")),
        Err(_) => Err(StatusCode::SERVICE_UNAVAILABLE),
    }
}

fn create_table(db: &Connection) -> Result<(), BoxError> {
    db.execute_batch("CREATE TABLE IF NOT EXISTS pushes (delivery TEXT, sha TEXT)")?;
    Ok(())
}

fn count_pushes(db: &Connection) -> Result<i64, BoxError> {
    Ok(db.query_row("SELECT count(*) FROM pushes", [], |row| row.get(0))?)
}

async fn ctrl_c() {
    let _ = tokio::signal::ctrl_c().await;
}
