//! HMAC-SHA256 signatures.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac as _};
use sha2::Sha256;

use crate::response::Refusal;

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
        const HEX_LENGTH: usize = 64;
        const BASE64_LENGTH: usize = 44;
        match (self, text.len()) {
            // Checking the length also keeps out the `0x` that the decoder would allow.
            (Self::Hex, HEX_LENGTH) => const_hex::decode_to_array(text).ok(),
            (Self::Base64, BASE64_LENGTH) => BASE64.decode(text).ok()?.try_into().ok(),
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

pub(crate) type Mac = [u8; 32];

/// The signature that a request's headers claim, before it is verified.
#[derive(Default)]
pub(crate) struct Signature {
    /// One match is enough, because some senders sign with each of their secrets during a rotation.
    pub(crate) macs: Vec<Mac>,
    /// The text that is signed in front of the body.
    pub(crate) prefix: String,
    /// Seconds since the Unix epoch. It is signed as part of the prefix.
    pub(crate) timestamp: Option<u64>,
    pub(crate) covers: Covers,
    /// For a sender that sends the secret itself, [`Key::of_token`] of what it sent.
    pub(crate) token: Option<Mac>,
}

/// Which bytes a signature covers.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Covers {
    #[default]
    Body,
    /// The JSON inside a form, rather than the form.
    DecodedBody,
}

impl Signature {
    pub(super) fn of_body(mac: Mac) -> Self {
        Self {
            macs: vec![mac],
            ..Self::default()
        }
    }

    pub(super) fn timestamped(
        macs: Vec<Mac>,
        timestamp: &str,
        prefix: String,
    ) -> Result<Self, Refusal> {
        // `parse` alone would allow a leading `+`.
        if macs.is_empty() || !timestamp.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Refusal::BAD_SIGNATURE);
        }
        let seconds = timestamp.parse().map_err(|_| Refusal::BAD_SIGNATURE)?;
        Ok(Self {
            macs,
            prefix,
            timestamp: Some(seconds),
            ..Self::default()
        })
    }
}

/// An HMAC in progress. Its state is zeroed when it is dropped.
#[derive(Clone)]
pub(crate) struct Key(Hmac<Sha256>);

impl Key {
    pub(super) fn new(bytes: &[u8]) -> Self {
        Self(Hmac::new_from_slice(bytes).expect("HMAC takes a key of any length"))
    }

    /// Hashes a token, so that comparing two tokens takes the same time whatever their lengths.
    pub(crate) fn of_token(token: &[u8]) -> Mac {
        Self::new(token).finish()
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub(crate) fn finish(self) -> Mac {
        self.0.finalize().into_bytes().into()
    }

    /// The MAC of `prefix` followed by `bytes`.
    pub(crate) fn mac(mut self, prefix: &str, bytes: &[u8]) -> Mac {
        self.update(prefix.as_bytes());
        self.update(bytes);
        self.finish()
    }
}
