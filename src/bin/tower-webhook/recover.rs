//! `recover`: asks GitHub again for what never succeeded.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tower_webhook::Inbox;
use tower_webhook::recovery::{Credential, GitHubApi, HookId, Missed, Recovery, Report};

use crate::options::{self, period};
use crate::stores::StoreUrl;
use crate::{print, printable};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("whose").required(true).args(["repo", "org", "app"])))]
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
    /// The client id or App id of the App whose hook to sweep; needs GITHUB_APP_PRIVATE_KEY or --key-file
    #[arg(long, value_name = "ID")]
    app: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The App's private key in PEM
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// https://HOST/api/v3 for an Enterprise Server [default: GITHUB_API_URL, or else https://api.github.com]
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// Skip what this inbox holds
    #[arg(long, value_name = "STORE", conflicts_with = "dedupe")]
    inbox: Option<String>,
    /// Skip what has completed in this store of inline receipts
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
    /// Also ask for what the receiver refused with 400, 403, 413 or 415
    #[arg(long)]
    include_refusals: bool,
    /// List what would be asked for, and ask for nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn default_api_url() -> String {
    std::env::var("GITHUB_API_URL").unwrap_or_else(|_| GitHubApi::GITHUB_COM.to_owned())
}

pub async fn run(args: Args) -> Result<()> {
    crate::logging::init(false);
    let mut recovery = configure(&args).await?;
    let Some(interval) = args.interval else {
        let report = recovery.sweep().await?;
        summarize(&report, args.dry_run)?;
        ensure!(
            report.rejected.is_empty(),
            "GitHub would not redeliver {} of them",
            report.rejected.len()
        );
        return Ok(());
    };
    // A bad credential or hook should end the program at once. Later failures are ridden out.
    let mut stop = std::pin::pin!(options::stop_signal()?);
    let first_sweep = async {
        summarize(&recovery.sweep().await?, false)?;
        tokio::time::sleep(interval).await;
        anyhow::Ok(())
    };
    tokio::select! {
        () = &mut stop => return Ok(()),
        swept = first_sweep => swept?,
    }
    recovery.run_until(interval, stop).await;
    Ok(())
}

async fn configure(args: &Args) -> Result<Recovery> {
    let token = || {
        anyhow::Ok(Credential::token(
            options::secrets(args.token_file.as_slice(), "GITHUB_TOKEN")?
                .context("no token: set GITHUB_TOKEN or pass --token-file")?,
        ))
    };
    let (hook, credential) = match (&args.repo, &args.org, args.hook) {
        (Some(repository), _, Some(hook)) => (HookId::repository(repository, hook)?, token()?),
        (_, Some(organization), Some(hook)) => {
            (HookId::organization(organization, hook)?, token()?)
        }
        _ => {
            let from_variable = || {
                Ok(std::env::var("GITHUB_APP_PRIVATE_KEY")
                    .ok()
                    .context("no key: set GITHUB_APP_PRIVATE_KEY or pass --key-file")?
                    .into())
            };
            let key = args
                .key_file
                .as_deref()
                .map_or_else(from_variable, options::read)?;
            (
                HookId::app(),
                Credential::app(args.app.as_deref().unwrap_or_default(), key)?,
            )
        }
    };
    let api = GitHubApi::new(
        &args.api_url.clone().unwrap_or_else(default_api_url),
        credential,
    )
    .context("bad API URL")?;
    let mut recovery = args
        .window
        .into_iter()
        .fold(Recovery::new(api, hook), Recovery::window);
    if let Some(url) = args.inbox.as_ref().or(args.dedupe.as_ref()) {
        let store = StoreUrl::parse(url)?.existing()?;
        let name = store.name(args.name.as_deref())?;
        recovery = match args.inbox {
            Some(_) => recovery.inbox(&Inbox::new(name, store.inbox().await?)),
            None => recovery.receipts(name, store.receipts().await?),
        };
    }
    recovery = if args.include_refusals {
        recovery.include_refusals()
    } else {
        recovery
    };
    Ok(if args.dry_run {
        recovery.dry_run()
    } else {
        recovery
    })
}

fn summarize(report: &Report, is_dry_run: bool) -> Result<()> {
    let requested = if is_dry_run {
        "would request"
    } else {
        "requested"
    };
    for (verdict, deliveries) in [
        (requested, &report.requested),
        ("rejected", &report.rejected),
        ("given up", &report.given_up),
    ] {
        for Missed {
            guid,
            event,
            first_tried_at,
            status_code,
            ..
        } in deliveries
        {
            print(printable(&format!(
                "{verdict:<13}  {guid}  {}  {status_code:>3}  {event}",
                humantime::format_rfc3339_seconds(*first_tried_at)
            )))?;
        }
    }
    let Report {
        rows,
        held,
        refused,
        ..
    } = report;
    print(format!(
        "{rows} rows read: {requested} {}, {held} already stored, {refused} refused on purpose, {} given up",
        report.requested.len(),
        report.given_up.len()
    ))
}
