//! `recover`: asks GitHub to redeliver the deliveries that never succeeded.

use std::env;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tower_webhook::Inbox;
use tower_webhook::recovery::{Credential, GitHubApi, HookId, Missed, Recovery, Report};

use crate::options::{self, period};
use crate::stores::{StoreUrl, unknown_receiver};
use crate::{print, printable};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("owner").required(true).args(["repo", "org", "app"])))]
pub struct Args {
    /// The repository whose hook to sweep; needs GITHUB_TOKEN or --token-file
    #[arg(long, value_name = "OWNER/NAME", requires = "hook")]
    repo: Option<String>,
    /// The organization whose hook to sweep; needs GITHUB_TOKEN or --token-file
    #[arg(long, requires = "hook")]
    org: Option<String>,
    /// The hook's id
    #[arg(long, value_name = "ID", conflicts_with = "app")]
    hook: Option<u64>,
    /// The client id or App id of the App whose hook to sweep; needs GITHUB_APP_PRIVATE_KEY or
    /// --key-file
    #[arg(long, value_name = "ID")]
    app: Option<String>,
    /// A file that contains the token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A file that contains the App's private key, in PEM format
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The API's URL, which is https://HOST/api/v3 for an Enterprise Server [default:
    /// GITHUB_API_URL, or else https://api.github.com]
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// Skip the deliveries that this inbox already has
    #[arg(long, value_name = "STORE", conflicts_with = "dedupe")]
    inbox: Option<String>,
    /// Skip the deliveries that have completed according to this store of inline receipts
    #[arg(long, value_name = "STORE")]
    dedupe: Option<String>,
    /// The receiver's name in that store; required on PostgreSQL and Redis
    #[arg(long)]
    name: Option<String>,
    /// How far back to look [default: 7d]
    #[arg(long, value_parser = period)]
    window: Option<Duration>,
    /// Keep running, and sweep this often
    #[arg(long, value_parser = period, conflicts_with = "dry_run")]
    interval: Option<Duration>,
    /// Also ask for the deliveries that the receiver refused with 400, 403, 413 or 415
    #[arg(long)]
    include_refusals: bool,
    /// List the deliveries that would be requested, without requesting them
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args) -> Result<()> {
    crate::logging::init(false);
    let mut recovery = configure(&args).await?;
    if let Some(interval) = args.interval {
        return keep_sweeping(recovery, interval).await;
    }

    let report = sweep_and_print(&mut recovery, args.dry_run).await?;
    ensure!(
        report.rejected.is_empty(),
        "GitHub refused to redeliver {} deliveries",
        report.rejected.len()
    );
    Ok(())
}

pub fn default_api_url() -> String {
    env::var("GITHUB_API_URL").unwrap_or_else(|_| GitHubApi::GITHUB_COM.to_owned())
}

async fn keep_sweeping(mut recovery: Recovery, interval: Duration) -> Result<()> {
    let mut stop = pin!(options::stop_signal()?);
    // A failure of the first sweep ends the program, because the likely cause is a wrong
    // credential or hook. Later failures are only logged.
    let first_round = async {
        sweep_and_print(&mut recovery, false).await?;
        tokio::time::sleep(interval).await;
        anyhow::Ok(())
    };
    tokio::select! {
        () = &mut stop => return Ok(()),
        result = first_round => result?,
    }
    recovery.run_until(interval, stop).await;
    Ok(())
}

async fn configure(args: &Args) -> Result<Recovery> {
    let hook = hook(args)?;
    let api_url = args.api_url.clone().unwrap_or_else(default_api_url);
    let api = GitHubApi::new(&api_url, credential(args)?).context("bad API URL")?;

    let mut recovery = Recovery::new(api, hook);
    if let Some(url) = &args.inbox {
        recovery = recovery.inbox(&open_inbox(url, args.name.as_deref()).await?);
    }
    if let Some(url) = &args.dedupe {
        let store = StoreUrl::parse(url)?.existing();
        let name = store.name(args.name.as_deref())?;
        recovery = recovery.receipts(name, store.receipts().await?);
    }
    if let Some(window) = args.window {
        recovery = recovery.window(window);
    }
    if args.include_refusals {
        recovery = recovery.include_refusals();
    }
    if args.dry_run {
        recovery = recovery.dry_run();
    }
    Ok(recovery)
}

async fn open_inbox(url: &str, name: Option<&str>) -> Result<Inbox> {
    let url = StoreUrl::parse(url)?.existing();
    let name = url.name(name)?;
    let store = url.inbox().await?;

    // This is no error, because a receiver that has missed every delivery so far is unknown too.
    // With a mistyped name, the worst that happens is redeliveries that the receiver deduplicates.
    let receivers = store.receivers().await?;
    if !receivers.is_empty() && !receivers.iter().any(|receiver| receiver == name) {
        let problem = unknown_receiver(name, &receivers);
        tracing::warn!("no delivery will be skipped, because {problem}");
    }
    Ok(Inbox::try_new(name, store)?)
}

fn hook(args: &Args) -> Result<HookId> {
    match (&args.repo, &args.org, args.hook) {
        (Some(repository), _, Some(hook)) => Ok(HookId::repository(repository, hook)?),
        (_, Some(organization), Some(hook)) => Ok(HookId::organization(organization, hook)?),
        // clap has checked that the only other case is `--app`.
        _ => Ok(HookId::app()),
    }
}

fn credential(args: &Args) -> Result<Credential> {
    let Some(app) = &args.app else {
        let token = options::secrets(args.token_file.as_slice(), "GITHUB_TOKEN")?
            .context("no token: set GITHUB_TOKEN or pass --token-file")?;
        return Ok(Credential::token(token));
    };
    let key = match &args.key_file {
        Some(file) => options::read(file)?,
        None => env::var_os("GITHUB_APP_PRIVATE_KEY")
            .context("no key: set GITHUB_APP_PRIVATE_KEY or pass --key-file")?
            .into_encoded_bytes(),
    };
    Ok(Credential::app(app, key)?)
}

async fn sweep_and_print(recovery: &mut Recovery, is_dry_run: bool) -> Result<Report> {
    let report = recovery.sweep().await?;

    let requested = if is_dry_run {
        "would request"
    } else {
        "requested"
    };
    print_deliveries(requested, &report.requested)?;
    print_deliveries("rejected", &report.rejected)?;
    print_deliveries("given up", &report.given_up)?;
    print(format!(
        "{} rows read: {requested} {}, {} already stored, {} refused on purpose, {} given up",
        report.rows,
        report.requested.len(),
        report.held,
        report.refused,
        report.given_up.len()
    ))?;
    Ok(report)
}

fn print_deliveries(label: &str, deliveries: &[Missed]) -> Result<()> {
    for missed in deliveries {
        let time = humantime::format_rfc3339_seconds(missed.first_tried_at);
        print(printable(&format!(
            "{label:<13}  {}  {time}  {:>3}  {}",
            missed.guid, missed.status_code, missed.event
        )))?;
    }
    Ok(())
}
