//! `send`: signed deliveries without the sender.

mod samples;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioExecutor;
use tower_webhook::body::Buffered;
use tower_webhook::testing::TestDelivery;

use crate::options::{self, PROVIDER_HELP, Signing};
use crate::{print, printable};

#[derive(clap::Args)]
pub struct Args {
    /// The receiver, such as http://127.0.0.1:3000/webhook
    url: String,
    /// The event, or event.action, such as push or pull_request.closed
    #[arg(long, value_name = "NAME")]
    event: String,
    /// The JSON payload, sent byte for byte; - is standard input [default: a small built-in one for acme/app]
    #[arg(long)]
    file: Option<PathBuf>,
    /// The delivery id [default: a random one]
    #[arg(long)]
    id: Option<String>,
    /// Send it this many times under the one id, as redeliveries
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// Send a form, as new GitHub hooks do
    #[arg(long)]
    form: bool,
    #[arg(long, default_value = "github", help = PROVIDER_HELP)]
    provider: String,
    #[command(flatten)]
    signing: Signing,
}

pub async fn run(args: Args) -> Result<()> {
    let uri = args
        .url
        .parse::<Uri>()
        .ok()
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let uri = uri.context("bad URL; write one such as http://127.0.0.1:3000/webhook")?;
    let provider = args.signing.provider(&args.provider)?;
    ensure!(
        !args.form || matches!(provider.name(), "github" | "gitea" | "forgejo" | "slack"),
        "{} sends no forms",
        provider.name()
    );

    let sample = samples::of(provider.name(), &args.event, args.id.as_deref());
    let payload = args.file.as_deref().map_or_else(
        || Ok(sample.payload.to_string().into_bytes()),
        options::read,
    )?;
    let mut delivery = TestDelivery::new(sample.event, payload)
        .provider(provider)
        .to(&args.url);
    delivery = args.id.iter().fold(delivery, TestDelivery::id);
    if args.form {
        delivery = delivery.form();
    }

    let secrets = args.signing.secrets()?;
    let requests = (0..args.repeat.get()).map(|_| Ok(delivery.try_signed(&secrets)?));
    if uri.scheme_str() == Some("http") {
        return send_all(HttpConnector::new(), requests).await;
    }
    let roots = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())?;
    send_all(roots.https_only().enable_http1().build(), requests).await
}

async fn send_all(
    connector: impl Connect + Clone + Send + Sync + 'static,
    requests: impl Iterator<Item = Result<Request<Buffered>>>,
) -> Result<()> {
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let mut refused: Option<StatusCode> = None;
    for request in requests {
        let exchange = async {
            let (head, body) = client
                .request(request?)
                .await
                .context("cannot reach the receiver")?
                .into_parts();
            let text = Limited::new(body, 64 << 10)
                .collect()
                .await
                .map(|body| body.to_bytes())
                .unwrap_or_default();
            anyhow::Ok((head.status, text))
        };
        let (status, text) = tokio::time::timeout(Duration::from_secs(30), exchange)
            .await
            .context("no answer within 30 seconds")??;
        print(format!(
            "{} {}",
            status.as_u16(),
            printable(String::from_utf8_lossy(&text).trim_end())
        ))?;
        refused = refused.or((!status.is_success()).then_some(status));
    }
    refused.map_or(Ok(()), |status| {
        Err(anyhow!("the receiver answered {status}"))
    })
}
