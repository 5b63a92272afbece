//! Two receivers and a separate worker on PostgreSQL. Only the receivers know the webhook's secret.
//!
//! ```sh
//! export DATABASE_URL=postgres://…
//! cargo build --example replicas --features postgres
//! WEBHOOK_SECRET=… WEBHOOK_ADDR=127.0.0.1:3001 target/debug/examples/replicas receive
//! WEBHOOK_SECRET=… WEBHOOK_ADDR=127.0.0.1:3002 target/debug/examples/replicas receive
//! target/debug/examples/replicas work
//! ```

use std::time::Duration;

use axum::Router;
use axum::routing::{get, post_service};
use sqlx::PgPool;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tower_webhook::inbox::OrderBy;
use tower_webhook::store::PostgresStore;
use tower_webhook::{BoxError, Delivery, Handlers, Inbox, Secrets, Webhook};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr)
        .init();
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?;
    let store = PostgresStore::connect(&url).await?;
    let inbox = Inbox::new("deployer", store).order_by(OrderBy::repository());
    let terminate = signal(SignalKind::terminate())?;

    match std::env::args().nth(1).as_deref() {
        Some("receive") => receive(inbox, terminate).await,
        Some("work") => work(inbox, &url, terminate).await,
        _ => Err("the first argument must be `receive` or `work`".into()),
    }
}

async fn receive(inbox: Inbox, mut terminate: Signal) -> Result<(), BoxError> {
    let receiver = Webhook::github(Secrets::from_env("WEBHOOK_SECRET")?)
        .events(["push"])
        .inbox(&inbox)?;
    let app = Router::new()
        .route("/webhook", post_service(receiver))
        .route("/healthz", get(|| async {}));

    let addr = std::env::var("WEBHOOK_ADDR").unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(addr).await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(async move {
            terminate.recv().await;
        })
        .await?;
    Ok(())
}

async fn work(inbox: Inbox, url: &str, mut terminate: Signal) -> Result<(), BoxError> {
    let pool = PgPool::connect(url).await?;
    // A real application would do this in its own migrations.
    sqlx::query(
        "CREATE TABLE IF NOT EXISTS deployments (
             number bigserial, delivery text, repository text, sha text
         )",
    )
    .execute(&pool)
    .await?;

    let handlers = Handlers::new().on("push", move |delivery, push| {
        deploy(pool.clone(), delivery, push)
    });
    // The handler is quick, so a short lease is safe, and work resumes sooner after a crash.
    let worker = inbox.worker(handlers).lease(Duration::from_secs(2));
    eprintln!("working");
    worker.run_until(terminate.recv()).await?;
    Ok(())
}

#[derive(serde::Deserialize)]
struct Push {
    after: String,
}

/// Queues a deployment exactly once, because its row and the delivery's completion are one commit.
async fn deploy(pool: PgPool, delivery: Delivery, push: Push) -> Result<(), BoxError> {
    let ticket = delivery.ticket()?;
    let mut transaction = pool.begin().await?;
    sqlx::query("INSERT INTO deployments (delivery, repository, sha) VALUES ($1, $2, $3)")
        .bind(delivery.id())
        .bind(delivery.repository().map(ToString::to_string))
        .bind(push.after)
        .execute(&mut *transaction)
        .await?;
    sqlx::query(PostgresStore::COMPLETE)
        .bind(ticket.entry)
        .bind(ticket.token)
        .execute(&mut *transaction)
        .await?;
    transaction.commit().await?;
    Ok(())
}
