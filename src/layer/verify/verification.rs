//! Turns a claimed signature and a body into a `Delivery`. It does no I/O.

use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use subtle::{Choice, ConstantTimeEq};

use super::tenant::Tenant;
use crate::delivery::{Delivery, Facts};
use crate::provider::secrets::{Secret, Secrets};
use crate::provider::{Covers, Key, Mac, Provider, Signature};
use crate::response::Refusal;

/// Headers are not signed, so a longer value is not kept.
const LONGEST_KEPT_HEADER: usize = 256;

/// Verifies a request that you have buffered yourself.
///
/// ```
/// use tower_webhook::testing::TestDelivery;
/// use tower_webhook::verify::verify;
/// use tower_webhook::{Provider, Secrets};
///
/// let secrets = Secrets::new("a secret")?;
/// let request = TestDelivery::new("issues", r#"{"action":"opened"}"#).signed(&secrets);
/// let (head, body) = request.into_parts();
///
/// let delivery = verify(&Provider::github(), &secrets, &head.headers, body.into_bytes())?;
/// assert_eq!(delivery.action(), Some("opened"));
/// # Ok::<(), tower_webhook::BoxError>(())
/// ```
pub fn verify(
    provider: &Provider,
    secrets: &Secrets,
    headers: &HeaderMap,
    body: impl Into<Bytes>,
) -> Result<Delivery, Refusal> {
    let body = body.into();
    let tenant = Tenant::unnamed(secrets.clone());
    let mut verification =
        Verification::begin(provider.clone(), tenant, provider.signature(headers)?, None)?;
    verification.update(&body);
    verification.finish(headers, body)
}

/// Checks only the signature, whatever the body holds. Returns the label of the secret that matched.
pub fn verify_signature<'a>(
    provider: &Provider,
    secrets: &'a Secrets,
    headers: &HeaderMap,
    body: impl Into<Bytes>,
) -> Result<&'a str, Refusal> {
    let signature = provider.signature(headers)?;
    let signed_bytes = match signature.covers {
        Covers::Body => body.into(),
        Covers::DecodedBody => provider.scheme().decode(&body.into()),
    };
    let signer = find_signer(provider, secrets, &signature, None, &signed_bytes)?;
    Ok(&signer.secret.label)
}

/// A verification in progress.
pub(super) struct Verification {
    provider: Provider,
    tenant: Tenant,
    signature: Signature,
    /// The first secret's hash of the frames so far. The others are tried only if it does not match.
    first_hash: Option<Key>,
}

impl Verification {
    /// `first_key` is the result of [`first_key`], if the caller has kept it.
    pub(super) fn begin(
        provider: Provider,
        tenant: Tenant,
        signature: Signature,
        first_key: Option<Key>,
    ) -> Result<Self, Refusal> {
        let mut first_hash = None;
        if signature.macs.is_empty() {
            // There is only a token, and a wrong one can be refused without the body.
            find_signer(&provider, &tenant.secrets, &signature, None, &[])?;
        } else if signature.covers == Covers::Body
            && let Some(mut key) = first_key.or_else(|| self::first_key(&provider, &tenant.secrets))
        {
            key.update(signature.prefix.as_bytes());
            first_hash = Some(key);
        }
        Ok(Self {
            provider,
            tenant,
            signature,
            first_hash,
        })
    }

    pub(super) fn update(&mut self, frame: &[u8]) {
        if let Some(hash) = &mut self.first_hash {
            hash.update(frame);
        }
    }

    /// `body` is all the frames that were given to [`update`](Self::update).
    pub(super) fn finish(self, headers: &HeaderMap, body: Bytes) -> Result<Delivery, Refusal> {
        let scheme = self.provider.scheme();
        // Unless the sender signs the decoded form, nothing is decoded before it is verified.
        let decoded = match self.signature.covers {
            Covers::Body => None,
            Covers::DecodedBody => Some(scheme.decode(&body)),
        };
        let signer = find_signer(
            &self.provider,
            &self.tenant.secrets,
            &self.signature,
            self.first_hash,
            decoded.as_ref().unwrap_or(&body),
        )?;

        let payload = Provider::parse_payload(decoded.unwrap_or_else(|| scheme.decode(&body)))?;
        let description = scheme.describe(headers, &payload)?;
        Ok(Delivery::new(Facts {
            replay_mac: signer.mac.filter(|_| !description.id_is_signed),
            description,
            signed_body: body,
            payload,
            headers: kept_headers(scheme.kept_headers(), headers),
            secret_label: signer.secret.label.clone(),
            tenant: self.tenant.name,
            received_at: self.provider.now(),
            request_id: fastrand::u64(..),
            attempt: OnceLock::new(),
            notes: Default::default(),
            provider: self.provider,
        }))
    }
}

/// Prepares the hash for the first secret.
pub(super) fn first_key(provider: &Provider, secrets: &Secrets) -> Option<Key> {
    provider.scheme().key(secrets.first().expose()).ok()
}

/// The secret that matched a request's signature or token.
struct Signer<'a> {
    secret: &'a Secret,
    /// `None` if the request sent the secret itself, as a token.
    mac: Option<Mac>,
}

fn find_signer<'a>(
    provider: &Provider,
    secrets: &'a Secrets,
    signature: &Signature,
    mut first_hash: Option<Key>,
    signed_bytes: &[u8],
) -> Result<Signer<'a>, Refusal> {
    for secret in secrets.iter() {
        if let Some(token) = signature.token
            && bool::from(token.ct_eq(&Key::of_token(secret.expose())))
        {
            return Ok(Signer { secret, mac: None });
        }
        if signature.macs.is_empty() {
            continue;
        }
        let mac = if let Some(hash) = first_hash.take() {
            hash.finish()
        } else if let Ok(key) = provider.scheme().key(secret.expose()) {
            key.mac(&signature.prefix, signed_bytes)
        } else {
            continue;
        };
        let mut matches = Choice::from(0);
        for claimed in &signature.macs {
            matches |= claimed.ct_eq(&mac);
        }
        if matches.into() {
            return Ok(Signer {
                secret,
                mac: Some(mac),
            });
        }
    }
    Err(Refusal::WRONG_SIGNATURE)
}

fn kept_headers(names: &[HeaderName], headers: &HeaderMap) -> Vec<(HeaderName, HeaderValue)> {
    let mut kept = Vec::new();
    for name in names {
        // A request has few headers, so a search is quicker than hashing these long names.
        if let Some((_, value)) = headers.iter().find(|(present, _)| *present == name)
            && value.len() <= LONGEST_KEPT_HEADER
        {
            kept.push((name.clone(), value.clone()));
        }
    }
    kept
}
