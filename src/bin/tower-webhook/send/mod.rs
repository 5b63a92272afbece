//! `send`: posts a signed delivery to a receiver, as its sender would.

mod samples;

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Error, Result, bail, ensure};
use http::Uri;
use tower_webhook::testing::TestDelivery;
use tower_webhook::{BoxError, ConfigError};

use self::samples::Sample;
use crate::options::{self, PROVIDER_HELP, Signing};
use crate::{print, printable};

#[derive(clap::Args)]
pub struct Args {
    /// The receiver's URL, such as http://127.0.0.1:3000/webhook
    url: String,
    /// The event, or event.action, such as push or pull_request.closed
    #[arg(long, value_name = "NAME")]
    event: String,
    /// A JSON payload to send byte for byte, or - for standard input [default: a small sample
    /// for acme/app]
    #[arg(long)]
    file: Option<PathBuf>,
    /// The delivery id [default: a random one]
    #[arg(long)]
    id: Option<String>,
    /// Send it this many times with the same id, as redeliveries
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// Send the payload in a form, as new GitHub hooks do
    #[arg(long)]
    form: bool,
    #[arg(long, default_value = "github", help = PROVIDER_HELP)]
    provider: String,
    #[command(flatten)]
    signing: Signing,
}

pub async fn run(args: Args) -> Result<()> {
    // Loading the secrets can log a warning.
    crate::logging::init(false);
    let delivery = delivery(&args)?;
    let secrets = args.signing.secrets_of(&args.provider)?;

    let mut first_refusal = None;
    for _ in 0..args.repeat.get() {
        let response = delivery.post(&secrets).await.map_err(explain)?;
        let status = response.status();
        let text = printable(String::from_utf8_lossy(response.body()).trim_end());
        print(format!("{} {text}", status.as_u16()))?;
        if !status.is_success() && first_refusal.is_none() {
            first_refusal = Some(status);
        }
    }
    if let Some(status) = first_refusal {
        bail!("the receiver answered {status}");
    }
    Ok(())
}

fn delivery(args: &Args) -> Result<TestDelivery> {
    ensure!(
        is_http_url(&args.url),
        "bad URL; write one such as http://127.0.0.1:3000/webhook"
    );
    let provider = args.signing.provider(&args.provider)?;
    let sends_forms = matches!(provider.name(), "github" | "gitea" | "forgejo" | "slack");
    ensure!(
        sends_forms || !args.form,
        "{} sends no forms",
        provider.name()
    );

    let sample = Sample::new(provider.name(), &args.event, args.id.as_deref());
    let payload = match &args.file {
        Some(file) => options::read(file)?,
        None => sample.payload.to_string().into_bytes(),
    };
    let mut delivery = TestDelivery::new(sample.event, payload)
        .provider(provider)
        .to(&args.url);
    if let Some(id) = &args.id {
        delivery = delivery.id(id);
    }
    if args.form {
        delivery = delivery.form();
    }
    Ok(delivery)
}

fn is_http_url(url: &str) -> bool {
    url.parse::<Uri>()
        .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

/// A bad setting explains itself. Any other error comes from the network.
fn explain(error: BoxError) -> Error {
    if error.is::<ConfigError>() {
        return Error::from_boxed(error);
    }
    Error::from_boxed(error).context("cannot reach the receiver")
}
