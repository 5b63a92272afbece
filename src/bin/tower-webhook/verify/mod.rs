//! `verify`: checks a captured body, and on a mismatch tries the usual accidents until one explains it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use tower_webhook::Secrets;
use tower_webhook::verify::verify_signature;

use crate::options::{self, PROVIDER_HELP, Signing};
use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// The signature header's value, such as sha256=…
    #[arg(long, value_name = "VALUE")]
    signature: String,
    /// The captured body; - is standard input
    #[arg(long)]
    file: PathBuf,
    /// The timestamp header's value, for Slack, Standard Webhooks, Svix and GitLab. Its age is not checked
    #[arg(long, value_name = "SECONDS")]
    timestamp: Option<String>,
    /// The id header's value, for Standard Webhooks, Svix and GitLab
    #[arg(long)]
    id: Option<String>,
    #[arg(long, default_value = "github", help = PROVIDER_HELP)]
    provider: String,
    #[command(flatten)]
    signing: Signing,
}

pub fn run(args: &Args) -> Result<()> {
    let provider = args
        .signing
        .provider(&args.provider)?
        .tolerance(Duration::MAX);
    let (secrets, body) = (args.signing.secrets()?, options::read(&args.file)?);
    // People paste the whole header line, too.
    let signature = args
        .signature
        .split_once(": ")
        .map_or(&*args.signature, |(_name, value)| value)
        .trim();
    let check = |secrets: &Secrets, signature: &str, body: &[u8]| {
        anyhow::Ok(
            verify_signature(
                &provider,
                secrets,
                &headers(args, provider.name(), signature)?,
                body.to_vec(),
            )
            .map(str::to_owned),
        )
    };
    let refusal = match check(&secrets, signature, &body)? {
        Ok(label) => return print(format!("valid: signed with the secret {label}")),
        Err(refusal) => refusal,
    };
    let matches = |secrets: &Secrets, signature: &str, body: &[u8]| {
        check(secrets, signature, body).is_ok_and(|verdict| verdict.is_ok())
    };

    ensure!(
        !signature.starts_with("sha1=") && signature.len() != 40,
        "mismatch: this is a SHA-1 signature; use the SHA-256 one, from X-Hub-Signature-256 on GitHub"
    );
    ensure!(
        !matches(&secrets, &format!("sha256={signature}"), &body),
        "mismatch: the signature lacks its `sha256=` prefix, and is right with it"
    );
    if let Some((cause, _)) = other_bodies(&body)
        .into_iter()
        .find(|(_, body)| matches(&secrets, signature, body))
    {
        bail!("mismatch: {cause}");
    }
    if let Some((cause, _)) = other_secrets(&args.signing)
        .into_iter()
        .find(|(_, secrets)| matches(secrets, signature, &body))
    {
        bail!("mismatch: {cause}");
    }
    ensure!(
        !refusal.to_string().contains("malformed"),
        "mismatch: the signature is malformed; copy the header's whole value, and check --provider"
    );
    let hint = if minified(&body).len() + 2 < body.len() {
        "the body looks reformatted; otherwise "
    } else {
        ""
    };
    bail!("mismatch: {hint}the secret is another one, or the body was changed")
}

fn headers(args: &Args, provider: &str, signature: &str) -> Result<HeaderMap> {
    let (signature_header, timestamp_header, id_header) = match provider {
        "github" => ("x-hub-signature-256", None, None),
        "gitea" => ("x-gitea-signature", None, None),
        "forgejo" => ("x-forgejo-signature", None, None),
        "bitbucket-cloud" | "bitbucket-data-center" => ("x-hub-signature", None, None),
        "gitlab" if !signature.starts_with("v1,") => ("x-gitlab-token", None, None),
        "gitlab" | "standard-webhooks" | "svix" => (
            "webhook-signature",
            Some("webhook-timestamp"),
            Some("webhook-id"),
        ),
        "stripe" => ("stripe-signature", None, None),
        "slack" => ("x-slack-signature", Some("x-slack-request-timestamp"), None),
        "shopify" => ("x-shopify-hmac-sha256", None, None),
        _ => (
            args.signing.signature_header.as_deref().unwrap_or_default(),
            None,
            None,
        ),
    };
    let mut headers = HeaderMap::new();
    let flags = [
        (Some(signature_header), Some(signature), "--signature"),
        (timestamp_header, args.timestamp.as_deref(), "--timestamp"),
        (id_header, args.id.as_deref(), "--id"),
    ];
    for (name, value, flag) in flags {
        let Some(name) = name else { continue };
        let value = value
            .with_context(|| format!("{provider} also signs the {name} header; pass {flag}"))?;
        headers.insert(
            name.parse::<HeaderName>()?,
            value.parse().with_context(|| format!("bad {flag}"))?,
        );
    }
    Ok(headers)
}

/// What the body may have been when it was signed, each with the accident that would have changed it.
fn other_bodies(body: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    const REFORMATTED: &str = "the JSON was reformatted after it was signed; capture the raw bytes";
    const DECODED: &str =
        "a form was signed, and this is its decoded JSON; capture the raw `payload=…` body";
    let (text, compact) = (String::from_utf8_lossy(body), minified(body));
    let html_safe = String::from_utf8_lossy(&compact)
        .replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026");
    let mut bodies = vec![
        (
            "the body has a trailing newline that was not signed; an editor or `echo` adds one",
            body.trim_ascii_end().to_vec(),
        ),
        (
            "the body was signed with a trailing newline that this file lacks",
            [body, b"\n"].concat(),
        ),
        (
            "the file starts with a byte order mark that was not signed",
            text.trim_start_matches('\u{feff}').into(),
        ),
        (
            "the body's line endings were changed to CRLF",
            text.replace("\r\n", "\n").into(),
        ),
        (REFORMATTED, compact.clone()),
        (REFORMATTED, html_safe.into()),
    ];
    // Encoders disagree on two characters and on spaces.
    const STRICT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    const SETS: [&AsciiSet; 3] = [STRICT, &STRICT.remove(b'~'), &STRICT.remove(b'*')];
    for (json, set) in [body, body.trim_ascii_end(), &compact]
        .into_iter()
        .flat_map(|json| SETS.map(|set| (json, set)))
    {
        let form = format!("payload={}", percent_encode(json, set));
        bodies.extend([
            (DECODED, form.replace("%20", "+").into()),
            (DECODED, form.into()),
        ]);
    }
    if let Some(field) = text.strip_prefix("payload=") {
        bodies.push((
            "the JSON inside this form was signed, not the form; check --provider",
            percent_decode(field.replace('+', " ").as_bytes()).collect(),
        ));
    }
    bodies
}

/// What the sender's copy of the secret may be.
fn other_secrets(signing: &Signing) -> Vec<(&'static str, Secrets)> {
    const NEWLINE: &str =
        "the sender's secret has a trailing newline; set it there again without one";
    let texts = match &signing.secret_file[..] {
        [] => std::env::var("WEBHOOK_SECRET").into_iter().collect(),
        files => files
            .iter()
            .filter_map(|file| std::fs::read_to_string(file).ok())
            .collect::<Vec<_>>(),
    };
    let variants = texts
        .iter()
        .flat_map(|text| text.lines())
        .flat_map(|secret| {
            [
                (NEWLINE, format!("{secret}\n")),
                (NEWLINE, format!("{secret}\r\n")),
                (
                    "the sender's secret has a trailing space",
                    format!("{secret} "),
                ),
                (
                    "this secret has spaces or quotes around it that the sender's lacks",
                    secret.trim_matches([' ', '\t', '"', '\'']).to_owned(),
                ),
            ]
        });
    variants
        .filter_map(|(cause, secret)| Some((cause, Secrets::new(secret).ok()?)))
        .collect()
}

/// Without whitespace between tokens. Parsing would lose the order of keys and the spelling of strings.
fn minified(json: &[u8]) -> Vec<u8> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let keep = |&byte: &u8| {
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    };
    json.iter().copied().filter(keep).collect()
}
