//! The bytes that a store keeps for a delivery. This is a stored format, shared by all stores.
//!
//! The first byte gives the kind of record:
//!
//! 1. Plain. The lengths of the head and of the body follow, each as a little-endian `u32`. Then
//!    come the head, as a JSON array, and the body, as an LZ4 block.
//! 2. Encrypted. A plain record follows, sealed as `cipher.rs` describes.
//! 3. Checksummed. A little-endian CRC-32 follows, and then the content of a plain record, which is
//!    all but its first byte. The CRC covers the kind and the content.
//!
//! A delivery is written as kind 2 or 3, so that damage in any store is noticed.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use lz4_flex::block;

use super::notes::Notes;
use crate::delivery::{Delivery, Facts};
use crate::error::BoxError;
use crate::provider::{Description, Provider};
use crate::store::{Digest, StoreError, StoreErrorKind};

/// No record has this kind. It is what a zeroed page holds.
const ZEROED: u8 = 0;
const PLAIN: u8 = 1;
const ENCRYPTED: u8 = 2;
const CHECKSUMMED: u8 = 3;

/// LZ4 cannot expand a block by more than this factor.
const MAX_EXPANSION: usize = 255;

/// Turns deliveries into records and back.
#[derive(Clone, Default)]
pub(super) struct Codec {
    #[cfg(feature = "encryption")]
    pub(super) cipher: Option<std::sync::Arc<super::cipher::Cipher>>,
}

#[cfg_attr(not(feature = "encryption"), expect(unused_variables))]
impl Codec {
    /// Returns the record for a delivery whose receipt has this `key`.
    pub(super) fn encode(
        &self,
        delivery: &Delivery,
        notes: &Notes,
        key: Digest,
    ) -> Result<Bytes, BoxError> {
        #[cfg(feature = "encryption")]
        if let Some(cipher) = &self.cipher {
            let plain = encode_content(&[PLAIN], delivery, notes)?;
            return Ok(cipher.seal(ENCRYPTED, &plain, key)?.into());
        }
        Ok(encode_checksummed(delivery, notes)?.into())
    }

    pub(super) fn decode(&self, record: &[u8], key: Digest) -> Result<Facts, Unreadable> {
        match self.decode_by_kind(record, key) {
            // Such a record would otherwise wait forever for a key or a version to read it.
            Err(_) if has_damaged_kind(record) => Err(Unreadable::Damaged),
            result => result,
        }
    }

    fn decode_by_kind(&self, record: &[u8], key: Digest) -> Result<Facts, Unreadable> {
        let record = match record {
            [ENCRYPTED, sealed @ ..] => Cow::Owned(self.decrypt(sealed, key)?),
            _ => Cow::Borrowed(record),
        };
        match &*record {
            [PLAIN, content @ ..] => decode_content(content),
            [CHECKSUMMED, rest @ ..] => {
                decode_content(intact_content(rest).ok_or(Unreadable::Damaged)?)
            }
            [] | [ZEROED, ..] => Err(Unreadable::Damaged),
            _ => Err(Unreadable::TooNew),
        }
    }

    fn decrypt(&self, sealed: &[u8], key: Digest) -> Result<Vec<u8>, Unreadable> {
        #[cfg(feature = "encryption")]
        if let Some(cipher) = &self.cipher {
            return cipher.open(sealed, key);
        }
        Err(sealed
            .first_chunk()
            .copied()
            .map_or(Unreadable::Damaged, Unreadable::NoKey))
    }
}

/// Returns the id of the key that encrypts a record.
pub(super) fn key_id(record: &[u8]) -> Option<[u8; 8]> {
    match record {
        [ENCRYPTED, sealed @ ..] => sealed.first_chunk().copied(),
        _ => None,
    }
}

/// Why a stored record cannot become a delivery again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unreadable {
    /// Holds the id of the missing key.
    NoKey([u8; 8]),
    TooNew,
    Damaged,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoKey(_) => "the payload is encrypted with a key that this process does not have",
            Self::TooNew => "the payload was stored by a newer version of tower-webhook",
            Self::Damaged => "the stored payload is damaged",
        })
    }
}

impl std::error::Error for Unreadable {}

impl From<Unreadable> for StoreError {
    fn from(unreadable: Unreadable) -> Self {
        let kind = match unreadable {
            Unreadable::Damaged => StoreErrorKind::Damaged,
            Unreadable::NoKey(_) | Unreadable::TooNew => StoreErrorKind::Other,
        };
        Self::new(unreadable).with_kind(kind)
    }
}

/// Everything in a record but the body.
type Head<Text> = (
    Text,              // provider
    Text,              // id
    Text,              // event
    Option<Text>,      // action
    Option<Text>,      // tenant
    Text,              // secret label
    u64,               // time of arrival, in microseconds since the epoch
    u64,               // request id
    Vec<(Text, Text)>, // kept headers, then notes
);

fn encode_checksummed(delivery: &Delivery, notes: &Notes) -> Result<Vec<u8>, BoxError> {
    let header = [CHECKSUMMED, 0, 0, 0, 0];
    let mut record = encode_content(&header, delivery, notes)?;
    let (header, content) = record.split_at_mut(header.len());
    header[1..].copy_from_slice(&checksum(content));
    Ok(record)
}

fn checksum(content: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&[CHECKSUMMED]);
    crc.update(content);
    crc.finalize().to_le_bytes()
}

/// Returns the content that follows a checksum, or `None` if the two do not match.
fn intact_content(bytes: &[u8]) -> Option<&[u8]> {
    let (expected, content) = bytes.split_first_chunk()?;
    (checksum(content) == *expected).then_some(content)
}

/// Returns whether this is a checksummed record in everything but its first byte.
fn has_damaged_kind(record: &[u8]) -> bool {
    match record {
        [] | [CHECKSUMMED, ..] => false,
        [_, rest @ ..] => intact_content(rest).is_some(),
    }
}

/// Returns `header`, followed by the content of a plain record.
fn encode_content(header: &[u8], delivery: &Delivery, notes: &Notes) -> Result<Vec<u8>, BoxError> {
    let head = encode_head(delivery, notes)?;
    let body = delivery.raw_body();
    let head_length = u32::try_from(head.len())?.to_le_bytes();
    let body_length = u32::try_from(body.len())?.to_le_bytes();
    let prefix = [header, &head_length, &body_length, &head].concat();

    // Zeroed pages that the compressor never reaches take no memory.
    let mut record = vec![0; prefix.len() + block::get_maximum_output_size(body.len())];
    record[..prefix.len()].copy_from_slice(&prefix);
    let compressed_length = block::compress_into(body, &mut record[prefix.len()..])?;
    record.truncate(prefix.len() + compressed_length);
    record.shrink_to_fit();
    Ok(record)
}

fn encode_head(delivery: &Delivery, notes: &Notes) -> Result<Vec<u8>, BoxError> {
    let facts = delivery.facts();
    let mut headers = Vec::new();
    for (name, value) in &facts.headers {
        if let Ok(value) = value.to_str() {
            headers.push((name.as_str(), value));
        }
    }
    notes.write(&mut headers);

    let provider = delivery.provider().scheme().stored();
    let since_epoch = facts.received_at.duration_since(UNIX_EPOCH);
    let head: Head<&str> = (
        &provider,
        delivery.id(),
        delivery.event(),
        delivery.action(),
        delivery.tenant(),
        delivery.secret_label(),
        since_epoch.unwrap_or_default().as_micros().try_into()?,
        facts.request_id,
        headers,
    );
    Ok(serde_json::to_vec(&head)?)
}

fn decode_content(content: &[u8]) -> Result<Facts, Unreadable> {
    let (head, signed_body) = split(content).ok_or(Unreadable::Damaged)?;
    let (provider, id, event, action, tenant, secret_label, micros, request_id, headers) = head;
    let provider = Provider::from_stored(&provider).ok_or(Unreadable::TooNew)?;
    let payload = Provider::parse_payload(provider.scheme().decode(&signed_body))
        .map_err(|_| Unreadable::Damaged)?;
    let received_at = UNIX_EPOCH
        .checked_add(Duration::from_micros(micros))
        .ok_or(Unreadable::Damaged)?;
    Ok(Facts {
        provider,
        description: Description {
            id,
            id_is_signed: false,
            event,
            action,
            handshake: None,
        },
        signed_body,
        payload,
        notes: Notes::read(&headers),
        headers: headers.into_iter().filter_map(real_header).collect(),
        tenant: tenant.map(Into::into),
        secret_label: secret_label.into(),
        replay_mac: None,
        received_at,
        request_id,
        attempt: OnceLock::new(),
    })
}

/// Returns `None` for a note, since its name is not a valid header name.
fn real_header((name, value): (String, String)) -> Option<(HeaderName, HeaderValue)> {
    Some((name.try_into().ok()?, value.try_into().ok()?))
}

/// Returns the head and the body, or `None` if the record is damaged.
fn split(content: &[u8]) -> Option<(Head<String>, Bytes)> {
    let (head_length, rest) = split_length(content)?;
    let (body_length, rest) = split_length(rest)?;
    let (head, compressed) = rest.split_at_checked(head_length)?;
    // A damaged length must not make us allocate gigabytes.
    if body_length / MAX_EXPANSION > compressed.len() {
        return None;
    }
    let body = block::decompress(compressed, body_length).ok()?;
    if body.len() != body_length {
        return None;
    }
    Some((serde_json::from_slice(head).ok()?, body.into()))
}

fn split_length(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    Some((u32::from_le_bytes(*length) as usize, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Digest = Digest([0; 16]);

    /// The lengths, a head, and the body `{}` as an LZ4 block.
    const CONTENT: &[u8] =
        b"\x2a\0\0\0\x02\0\0\0[\"github\",\"1\",\"push\",null,null,\"a\",1,1,[]]\x20{}";

    fn encode(codec: &Codec) -> Bytes {
        let plain = [&[PLAIN], CONTENT].concat();
        let delivery = Delivery::new(codec.decode(&plain, KEY).unwrap());
        codec.encode(&delivery, &Notes::default(), KEY).unwrap()
    }

    /// Returns the error for each way to flip one bit of a record, which must all be refused.
    fn errors_after_flips(codec: &Codec) -> Vec<Unreadable> {
        let record = encode(codec);
        assert_eq!(codec.decode(&record, KEY).unwrap().signed_body, "{}");

        let mut errors = Vec::new();
        for bit in 0..record.len() * 8 {
            let mut flipped = record.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            match codec.decode(&flipped, KEY) {
                Ok(_) => panic!("the record was read with bit {bit} flipped"),
                Err(error) => errors.push(error),
            }
        }
        errors
    }

    #[test]
    fn the_checksummed_format_never_changes() {
        let expected = [b"\x03\x2c\x99\x96\xef", CONTENT].concat();
        assert_eq!(encode(&Codec::default()), expected);
    }

    #[test]
    fn any_flipped_bit_is_damage() {
        for error in errors_after_flips(&Codec::default()) {
            assert_eq!(error, Unreadable::Damaged);
        }
    }

    #[cfg(feature = "encryption")]
    #[test]
    fn an_encrypted_record_with_a_flipped_bit_is_never_read() {
        let keys = crate::Secrets::new("k".repeat(32)).unwrap();
        let cipher = crate::inbox::cipher::Cipher::new(&keys).unwrap();
        let codec = Codec {
            cipher: Some(cipher.into()),
        };
        assert!(errors_after_flips(&codec).contains(&Unreadable::Damaged));
    }

    #[test]
    fn zeros_are_damage_and_an_unknown_kind_is_not() {
        let error_of = |record: &[u8]| Codec::default().decode(record, KEY).err();
        assert_eq!(error_of(&[0; 100]), Some(Unreadable::Damaged));
        assert_eq!(error_of(&[4; 100]), Some(Unreadable::TooNew));
    }
}
