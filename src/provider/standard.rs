//! Standard Webhooks, and Svix, which names the same headers differently.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use http::{HeaderMap, HeaderName};
use secrecy::zeroize::Zeroizing;

use super::scheme::{Description, Message, Scheme};
use super::signature::{Encoding, Key, Signature, header, name_header, set, signature_header};
use crate::delivery::json::Document;
use crate::response::Refusal;

pub(super) struct Standard {
    name: &'static str,
    headers: &'static Headers,
}

pub(super) struct Headers {
    pub(super) id: HeaderName,
    timestamp: HeaderName,
    pub(super) signature: HeaderName,
}

pub(super) static STANDARD_HEADERS: Headers =
    Headers::new("webhook-id", "webhook-timestamp", "webhook-signature");
static SVIX_HEADERS: Headers = Headers::new("svix-id", "svix-timestamp", "svix-signature");

impl Standard {
    pub(super) const WEBHOOKS: Self = Self {
        name: "standard-webhooks",
        headers: &STANDARD_HEADERS,
    };
    pub(super) const SVIX: Self = Self {
        name: "svix",
        headers: &SVIX_HEADERS,
    };

    /// Svix uses the standard names for some of its customers. The signature's header picks the
    /// whole set, so the id that is read is always the one that was signed.
    fn in_use(&self, headers: &HeaderMap) -> &'static Headers {
        if headers.contains_key(&self.headers.signature) {
            self.headers
        } else {
            &STANDARD_HEADERS
        }
    }
}

impl Scheme for Standard {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        self.in_use(headers).read(headers)
    }

    fn key(&self, secret: &[u8]) -> Result<Key, &'static str> {
        key(secret).ok_or("`whsec_` and then base64")
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        // The standard only recommends a `type`.
        let event = payload.get("type").text().unwrap_or("message".into());
        Ok(Description {
            id_is_signed: true,
            ..Description::new(name_header(headers, &self.in_use(headers).id), Some(event))?
        })
    }

    fn sign(&self, key: Key, message: &Message<'_>, headers: &mut HeaderMap) -> Option<()> {
        self.headers.write(key, message, headers)
    }
}

pub(super) fn key(secret: &[u8]) -> Option<Key> {
    const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
        &STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let bytes = Zeroizing::new(
        ANY_PADDING
            .decode(secret.strip_prefix(b"whsec_").unwrap_or(secret))
            .ok()?,
    );
    (!bytes.is_empty()).then(|| Key::new(&bytes))
}

impl Headers {
    const fn new(id: &'static str, timestamp: &'static str, signature: &'static str) -> Self {
        Self {
            id: HeaderName::from_static(id),
            timestamp: HeaderName::from_static(timestamp),
            signature: HeaderName::from_static(signature),
        }
    }

    pub(super) fn read(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        // Other versions, such as the asymmetric `v1a`, are passed over.
        let macs = signature_header(headers, &self.signature)?
            .split(' ')
            .filter_map(|entry| Encoding::Base64.decode(entry.strip_prefix("v1,")?));
        let (id, timestamp) = name_header(headers, &self.id)
            .zip(header(headers, &self.timestamp))
            .ok_or(Refusal::BAD_SIGNATURE)?;
        Signature::timestamped(macs.collect(), timestamp, format!("{id}.{timestamp}."))
    }

    pub(super) fn write(
        &self,
        key: Key,
        Message {
            id,
            timestamp,
            body,
            ..
        }: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Option<()> {
        set(headers, &self.id, id)?;
        set(headers, &self.timestamp, &timestamp.to_string())?;
        set(
            headers,
            &self.signature,
            &format!(
                "v1,{}",
                Encoding::Base64.encode(key.mac(&format!("{id}.{timestamp}."), body))
            ),
        )
    }
}
