//! Flags and inputs that several subcommands share.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tower_webhook::provider::{CustomHmac, Encoding, Location};
use tower_webhook::{Provider, Secrets};

pub const PROVIDER_HELP: &str = "The sender: github, gitea, forgejo, gitlab, bitbucket-cloud, \
    bitbucket-data-center, standard-webhooks, svix, stripe, slack, shopify or hmac";

const HMAC_HEADING: &str = "For --provider hmac";
const SECRET_VARIABLE: &str = "WEBHOOK_SECRET";

#[derive(clap::Args)]
pub struct Signing {
    /// A file of secrets, one on each line, to use instead of WEBHOOK_SECRET; may be repeated
    #[arg(long, value_name = "FILE")]
    pub secret_file: Vec<PathBuf>,

    /// The header that holds the signature
    #[arg(long, value_name = "NAME", help_heading = HMAC_HEADING)]
    pub signature_header: Option<String>,
    /// The text in front of the signature, such as sha256=
    #[arg(long, value_name = "TEXT", help_heading = HMAC_HEADING)]
    signature_prefix: Option<String>,
    /// How the signature is written
    #[arg(
        long,
        value_parser = ["hex", "base64"],
        default_value = "hex",
        help_heading = HMAC_HEADING
    )]
    signature_encoding: String,
    /// Where the id is: header:NAME, or field:PATH in the body
    #[arg(long, value_name = "PLACE", value_parser = location, help_heading = HMAC_HEADING)]
    id_from: Option<Location>,
    /// Where the event's name is: header:NAME, or field:PATH in the body
    #[arg(long, value_name = "PLACE", value_parser = location, help_heading = HMAC_HEADING)]
    event_from: Option<Location>,
}

impl Signing {
    /// The secrets in `--secret-file`, or else in `WEBHOOK_SECRET`.
    pub fn secrets(&self) -> Result<Secrets> {
        self.secrets_or_variable(SECRET_VARIABLE)
    }

    /// Like [`secrets`](Self::secrets), but reads this sender's [variable](Self::secret_variable).
    pub fn secrets_of(&self, provider: &str) -> Result<Secrets> {
        self.secrets_or_variable(&Self::secret_variable(provider))
    }

    /// Returns `WEBHOOK_SECRET`. If only the sender's own variable is set, as it is for a `serve`
    /// with several senders, returns that one, such as `WEBHOOK_SECRET_STRIPE`.
    pub fn secret_variable(provider: &str) -> String {
        let own = format!(
            "{SECRET_VARIABLE}_{}",
            provider.to_uppercase().replace('-', "_")
        );
        if std::env::var_os(SECRET_VARIABLE).is_none() && std::env::var_os(&own).is_some() {
            return own;
        }
        SECRET_VARIABLE.to_owned()
    }

    pub fn provider(&self, name: &str) -> Result<Provider> {
        if name != "hmac" {
            return Ok(name.parse()?);
        }
        let Some(header) = &self.signature_header else {
            bail!("--provider hmac needs --signature-header");
        };
        let mut sender = CustomHmac::new(name, header);
        if let Some(prefix) = &self.signature_prefix {
            sender = sender.prefix(prefix);
        }
        if self.signature_encoding == "base64" {
            sender = sender.encoding(Encoding::Base64);
        }
        if let Some(location) = &self.id_from {
            sender = sender.id(location.clone());
        }
        if let Some(location) = &self.event_from {
            sender = sender.event(location.clone());
        }
        Ok(Provider::custom(sender)?)
    }

    fn secrets_or_variable(&self, variable: &str) -> Result<Secrets> {
        secrets(&self.secret_file, variable)?.context(
            "no secret: set WEBHOOK_SECRET or pass --secret-file; `tower-webhook secret` makes one",
        )
    }
}

/// Loads the secrets in `files`, or in `variable` if there are no files. Returns `None` if the
/// variable is not set either.
pub fn secrets(files: &[PathBuf], variable: &str) -> Result<Option<Secrets>> {
    let Some((first, others)) = files.split_first() else {
        if std::env::var_os(variable).is_none() {
            return Ok(None);
        }
        return Ok(Some(Secrets::from_env(variable)?));
    };
    let mut secrets = Secrets::from_file(first)?;
    for file in others {
        secrets = secrets.and(Secrets::from_file(file)?);
    }
    Ok(Some(secrets))
}

/// Reads a file, or standard input if the path is `-`.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    if path != Path::new("-") {
        return std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    }
    let mut bytes = Vec::new();
    std::io::stdin()
        .read_to_end(&mut bytes)
        .context("cannot read standard input")?;
    Ok(bytes)
}

/// Parses a duration above zero, such as `30s` or `2h 30m`.
pub fn period(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero(), "it must be above zero");
    Ok(duration)
}

fn location(text: &str) -> Result<Location> {
    match text.split_once(':') {
        Some(("header", name)) => Ok(Location::header(name)),
        Some(("field", path)) => Ok(Location::field(path)),
        _ => bail!("write header:NAME or field:PATH"),
    }
}

/// Returns a future that resolves at Ctrl-C or SIGTERM.
///
/// The signals are caught from this call on, even before the future is first polled.
#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Returns a future that resolves at Ctrl-C.
#[cfg(not(unix))]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async {
        tokio::signal::ctrl_c().await.ok();
    })
}
