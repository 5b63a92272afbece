//! `verify`: checks a captured body against its signature.
//!
//! On a mismatch it tries the usual mistakes, and names those that explain it.

mod body;
mod json;
mod secret;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::{HeaderMap, HeaderName};
use tower_webhook::verify::verify_signature;
use tower_webhook::{Provider, Secrets};

use crate::options::{self, PROVIDER_HELP, Signing};
use crate::print;

/// Each guess hashes the whole body, so above this size fewer mistakes are combined.
const LARGE_BODY: usize = 128 * 1024;
const MAX_CHANGES_IN_LARGE_BODY: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The signature header's value, such as sha256=…
    #[arg(long, value_name = "VALUE")]
    signature: String,
    /// The captured body; - is standard input
    #[arg(long)]
    file: PathBuf,
    /// The timestamp header's value, for Slack, Standard Webhooks, Svix and GitLab. Its age is
    /// not checked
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
    let secrets = args.signing.secrets_of(provider.name())?;
    let body = options::read(&args.file)?;
    // People paste the whole header line, too.
    let signature = match args.signature.split_once(": ") {
        Some((_name, value)) => value.trim(),
        None => args.signature.trim(),
    };

    let mut claim = SignatureHeaders::new(args, &provider, signature)?;
    if let Ok(label) = verify_signature(&provider, &secrets, &claim.headers, body.clone()) {
        return print(format!("valid: signed with the secret {label}"));
    }

    let mut causes = Vec::new();
    if claim.is_malformed(&secrets) {
        claim = SignatureHeaders::new(args, &provider, &format!("sha256={signature}"))?;
        if claim.is_malformed(&secrets) {
            bail!("mismatch: {}", why_malformed(signature));
        }
        causes.push("the signature lacks its `sha256=` prefix");
    }
    let guesses = secret::guesses(&args.signing, provider.name());
    match claim.find_mistakes(&body, &secrets, &guesses) {
        Some(mistakes) => causes.extend(mistakes),
        None => causes.push(likeliest_cause(&body)),
    }
    bail!("mismatch: {}", causes.join("; also, "))
}

/// A signature, in the headers that its sender would put it in.
struct SignatureHeaders<'a> {
    provider: &'a Provider,
    headers: HeaderMap,
}

impl<'a> SignatureHeaders<'a> {
    fn new(args: &Args, provider: &'a Provider, signature: &str) -> Result<Self> {
        let sender = provider.name();
        let mut headers = HeaderMap::new();
        let mut insert = |name: &str, value: Option<&str>, flag: &str| -> Result<()> {
            let value = value
                .with_context(|| format!("{sender} also signs the {name} header; pass {flag}"))?;
            let value = value.parse().with_context(|| format!("bad {flag}"))?;
            headers.insert(name.parse::<HeaderName>()?, value);
            Ok(())
        };
        let signature_header = match sender {
            "github" => "x-hub-signature-256",
            "gitea" => "x-gitea-signature",
            "forgejo" => "x-forgejo-signature",
            "bitbucket-cloud" | "bitbucket-data-center" => "x-hub-signature",
            "gitlab" if !signature.starts_with("v1,") => "x-gitlab-token",
            "gitlab" | "standard-webhooks" | "svix" => {
                insert(
                    "webhook-timestamp",
                    args.timestamp.as_deref(),
                    "--timestamp",
                )?;
                insert("webhook-id", args.id.as_deref(), "--id")?;
                "webhook-signature"
            }
            "stripe" => "stripe-signature",
            "slack" => {
                insert(
                    "x-slack-request-timestamp",
                    args.timestamp.as_deref(),
                    "--timestamp",
                )?;
                "x-slack-signature"
            }
            "shopify" => "x-shopify-hmac-sha256",
            _ => args.signing.signature_header.as_deref().unwrap_or_default(),
        };
        insert(signature_header, Some(signature), "--signature")?;
        Ok(Self { provider, headers })
    }

    fn is_malformed(&self, secrets: &Secrets) -> bool {
        verify_signature(self.provider, secrets, &self.headers, "")
            .is_err_and(|refusal| refusal.to_string().contains("malformed"))
    }

    fn matches(&self, secrets: &Secrets, body: &[u8]) -> bool {
        verify_signature(self.provider, secrets, &self.headers, body.to_vec()).is_ok()
    }

    /// Searches for mistakes in the body, the secret or both that account for the mismatch.
    fn find_mistakes(
        &self,
        body: &[u8],
        secrets: &Secrets,
        guesses: &[(&'static str, Secrets)],
    ) -> Option<Vec<&'static str>> {
        if self.matches(secrets, body) {
            return Some(Vec::new());
        }
        let mistake_in_secret = |body: &[u8]| {
            let (mistake, _) = guesses
                .iter()
                .find(|(_, guess)| self.matches(guess, body))?;
            Some(*mistake)
        };
        if let Some(mistake) = mistake_in_secret(body) {
            return Some(vec![mistake]);
        }

        let text = as_text(body)?;
        if body.len() > LARGE_BODY {
            let mut is_signed = |text: &str| self.matches(secrets, text.as_bytes());
            return body::find_changes(text, MAX_CHANGES_IN_LARGE_BODY, &mut is_signed);
        }
        let mut in_secret = None;
        let mut mistakes = body::find_changes(text, usize::MAX, &mut |text| {
            if self.matches(secrets, text.as_bytes()) {
                return true;
            }
            in_secret = mistake_in_secret(text.as_bytes());
            in_secret.is_some()
        })?;
        mistakes.extend(in_secret);
        Some(mistakes)
    }
}

fn why_malformed(signature: &str) -> &'static str {
    const SHA1_HEX_LENGTH: usize = 40;
    if signature.starts_with("sha1=") || signature.len() == SHA1_HEX_LENGTH {
        "this is a SHA-1 signature; use the SHA-256 one, from X-Hub-Signature-256 on GitHub"
    } else {
        "the signature is malformed; copy the header's whole value, and check --provider"
    }
}

/// What to suspect when no guess has matched.
fn likeliest_cause(body: &[u8]) -> &'static str {
    match as_text(body) {
        Some("") => "the file is empty; capture the body again",
        None => {
            "the file is not UTF-8, so it was probably converted after it was signed (Windows \
             PowerShell writes UTF-16 or ANSI); capture the raw bytes"
        }
        Some(text) if text.starts_with('\u{feff}') || text.contains('\r') => {
            "the file has a byte order mark or CRLF line endings, so a program has probably \
             rewritten it; capture the raw bytes, and check the secret if they fail too"
        }
        Some(text) if json::is_spaced(text) => {
            "the body looks reformatted; otherwise the secret is wrong, or the body was \
             changed"
        }
        Some(_) => "the secret is wrong, or the body was changed",
    }
}

/// ASCII text in UTF-16 is also valid UTF-8, but it holds zero bytes, which JSON never does.
fn as_text(body: &[u8]) -> Option<&str> {
    str::from_utf8(body)
        .ok()
        .filter(|text| !text.contains('\0'))
}
