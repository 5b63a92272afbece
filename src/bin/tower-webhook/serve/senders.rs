//! Each provider's secrets and rules.

use std::time::Duration;

use anyhow::{Context, Result};
use tower_webhook::recovery::{Credential, GitHubApi};
use tower_webhook::source::SourceLayer;
use tower_webhook::{Secrets, Webhook, WebhookBuilder};

use super::args::Args;
use crate::options;

const SOURCE_REFRESH_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Sender {
    pub name: String,
    pub secrets: Secrets,
    pub builder: WebhookBuilder,
}

pub async fn configure(args: &Args) -> Result<Vec<Sender>> {
    let source = source(args).await?;
    args.provider
        .iter()
        .map(|name| sender(args, name.trim(), source.as_ref()))
        .collect()
}

fn sender(args: &Args, name: &str, source: Option<&SourceLayer>) -> Result<Sender> {
    let provider = args.signing.provider(name)?;
    let name = provider.name().to_owned();
    let secrets = secrets(args, &name)?;

    let mut builder = Webhook::builder(provider, secrets.clone());
    builder = if args.events.is_empty() {
        builder.all_events()
    } else {
        builder.events(&args.events)
    };
    for repository in &args.repos {
        builder = match repository.trim().parse::<u64>() {
            Ok(id) => builder.repositories([id]),
            Err(_) => builder.repositories([repository.trim()]),
        };
    }
    if let Some(source) = source {
        builder = builder.source(source.clone());
    }
    if let Some(limit) = &args.rate_limit {
        builder = builder.rate_limit(limit.clone());
    }
    Ok(Sender {
        name,
        secrets,
        builder,
    })
}

fn secrets(args: &Args, name: &str) -> Result<Secrets> {
    if args.provider.len() == 1 {
        return args.signing.secrets();
    }
    // One secret for several senders would let each speak as the others.
    let variable = format!("WEBHOOK_SECRET_{}", name.to_uppercase().replace('-', "_"));
    options::secrets(&[], &variable)?
        .with_context(|| format!("no secret for {name}: set {variable}"))
}

async fn source(args: &Args) -> Result<Option<SourceLayer>> {
    let mut allowlist = match args.allow_from.as_slice() {
        [] => return Ok(None),
        [name] if name == "github" => github_addresses().await?,
        ranges => SourceLayer::new(ranges)?,
    };
    if !args.trust_proxy.is_empty() {
        allowlist = allowlist.trust_proxies(&args.trust_proxy)?;
    }
    Ok(Some(allowlist))
}

async fn github_addresses() -> Result<SourceLayer> {
    let credential = match options::secrets(&[], "GITHUB_TOKEN")? {
        Some(token) => Credential::token(token),
        None => Credential::anonymous(),
    };
    let api = GitHubApi::new(&crate::recover::default_api_url(), credential)?;
    Ok(api.source_layer(SOURCE_REFRESH_INTERVAL).await?)
}
