//! How calls to GitHub's API are authenticated.

use std::fmt;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::HeaderValue;
use rustls::sign::Signer;
use serde_json::{Value, json};

use super::app_key;
use crate::error::{BoxError, ConfigError};
use crate::provider::secrets::Secrets;

/// A JWT is dated this many seconds back, in case our clock is ahead of GitHub's.
const JWT_BACKDATING: u64 = 60;

/// A JWT expires after this many seconds. GitHub allows ten minutes by its own clock.
const JWT_LIFETIME: u64 = 8 * 60;

/// The credential for calls to GitHub's API.
#[derive(Clone)]
pub struct Credential(Kind);

#[derive(Clone)]
enum Kind {
    Anonymous,
    Token(Secrets),
    App {
        issuer: Value,
        signer: Arc<dyn Signer>,
    },
}

impl Credential {
    /// Uses a token that has write access to the webhooks of the repository or organization.
    pub fn token(token: Secrets) -> Self {
        Self(Kind::Token(token))
    }

    /// Authenticates as a GitHub App, given its client id or App id and its private key.
    ///
    /// The key is the content of the PEM file from the App's settings. It may be in quotes or in
    /// base64, may start with a byte order mark, and may have its line breaks written out as `\n`
    /// or replaced by spaces.
    ///
    /// # Errors
    ///
    /// Returns an error that names the cause if the key is not an unencrypted RSA private key, or
    /// if your application has no rustls crypto provider to sign with.
    pub fn app(id: &str, private_key: impl AsRef<[u8]>) -> Result<Self, ConfigError> {
        let signer = app_key::signer(private_key.as_ref())?;
        // In a JWT, an App id is a number and a client id is a string.
        let issuer = match id.parse::<u64>() {
            Ok(app_id) => Value::from(app_id),
            Err(_) => Value::from(id),
        };
        Ok(Self(Kind::App {
            issuer,
            signer: signer.into(),
        }))
    }

    /// Sends no credential. That is enough to read github.com's list of hook addresses.
    pub fn anonymous() -> Self {
        Self(Kind::Anonymous)
    }

    /// Returns the `Authorization` header for one request.
    pub(super) fn authorization(&self) -> Result<Option<HeaderValue>, BoxError> {
        let value = match &self.0 {
            Kind::Anonymous => return Ok(None),
            Kind::Token(token) => bearer(token.first().expose().trim_ascii())?,
            Kind::App { issuer, signer } => bearer(jwt(issuer, &**signer)?.as_bytes())?,
        };
        Ok(Some(value))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}

fn bearer(token: &[u8]) -> Result<HeaderValue, BoxError> {
    let mut value = HeaderValue::from_bytes(&[b"Bearer ", token].concat())?;
    value.set_sensitive(true);
    Ok(value)
}

fn jwt(issuer: &Value, signer: &dyn Signer) -> Result<String, BoxError> {
    let now = UNIX_EPOCH.elapsed()?.as_secs();
    let header = json!({ "alg": "RS256", "typ": "JWT" });
    let claims = json!({
        "iss": issuer,
        "iat": now.saturating_sub(JWT_BACKDATING),
        "exp": now + JWT_LIFETIME,
    });

    let header = URL_SAFE_NO_PAD.encode(header.to_string());
    let claims = URL_SAFE_NO_PAD.encode(claims.to_string());
    let message = format!("{header}.{claims}");
    let signature = URL_SAFE_NO_PAD.encode(signer.sign(message.as_bytes())?);
    Ok(format!("{message}.{signature}"))
}
