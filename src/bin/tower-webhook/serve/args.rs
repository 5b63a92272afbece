use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tower_webhook::rate_limit::RateLimitLayer;

use crate::options::{PROVIDER_HELP, Signing, period};
use crate::stores::Encryption;

#[derive(clap::Args)]
#[command(
    after_long_help = "The secret comes from WEBHOOK_SECRET or --secret-file. With several providers, each answers at \
    /webhook/NAME and takes its secret from WEBHOOK_SECRET_NAME, such as WEBHOOK_SECRET_STRIPE. GET /healthz answers 200. \
    Logs go to standard error; RUST_LOG=info adds one for each delivery. SIGTERM stops it gracefully.\n\n\
    Exit codes: 0 stopped; 1 could not start, or could not record its last results; 2 bad usage."
)]
pub struct Args {
    /// Where to listen
    #[arg(long, default_value = "127.0.0.1:3000")]
    pub addr: String,
    #[arg(long, default_value = "github", value_delimiter = ',', help = format!("{PROVIDER_HELP}; or several, with commas"))]
    pub provider: Vec<String>,
    /// Only these events, such as push,issues.opened [default: all]
    #[arg(long, value_delimiter = ',')]
    pub events: Vec<String>,
    /// Only these repositories, such as acme/app,1296269 [default: all]
    #[arg(long, value_delimiter = ',')]
    pub repos: Vec<String>,
    /// The receiver's name, which its replicas share; required on PostgreSQL and Redis
    #[arg(long)]
    pub name: Option<String>,
    /// Handle inside the request, with receipts in memory, sqlite:PATH, postgres://… or redis://…
    #[arg(long, value_name = "STORE", conflicts_with_all = ["inbox", "inbox_only", "encryption_key_file"])]
    pub dedupe: Option<String>,
    /// Store first, answer 202, then handle: sqlite:PATH or postgres://… [default: sqlite:webhooks.db]
    #[arg(long, value_name = "STORE")]
    pub inbox: Option<String>,
    /// Post each delivery to this URL instead of printing it, signed with FORWARD_SECRET or else the same secret
    #[arg(long, value_name = "URL")]
    pub forward: Option<String>,
    /// A file that holds the secret for --forward
    #[arg(long, value_name = "FILE", requires = "forward")]
    pub forward_secret_file: Option<PathBuf>,
    /// How long a delivery waits after a crash before it may run again [default: 30s]
    #[arg(long, value_parser = period)]
    pub lease: Option<Duration>,
    /// How long completed deliveries are remembered [default: 30d]
    #[arg(long, value_parser = period)]
    pub retention: Option<Duration>,
    /// Print JSON lines even on a terminal
    #[arg(long)]
    pub json: bool,
    /// Serve Prometheus metrics at GET /metrics on this address
    #[arg(long, value_name = "ADDR")]
    pub metrics_addr: Option<String>,

    /// Only these source addresses or CIDR ranges; or `github`, for its published and refreshed list
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "RANGES",
        help_heading = "Guards"
    )]
    pub allow_from: Vec<String>,
    /// Trust X-Forwarded-For from these proxies
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "RANGES",
        requires = "allow_from",
        help_heading = "Guards"
    )]
    pub trust_proxy: Vec<String>,
    /// The most deliveries for each repository, such as 6000/1m
    #[arg(long, value_name = "N/PERIOD", value_parser = rate_limit, help_heading = "Guards")]
    pub rate_limit: Option<RateLimitLayer>,

    #[command(flatten, next_help_heading = "Inbox")]
    pub inbox_only: InboxOnly,
    #[command(flatten)]
    pub encryption: Encryption,
    #[command(flatten, next_help_heading = "Options")]
    pub signing: Signing,
}

#[derive(clap::Args)]
#[group(id = "inbox_only")]
pub struct InboxOnly {
    /// Attempts before a delivery becomes a dead letter [default: 25]
    #[arg(long, value_name = "N")]
    pub max_attempts: Option<NonZeroU32>,
    /// Handle the deliveries of each repository or owner one at a time, in arrival order
    #[arg(long)]
    pub order_by: Option<OrderingKey>,
    /// How many deliveries are handled at once [default: 8]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<NonZeroU32>,
    /// While the destination is down, probe it instead of spending every delivery's attempts
    #[arg(long)]
    pub circuit_breaker: bool,
    /// Keep the payloads of completed deliveries, so that they can be shown and replayed
    #[arg(long)]
    pub keep_payloads: bool,
    /// Only receive, and leave the handling to other processes
    #[arg(long, conflicts_with = "forward")]
    pub no_worker: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum OrderingKey {
    Repository,
    Owner,
}

fn rate_limit(text: &str) -> Result<RateLimitLayer> {
    let (count, per) = text
        .split_once('/')
        .context("write a count and a period, such as 6000/1m")?;
    Ok(RateLimitLayer::per_repository(
        count.parse()?,
        period(per)?,
    )?)
}
