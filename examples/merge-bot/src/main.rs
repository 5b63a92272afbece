//! A merge bot: `/merge` in a comment puts a pull request in its repository's merge queue, and `/cancel` takes it out.
//!
//! `DATABASE_URL=postgres://… WEBHOOK_SECRET=… cargo run`

mod bot;
mod command;
mod pool;
#[cfg(test)]
mod tests;

use axum::{Router, routing::post_service};
use tower_webhook::{BoxError, Secrets, Webhook};

use crate::bot::Bot;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let bot = Bot::open(&std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?).await?;
    let receiver = Webhook::github(Secrets::from_env("WEBHOOK_SECRET")?)
        .events(bot.handlers.events())
        .inbox(&bot.inbox)?;

    let stop = || async {
        tokio::signal::ctrl_c()
            .await
            .expect("cannot wait for Ctrl-C")
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    let server = axum::serve(
        listener,
        Router::new().route("/webhook", post_service(receiver)),
    );
    let worker = bot.inbox.worker(bot.handlers);
    let (served, worked) = tokio::join!(
        server.with_graceful_shutdown(stop()),
        worker.run_until(stop())
    );
    served?;
    Ok(worked?)
}
