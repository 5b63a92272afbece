//! The bytes that a store keeps for a delivery. This is a stored format, written once for all stores.
//!
//! | first byte | then |
//! |---|---|
//! | 1 | the head's and the body's length (each `u32`, little-endian), the head as a JSON array, the body as an LZ4 block |
//! | 2 | a record of kind 1, encrypted as `cipher.rs` lays out |

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use lz4_flex::block;

use crate::delivery::{Delivery, Facts};
use crate::error::BoxError;
use crate::provider::{Description, Provider};
use crate::store::Digest;

const PLAIN: u8 = 1;
const ENCRYPTED: u8 = 2;

/// Provider, id, event, action, tenant, secret label, microseconds since the epoch, request id, kept headers.
type Head<T> = (T, T, T, Option<T>, Option<T>, T, u64, u64, Vec<(T, T)>);

#[derive(Clone, Default)]
pub(crate) struct Codec {
    #[cfg(feature = "encryption")]
    pub(super) cipher: Option<std::sync::Arc<super::cipher::Cipher>>,
}

#[cfg_attr(not(feature = "encryption"), expect(unused_variables))]
impl Codec {
    pub(crate) fn encode(&self, delivery: &Delivery, key: Digest) -> Result<Bytes, BoxError> {
        let record = encode_plain(delivery)?;
        #[cfg(feature = "encryption")]
        if let Some(cipher) = &self.cipher {
            return Ok(cipher.seal(ENCRYPTED, &record, key)?.into());
        }
        Ok(record.into())
    }

    pub(crate) fn decode(&self, record: &[u8], key: Digest) -> Result<Delivery, Unreadable> {
        let record = match record {
            #[cfg(feature = "encryption")]
            [ENCRYPTED, sealed @ ..] if self.cipher.is_some() => Cow::Owned(
                self.cipher
                    .as_ref()
                    .ok_or(Unreadable::NoKey)?
                    .open(sealed, key)?,
            ),
            [ENCRYPTED, ..] => return Err(Unreadable::NoKey),
            _ => Cow::Borrowed(record),
        };
        match &*record {
            [PLAIN, plain @ ..] => decode_plain(plain),
            [] => Err(Unreadable::Damaged),
            _ => Err(Unreadable::TooNew),
        }
    }
}

fn encode_plain(delivery: &Delivery) -> Result<Vec<u8>, BoxError> {
    let (facts, body) = (delivery.facts(), delivery.raw_body());
    let provider = delivery.provider().scheme().stored();
    let head: Head<&str> = (
        &provider,
        delivery.id(),
        delivery.event(),
        delivery.action(),
        delivery.tenant(),
        delivery.secret_label(),
        facts
            .received_at
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros()
            .try_into()?,
        facts.request_id,
        facts
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
            .collect(),
    );
    let head = serde_json::to_vec(&head)?;
    let prefix = [
        &[PLAIN][..],
        &u32::try_from(head.len())?.to_le_bytes(),
        &u32::try_from(body.len())?.to_le_bytes(),
        &head,
    ]
    .concat();

    // Zeroed pages that the compressor never reaches take no memory.
    let mut record = vec![0; prefix.len() + block::get_maximum_output_size(body.len())];
    record[..prefix.len()].copy_from_slice(&prefix);
    let compressed = block::compress_into(body, &mut record[prefix.len()..])?;
    record.truncate(prefix.len() + compressed);
    record.shrink_to_fit();
    Ok(record)
}

fn decode_plain(record: &[u8]) -> Result<Delivery, Unreadable> {
    let (head, signed_body) = split(record).ok_or(Unreadable::Damaged)?;
    let (provider, id, event, action, tenant, secret_label, micros, request_id, headers) = head;
    let provider = Provider::from_stored(&provider).ok_or(Unreadable::TooNew)?;
    Ok(Delivery::new(Facts {
        payload: Provider::parse_payload(provider.scheme().decode(&signed_body))
            .map_err(|_| Unreadable::Damaged)?,
        provider,
        description: Description {
            id,
            id_is_signed: false,
            event,
            action,
            handshake: None,
        },
        signed_body,
        headers: headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.try_into().ok()?, value.try_into().ok()?)))
            .collect(),
        tenant: tenant.map(Into::into),
        secret_label: secret_label.into(),
        replay_mac: None,
        received_at: UNIX_EPOCH
            .checked_add(Duration::from_micros(micros))
            .ok_or(Unreadable::Damaged)?,
        request_id,
        attempt: OnceLock::new(),
        notes: Default::default(),
    }))
}

fn split(record: &[u8]) -> Option<(Head<String>, Bytes)> {
    let (head_length, rest) = record.split_first_chunk()?;
    let (body_length, rest) = rest.split_first_chunk()?;
    let (head, compressed) = rest.split_at_checked(u32::from_le_bytes(*head_length) as usize)?;
    // LZ4 expands at most 255-fold, so a damaged length cannot demand more memory than that.
    let body_length = Some(u32::from_le_bytes(*body_length) as usize)
        .filter(|length| length / 255 <= compressed.len())?;
    let body = block::decompress(compressed, body_length)
        .ok()
        .filter(|body| body.len() == body_length)?;
    Some((serde_json::from_slice(head).ok()?, body.into()))
}

/// Why a stored record cannot become a delivery again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unreadable {
    NoKey,
    TooNew,
    Damaged,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoKey => "the payload is encrypted with a key that this process does not have",
            Self::TooNew => "the payload was stored by a newer version of tower-webhook",
            Self::Damaged => "the stored payload is damaged",
        })
    }
}

impl std::error::Error for Unreadable {}

/// What an inbox stores with a delivery for the workers' sake. Empty outside a worker.
#[derive(Debug, Clone, Default)]
pub(crate) struct Notes {}
