//! Two receivers and a separate worker on PostgreSQL. Only the receivers know the webhook's secret.
//!
//! ```sh
//! export DATABASE_URL=postgres://…
//! WEBHOOK_SECRET=… WEBHOOK_ADDR=127.0.0.1:3001 cargo run --example replicas --features postgres -- receive
//! WEBHOOK_SECRET=… WEBHOOK_ADDR=127.0.0.1:3002 cargo run --example replicas --features postgres -- receive
//! cargo run --example replicas --features postgres -- work
//! ```

use std::time::Duration;

use axum::Router;
use axum::routing::{get, post_service};
use sqlx::PgPool;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tower_webhook::inbox::OrderBy;
use tower_webhook::store::PostgresStore;
use tower_webhook::{BoxError, Delivery, Handlers, Inbox, Secrets, Webhook};

#[derive(serde::Deserialize)]
struct Push {
    after: String,
}

/// Queues a deployment exactly once: the row and the completion are one commit.
async fn deploy(pool: PgPool, delivery: Delivery, push: Push) -> Result<(), BoxError> {
    let (ticket, repository) = (
        delivery.ticket()?,
        delivery.repository().map(ToString::to_string),
    );
    let mut transaction = pool.begin().await?;
    let insert =
        sqlx::query("INSERT INTO deployments (delivery, repository, sha) VALUES ($1, $2, $3)");
    insert
        .bind(delivery.id())
        .bind(repository)
        .bind(push.after)
        .execute(&mut *transaction)
        .await?;
    sqlx::query(PostgresStore::COMPLETE)
        .bind(ticket.entry)
        .bind(ticket.token)
        .execute(&mut *transaction)
        .await?;
    Ok(transaction.commit().await?)
}

async fn receive(
    inbox: Inbox,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<(), BoxError> {
    let receiver = Webhook::github(Secrets::from_env("WEBHOOK_SECRET")?)
        .events(["push"])
        .inbox(&inbox)?;
    let app = Router::new()
        .route("/webhook", post_service(receiver))
        .route("/healthz", get(|| async {}));
    let listener =
        TcpListener::bind(std::env::var("WEBHOOK_ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    eprintln!("listening on http://{}/webhook", listener.local_addr()?);
    Ok(axum::serve(listener, app)
        .with_graceful_shutdown(stop)
        .await?)
}

async fn work(inbox: Inbox, url: &str, stop: impl Future<Output = ()>) -> Result<(), BoxError> {
    let pool = PgPool::connect(url).await?;
    // Stands in for your own migrations.
    let table = "CREATE TABLE IF NOT EXISTS deployments (number bigserial, delivery text, repository text, sha text)";
    sqlx::query(table).execute(&pool).await?;
    let handlers = Handlers::new().on("push", move |delivery, push| {
        deploy(pool.clone(), delivery, push)
    });
    eprintln!("working");
    // Its handler is quick, so a short lease is safe, and work resumes sooner after a crash.
    Ok(inbox
        .worker(handlers)
        .lease(Duration::from_secs(2))
        .run_until(stop)
        .await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr)
        .init();
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?;
    let inbox =
        Inbox::new("deployer", PostgresStore::connect(&url).await?).order_by(OrderBy::repository());
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        terminate.recv().await;
    };
    match std::env::args().nth(1).as_deref() {
        Some("receive") => receive(inbox, stop).await,
        Some("work") => work(inbox, &url, stop).await,
        _ => Err("say `receive` or `work`".into()),
    }
}
