use std::fmt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::HeaderValue;
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::Signer;
use serde_json::{Value, json};

use crate::error::{BoxError, ConfigError};
use crate::provider::secrets::Secrets;

/// What GitHub's API is called with.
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
    /// A token that may write the repository's or organization's webhooks.
    pub fn token(token: Secrets) -> Self {
        Self(Kind::Token(token))
    }

    /// A GitHub App, by its client id or App id and its private key in PEM.
    pub fn app(id: &str, private_key: impl AsRef<[u8]>) -> Result<Self, ConfigError> {
        // rustls signs RS256 already. A JWT crate would add a choice of backend that can clash with the application's.
        let key = PrivateKeyDer::from_pem_slice(private_key.as_ref())
            .ok()
            .and_then(|der| rustls::crypto::aws_lc_rs::sign::any_supported_type(&der).ok());
        let signer = key.and_then(|key| key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]));
        let signer = signer
            .ok_or_else(|| ConfigError::new("the App's key is no RSA private key in PEM"))?
            .into();
        Ok(Self(Kind::App {
            issuer: id.parse::<u64>().map_or_else(|_| id.into(), Value::from),
            signer,
        }))
    }

    /// None, which is enough for github.com's list of addresses.
    pub fn anonymous() -> Self {
        Self(Kind::Anonymous)
    }

    pub(super) fn authorization(&self) -> Result<Option<HeaderValue>, BoxError> {
        let bearer = |token: &[u8]| HeaderValue::from_bytes(&[b"Bearer ", token].concat());
        let mut value = match &self.0 {
            Kind::Anonymous => return Ok(None),
            Kind::Token(token) => bearer(token.first().expose().trim_ascii())?,
            Kind::App { issuer, signer } => {
                // Back a minute for clock drift, and inside GitHub's limit of ten ahead.
                let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
                let parts = [
                    json!({ "alg": "RS256", "typ": "JWT" }),
                    json!({ "iat": now - 60, "exp": now + 480, "iss": issuer }),
                ];
                let unsigned = parts
                    .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
                    .join(".");
                bearer(
                    format!(
                        "{unsigned}.{}",
                        URL_SAFE_NO_PAD.encode(signer.sign(unsigned.as_bytes())?)
                    )
                    .as_bytes(),
                )?
            }
        };
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}
