//! Standard Webhooks, and Svix, which names the same headers differently.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};
use secrecy::zeroize::Zeroizing;

use super::description::{Description, event_from_body, id_from_header};
use super::headers::{insert, name_header, signature_header, single_header};
use super::scheme::{DEFAULT_EVENT, Message, Scheme};
use super::signature::{Encoding, Key, Signature};
use crate::delivery::json::Document;
use crate::response::Refusal;

pub(super) struct Standard {
    name: &'static str,
    headers: &'static Headers,
}

/// The names of the three headers.
pub(super) struct Headers {
    pub(super) id: HeaderName,
    timestamp: HeaderName,
    pub(super) signature: HeaderName,
}

pub(super) const SECRET_PREFIX: &[u8] = b"whsec_";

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

    /// Svix uses the standard names for some of its customers. The signature's header picks all
    /// three names, so the id that is read is always the one that was signed.
    fn header_names(&self, headers: &HeaderMap) -> &'static Headers {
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
        self.header_names(headers).read(headers)
    }

    fn key(&self, secret: &[u8]) -> Result<Key, &'static str> {
        decode_key(secret).ok_or("those are `whsec_` followed by base64")
    }

    fn has_event_hierarchy(&self) -> bool {
        true
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let id = id_from_header(name_header(headers, &self.header_names(headers).id))?;
        // The standard recommends a `type`, but does not require one.
        let event = match payload.get("type").text() {
            Some(event) => event_from_body(Some(event))?,
            None => DEFAULT_EVENT.to_owned(),
        };
        Ok(Description {
            id_is_signed: true,
            ..Description::new(id, event)
        })
    }

    fn sign(
        &self,
        key: Key,
        message: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), InvalidHeaderValue> {
        self.headers.write(key, message, headers)
    }
}

/// Decodes a secret's base64, which may follow `whsec_` and may lack its padding.
pub(super) fn decode_key(secret: &[u8]) -> Option<Key> {
    const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
        &STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let encoded = secret.strip_prefix(SECRET_PREFIX).unwrap_or(secret);
    let bytes = Zeroizing::new(ANY_PADDING.decode(encoded).ok()?);
    if bytes.is_empty() {
        return None;
    }
    Some(Key::new(&bytes))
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
        // Other versions, such as the asymmetric `v1a`, are ignored.
        let macs = signature_header(headers, &self.signature)?
            .split(' ')
            .filter_map(|entry| Encoding::Base64.decode(entry.strip_prefix("v1,")?));
        let id = name_header(headers, &self.id).ok_or(Refusal::BAD_SIGNATURE)?;
        let timestamp = single_header(headers, &self.timestamp).ok_or(Refusal::BAD_SIGNATURE)?;
        Signature::timestamped(macs.collect(), timestamp, format!("{id}.{timestamp}."))
    }

    pub(super) fn write(
        &self,
        key: Key,
        message: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), InvalidHeaderValue> {
        let Message { id, timestamp, .. } = message;
        let mac = key.mac(&format!("{id}.{timestamp}."), message.body);
        let signature = format!("v1,{}", Encoding::Base64.encode(mac));
        insert(headers, &self.id, id)?;
        insert(headers, &self.timestamp, &timestamp.to_string())?;
        insert(headers, &self.signature, &signature)
    }
}
