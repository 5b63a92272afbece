//! HMAC-SHA256, and the strict reading of the headers that carry it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac as _};
use http::{HeaderMap, HeaderName, HeaderValue};
use sha2::Sha256;

use crate::response::Refusal;

pub(crate) type Mac = [u8; 32];

/// What a request's headers claim.
#[derive(Default)]
pub(crate) struct Signature {
    /// Any one may match: some senders sign with each of their secrets during a rotation.
    pub(crate) macs: Vec<Mac>,
    /// Signed before whatever [`Covers`] names.
    pub(crate) prefix: String,
    /// Seconds since the Unix epoch, signed as part of the prefix.
    pub(crate) timestamp: Option<u64>,
    pub(crate) covers: Covers,
    /// From a sender that shows the secret itself: [`Key::of_token`] of what it showed.
    pub(crate) token: Option<Mac>,
}

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Covers {
    #[default]
    Body,
    /// The JSON inside a form, rather than the form.
    DecodedBody,
}

impl Signature {
    pub(super) fn of_body(mac: Option<Mac>) -> Result<Self, Refusal> {
        let macs = vec![mac.ok_or(Refusal::BAD_SIGNATURE)?];
        Ok(Self {
            macs,
            ..Self::default()
        })
    }

    pub(super) fn timestamped(
        macs: Vec<Mac>,
        timestamp: &str,
        prefix: String,
    ) -> Result<Self, Refusal> {
        let seconds = timestamp
            .bytes()
            .all(|byte| byte.is_ascii_digit())
            .then(|| timestamp.parse().ok())
            .flatten();
        match seconds {
            Some(seconds) if !macs.is_empty() => Ok(Self {
                macs,
                prefix,
                timestamp: Some(seconds),
                ..Self::default()
            }),
            _ => Err(Refusal::BAD_SIGNATURE),
        }
    }
}

/// A keyed hash in progress. Its state is zeroed when dropped.
pub(crate) struct Key(Hmac<Sha256>);

impl Key {
    pub(super) fn new(bytes: &[u8]) -> Self {
        Self(Hmac::new_from_slice(bytes).expect("HMAC takes a key of any length"))
    }

    /// A token's hash, so that comparing two takes the same time whatever their lengths.
    pub(crate) fn of_token(token: &[u8]) -> Mac {
        Self::new(token).finish()
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub(crate) fn finish(self) -> Mac {
        self.0.finalize().into_bytes().into()
    }

    pub(crate) fn mac(mut self, prefix: &str, bytes: &[u8]) -> Mac {
        self.update(prefix.as_bytes());
        self.update(bytes);
        self.finish()
    }
}

/// A header's text, when it stands exactly once.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    let (Some(value), None) = (values.next(), values.next()) else {
        return None;
    };
    value.to_str().ok()
}

/// A header that holds one name. Proxies and Lambda join repeated headers with commas.
pub(super) fn name_header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    header(headers, name).filter(|text| !text.contains(','))
}

/// The unsigned event header of a sender that has actions. With a dot it could pose as `event.action`.
pub(super) fn event_header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    name_header(headers, name).filter(|text| !text.contains('.'))
}

/// Tells a missing signature from a malformed one.
pub(super) fn signature_header<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Result<&'a str, Refusal> {
    match header(headers, name) {
        Some("") => Err(Refusal::NO_SIGNATURE),
        Some(text) => Ok(text),
        None if headers.contains_key(name) => Err(Refusal::BAD_SIGNATURE),
        None => Err(Refusal::NO_SIGNATURE),
    }
}

/// Sets a header; `None` when the text cannot stand in one.
pub(super) fn set(headers: &mut HeaderMap, name: &HeaderName, text: &str) -> Option<()> {
    headers.insert(name, HeaderValue::from_str(text).ok()?);
    Some(())
}

/// How a signature is written in its header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// 64 hex digits, in either case.
    Hex,
    /// Standard base64 with padding.
    Base64,
}

impl Encoding {
    pub(super) fn decode(self, text: &str) -> Option<Mac> {
        match self {
            // The length check keeps out the `0x` that the decoder would allow.
            Self::Hex if text.len() == 64 => const_hex::decode_to_array(text).ok(),
            Self::Base64 if text.len() == 44 => BASE64.decode(text).ok()?.try_into().ok(),
            _ => None,
        }
    }

    pub(super) fn encode(self, mac: Mac) -> String {
        match self {
            Self::Hex => const_hex::encode(mac),
            Self::Base64 => BASE64.encode(mac),
        }
    }
}

/// A header that holds a fixed prefix and one MAC, as most senders write it.
#[derive(Debug, Clone)]
pub(super) struct MacHeader {
    pub(super) name: HeaderName,
    pub(super) prefix: std::borrow::Cow<'static, str>,
    pub(super) encoding: Encoding,
}

impl MacHeader {
    pub(super) const fn new(name: &'static str, prefix: &'static str, encoding: Encoding) -> Self {
        Self {
            name: HeaderName::from_static(name),
            prefix: std::borrow::Cow::Borrowed(prefix),
            encoding,
        }
    }

    pub(super) fn read(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let text = signature_header(headers, &self.name)?;
        Signature::of_body(
            text.strip_prefix(&*self.prefix)
                .and_then(|text| self.encoding.decode(text)),
        )
    }

    pub(super) fn write(&self, headers: &mut HeaderMap, mac: Mac) -> Option<()> {
        set(
            headers,
            &self.name,
            &format!("{}{}", self.prefix, self.encoding.encode(mac)),
        )
    }
}
