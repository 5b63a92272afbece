//! Flags and inputs that several subcommands share.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tower_webhook::provider::{CustomHmac, Encoding, Location};
use tower_webhook::{Provider, Secrets};

pub const PROVIDER_HELP: &str = "The sender: github, gitea, forgejo, gitlab, bitbucket-cloud, bitbucket-data-center, \
                                 standard-webhooks, svix, stripe, slack, shopify or hmac";

#[derive(clap::Args)]
pub struct Signing {
    /// A file of secrets, one on each line, instead of the WEBHOOK_SECRET variable; may be repeated
    #[arg(long, value_name = "FILE")]
    pub secret_file: Vec<PathBuf>,

    /// The header that holds the signature
    #[arg(long, value_name = "NAME", help_heading = "For --provider hmac")]
    pub signature_header: Option<String>,
    /// What stands before the signature, such as sha256=
    #[arg(long, value_name = "TEXT", help_heading = "For --provider hmac")]
    signature_prefix: Option<String>,
    /// How the signature is written
    #[arg(long, value_parser = ["hex", "base64"], default_value = "hex", help_heading = "For --provider hmac")]
    signature_encoding: String,
    /// Where the id is: header:NAME, or field:PATH in the body
    #[arg(long, value_name = "PLACE", value_parser = location, help_heading = "For --provider hmac")]
    id_from: Option<Location>,
    /// Where the event's name is: header:NAME, or field:PATH in the body
    #[arg(long, value_name = "PLACE", value_parser = location, help_heading = "For --provider hmac")]
    event_from: Option<Location>,
}

impl Signing {
    pub fn secrets(&self) -> Result<Secrets> {
        secrets(&self.secret_file, "WEBHOOK_SECRET")?.context(
            "no secret: set WEBHOOK_SECRET or pass --secret-file; `tower-webhook secret` makes one",
        )
    }

    pub fn provider(&self, name: &str) -> Result<Provider> {
        if name != "hmac" {
            return Ok(name.parse()?);
        }
        let header = self
            .signature_header
            .as_ref()
            .context("--provider hmac needs --signature-header")?;
        let encoding = if self.signature_encoding == "hex" {
            Encoding::Hex
        } else {
            Encoding::Base64
        };
        let mut sender = CustomHmac::new(name, header)
            .prefix(self.signature_prefix.clone().unwrap_or_default())
            .encoding(encoding);
        sender = self.id_from.iter().cloned().fold(sender, CustomHmac::id);
        sender = self
            .event_from
            .iter()
            .cloned()
            .fold(sender, CustomHmac::event);
        Ok(Provider::custom(sender)?)
    }
}

/// The secrets in these files or, without files, in the variable. `None` when there is neither.
pub fn secrets(files: &[PathBuf], variable: &str) -> Result<Option<Secrets>> {
    if files.is_empty() {
        return Ok(std::env::var_os(variable)
            .map(|_| Secrets::from_env(variable))
            .transpose()?);
    }
    Ok(files
        .iter()
        .map(Secrets::from_file)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .reduce(Secrets::and))
}

/// A file's bytes; `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        std::fs::read(path)
    };
    read.with_context(|| format!("cannot read {}", path.display()))
}

/// A duration above zero, such as `30s` or `2h 30m`.
pub fn period(text: &str) -> Result<std::time::Duration> {
    Some(humantime::parse_duration(text)?)
        .filter(|duration| !duration.is_zero())
        .context("it must be above zero")
}

fn location(text: &str) -> Result<Location> {
    match text.split_once(':') {
        Some(("header", name)) => Ok(Location::header(name)),
        Some(("field", path)) => Ok(Location::field(path)),
        _ => bail!("write header:NAME or field:PATH"),
    }
}

/// Resolves at Ctrl-C or SIGTERM. The signals are caught from this call on, not from the first poll.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        })
    }
    #[cfg(not(unix))]
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
