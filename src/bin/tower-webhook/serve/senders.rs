//! Each provider's secrets, rules and route.

use std::time::Duration;

use anyhow::{Context, Result};
use tower_webhook::recovery::{Credential, GitHubApi};
use tower_webhook::source::SourceLayer;
use tower_webhook::{Secrets, Webhook, WebhookBuilder};

use super::args::Args;
use crate::options;

pub struct Sender {
    pub name: String,
    pub secrets: Secrets,
    builder: WebhookBuilder,
}

pub async fn configure(args: &Args) -> Result<Vec<Sender>> {
    let source = source(args).await?;
    let sender = |name: &String| {
        let provider = args.signing.provider(name.trim())?;
        let name = provider.name().to_owned();
        let variable = format!("WEBHOOK_SECRET_{}", name.to_uppercase().replace('-', "_"));
        // One secret for several senders would let each speak as the others.
        let secrets = match args.provider.len() {
            1 => args.signing.secrets()?,
            _ => options::secrets(&[], &variable)?
                .with_context(|| format!("no secret for {name}: set {variable}"))?,
        };
        let mut builder = Webhook::builder(provider, secrets.clone());
        builder = if args.events.is_empty() {
            builder.all_events()
        } else {
            builder.events(&args.events)
        };
        for repository in args.repos.iter().map(|repository| repository.trim()) {
            builder = match repository.parse::<u64>() {
                Ok(id) => builder.repositories([id]),
                Err(_) => builder.repositories([repository]),
            };
        }
        builder = source.iter().cloned().fold(builder, WebhookBuilder::source);
        builder = args
            .rate_limit
            .iter()
            .cloned()
            .fold(builder, WebhookBuilder::rate_limit);
        Ok(Sender {
            name,
            secrets,
            builder,
        })
    };
    args.provider.iter().map(sender).collect()
}

/// The first sender answers at `/webhook`, and each at `/webhook/NAME`.
pub fn routes<S: Clone>(
    senders: Vec<Sender>,
    build: impl Fn(WebhookBuilder) -> Result<S>,
) -> Result<Vec<(String, S)>> {
    let mut routes = Vec::new();
    for Sender { name, builder, .. } in senders {
        let service = build(builder)?;
        if routes.is_empty() {
            routes.push(("/webhook".to_owned(), service.clone()));
        }
        routes.push((format!("/webhook/{name}"), service));
    }
    Ok(routes)
}

async fn source(args: &Args) -> Result<Option<SourceLayer>> {
    let allowlist = match &args.allow_from[..] {
        [] => return Ok(None),
        [name] if name == "github" => {
            let credential = options::secrets(&[], "GITHUB_TOKEN")?
                .map_or_else(Credential::anonymous, Credential::token);
            GitHubApi::new(&crate::recover::default_api_url(), credential)?
                .source_layer(Duration::from_secs(3600))
                .await?
        }
        ranges => SourceLayer::new(ranges)?,
    };
    Ok(Some(if args.trust_proxy.is_empty() {
        allowlist
    } else {
        allowlist.trust_proxies(&args.trust_proxy)?
    }))
}
