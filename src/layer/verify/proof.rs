//! From a claimed signature and bytes to a `Delivery`, with no I/O.

use std::sync::OnceLock;

use bytes::Bytes;
use http::HeaderMap;
use subtle::{Choice, ConstantTimeEq};

use super::tenant::Tenant;
use crate::delivery::{Delivery, Facts};
use crate::provider::secrets::{Secret, Secrets};
use crate::provider::{Covers, Key, Mac, Provider, Signature};
use crate::response::Refusal;

/// Verifies a request that you have buffered yourself.
///
/// ```
/// use tower_webhook::testing::TestDelivery;
/// use tower_webhook::verify::verify;
/// use tower_webhook::{Provider, Secrets};
///
/// let secrets = Secrets::new("a secret")?;
/// let (head, body) = TestDelivery::new("issues", r#"{"action":"opened"}"#).signed(&secrets).into_parts();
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
    let signature = provider.signature(headers)?;
    Proof {
        provider: provider.clone(),
        tenant: Tenant::unnamed(secrets.clone()),
        signature,
        streamed: None,
    }
    .conclude(headers, body.into())
}

/// Checks the signature alone, whatever the body holds, and returns the label of the secret that matched.
pub fn verify_signature<'a>(
    provider: &Provider,
    secrets: &'a Secrets,
    headers: &HeaderMap,
    body: impl Into<Bytes>,
) -> Result<&'a str, Refusal> {
    let (signature, body) = (provider.signature(headers)?, body.into());
    let covered = if signature.covers == Covers::DecodedBody {
        provider.scheme().decode(&body)
    } else {
        body
    };
    Ok(&find_signer(provider, secrets, &signature, None, &covered)?
        .0
        .label)
}

/// A verification in progress.
pub(super) struct Proof {
    provider: Provider,
    tenant: Tenant,
    signature: Signature,
    /// The first secret's hash of the frames so far. The others cost nothing unless it fails to match.
    streamed: Option<Key>,
}

impl Proof {
    pub(super) fn begin(
        provider: Provider,
        tenant: Tenant,
        signature: Signature,
    ) -> Result<Self, Refusal> {
        if signature.macs.is_empty() {
            // A wrong token needs no body to be refused.
            find_signer(&provider, &tenant.secrets, &signature, None, &[])?;
        }
        let mut streamed = provider
            .scheme()
            .key(tenant.secrets.first().expose())
            .ok()
            .filter(|_| signature.covers == Covers::Body && !signature.macs.is_empty());
        streamed
            .iter_mut()
            .for_each(|key| key.update(signature.prefix.as_bytes()));
        Ok(Self {
            provider,
            tenant,
            signature,
            streamed,
        })
    }

    pub(super) fn update(&mut self, frame: &[u8]) {
        self.streamed.iter_mut().for_each(|key| key.update(frame));
    }

    pub(super) fn conclude(self, headers: &HeaderMap, body: Bytes) -> Result<Delivery, Refusal> {
        let Self {
            provider,
            tenant,
            signature,
            streamed,
        } = self;
        let scheme = provider.scheme();
        // Unless the sender signs the decoded form, nothing is decoded or parsed before it is proven.
        let decoded = (signature.covers == Covers::DecodedBody).then(|| scheme.decode(&body));
        let (secret, mac) = find_signer(
            &provider,
            &tenant.secrets,
            &signature,
            streamed,
            decoded.as_ref().unwrap_or(&body),
        )?;

        let payload = Provider::parse_payload(decoded.unwrap_or_else(|| scheme.decode(&body)))?;
        let description = scheme.describe(headers, &payload)?;
        let kept = scheme
            .kept_headers()
            .iter()
            .filter_map(|name| Some((name.clone(), headers.get(name)?.clone())));
        Ok(Delivery::new(Facts {
            replay_mac: mac.filter(|_| !description.id_is_signed),
            description,
            signed_body: body,
            payload,
            headers: kept.filter(|(_, value)| value.len() <= 256).collect(),
            secret_label: secret.label.clone(),
            tenant: tenant.name,
            received_at: provider.now(),
            request_id: fastrand::u64(..),
            attempt: OnceLock::new(),
            notes: Default::default(),
            provider,
        }))
    }
}

/// The secret that the request proves, and the MAC if it was proved by one rather than by a token.
fn find_signer<'a>(
    provider: &Provider,
    secrets: &'a Secrets,
    signature: &Signature,
    mut first_streamed: Option<Key>,
    covered: &[u8],
) -> Result<(&'a Secret, Option<Mac>), Refusal> {
    let signed_by = |secret: &'a Secret| {
        if signature
            .token
            .is_some_and(|shown| shown.ct_eq(&Key::of_token(secret.expose())).into())
        {
            return Some((secret, None));
        }
        signature.macs.first()?;
        let mac = match first_streamed.take() {
            Some(key) => key.finish(),
            None => provider
                .scheme()
                .key(secret.expose())
                .ok()?
                .mac(&signature.prefix, covered),
        };
        let matches = signature
            .macs
            .iter()
            .fold(Choice::from(0), |any, claimed| any | claimed.ct_eq(&mac));
        bool::from(matches).then_some((secret, Some(mac)))
    };
    secrets
        .iter()
        .find_map(signed_by)
        .ok_or(Refusal::WRONG_SIGNATURE)
}
