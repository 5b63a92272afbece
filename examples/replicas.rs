//! Two receivers and a separate worker on PostgreSQL. Only the receivers know the webhook's secret.
//!
//! ```sh
//! export DATABASE_URL=postgres://…
//! cargo build --example replicas --features postgres
//! WEBHOOK_SECRET=… WEBHOOK_ADDR=127.0.0.1:3001 target/debug/examples/replicas receive
//! WEBHOOK_SECRET=… WEBHOOK_ADDR=127.0.0.1:3002 target/debug/examples/replicas receive
//! target/debug/examples/replicas work
//! ```
//!
//! `INBOX_URL` gives the store a URL of its own, which can list a primary and its standby.
//! `INBOX_DRIVER=sqlx-0.8` puts the store on a sqlx pool, and needs the feature `sqlx-0_8`.

use std::env;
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
    let inbox = Inbox::new("deployer", open_store().await?).order_by(OrderBy::repository());
    let terminate = signal(SignalKind::terminate())?;

    match env::args().nth(1).as_deref() {
        Some("receive") => receive(inbox, terminate).await,
        Some("work") => work(inbox, terminate).await,
        _ => Err("the first argument must be `receive` or `work`".into()),
    }
}

async fn open_store() -> Result<PostgresStore, BoxError> {
    let url = env::var("INBOX_URL").or_else(|_| database_url())?;
    let store = match env::var("INBOX_DRIVER").as_deref() {
        Err(_) | Ok("tokio-postgres") => PostgresStore::connect(&url).await?,
        #[cfg(feature = "sqlx-0_8")]
        Ok("sqlx-0.8") => PostgresStore::from_sqlx(PgPool::connect(&url).await?).await?,
        #[cfg(feature = "sqlx-0_9")]
        Ok("sqlx-0.9") => PostgresStore::from_sqlx(sqlx_0_9::PgPool::connect(&url).await?).await?,
        Ok(other) => return Err(format!("this build has no driver called `{other}`").into()),
    };
    Ok(store)
}

fn database_url() -> Result<String, &'static str> {
    env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")
}

async fn receive(inbox: Inbox, mut terminate: Signal) -> Result<(), BoxError> {
    let receiver = Webhook::github(Secrets::from_env("WEBHOOK_SECRET")?)
        .events(["push"])
        .inbox(&inbox)?;
    let app = Router::new()
        .route("/webhook", post_service(receiver))
        .route("/healthz", get(|| async {}));

    let addr = env::var("WEBHOOK_ADDR").unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(addr).await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(async move {
            terminate.recv().await;
        })
        .await?;
    Ok(())
}

async fn work(inbox: Inbox, mut terminate: Signal) -> Result<(), BoxError> {
    let pool = PgPool::connect(&database_url()?).await?;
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
    // The timeout frees a handler whose own connection has gone silent, as in a failover.
    let worker = inbox
        .worker(handlers)
        .lease(Duration::from_secs(2))
        .handler_timeout(Duration::from_secs(2));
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
