//! A merge bot that runs as a GitHub App.
//!
//! When a maintainer comments `/merge` on a pull request, the bot answers and adds the pull request
//! to its repository's merge queue. `/cancel` takes it out again.
//!
//! ```sh
//! export DATABASE_URL=postgres://… WEBHOOK_SECRET=…
//! export GITHUB_APP_ID=… GITHUB_APP_PRIVATE_KEY="$(cat key.pem)"
//! cargo run
//! ```
//!
//! The App needs write access to pull requests, read access to issues, and a subscription to issue
//! comments. For an Enterprise Server, also set `GITHUB_API_URL`.

mod bot;
mod command;
mod github;
mod pool;
#[cfg(test)]
mod tests;

use std::env;

use axum::Router;
use axum::routing::post_service;
use tokio::net::TcpListener;
use tower_webhook::{BoxError, Secrets, Webhook};

use crate::bot::Bot;
use crate::github::GitHub;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();

    let api_url = env::var("GITHUB_API_URL");
    let github = GitHub::new(
        api_url.as_deref().unwrap_or("https://api.github.com"),
        required("GITHUB_APP_ID")?.parse()?,
        &required("GITHUB_APP_PRIVATE_KEY")?,
    )?;
    let bot = Bot::open(&required("DATABASE_URL")?, github).await?;

    let receiver = Webhook::github(Secrets::from_env("WEBHOOK_SECRET")?)
        .events(bot.handlers.events())
        .inbox(&bot.inbox)?;
    let app = Router::new().route("/webhook", post_service(receiver));
    let listener = TcpListener::bind("127.0.0.1:3000").await?;

    let server = axum::serve(listener, app).with_graceful_shutdown(ctrl_c());
    let worker = bot.inbox.worker(bot.handlers).run_until(ctrl_c());
    let (served, worked) = tokio::join!(server, worker);
    served?;
    worked?;
    Ok(())
}

fn required(variable: &str) -> Result<String, String> {
    env::var(variable).map_err(|_| format!("set {variable}"))
}

async fn ctrl_c() {
    tokio::signal::ctrl_c()
        .await
        .expect("cannot wait for Ctrl-C");
}
