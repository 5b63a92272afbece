//! Stripe.

use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};

use super::description::{Description, event_from_body, id_from_body};
use super::headers::{insert, signature_header};
use super::scheme::{Message, Scheme};
use super::signature::{Encoding, Key, Signature};
use crate::delivery::json::Document;
use crate::response::Refusal;

pub(super) struct Stripe;

static SIGNATURE: HeaderName = HeaderName::from_static("stripe-signature");

impl Scheme for Stripe {
    fn name(&self) -> &str {
        "stripe"
    }

    /// Reads `t=TIMESTAMP,v1=MAC`. Schemes other than `v1` are ignored, which prevents a downgrade.
    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let mut timestamp = None;
        let mut macs = Vec::new();
        for entry in signature_header(headers, &SIGNATURE)?.split(',') {
            match entry.trim().split_once('=') {
                Some(("t", _)) if timestamp.is_some() => return Err(Refusal::BAD_SIGNATURE),
                Some(("t", seconds)) => timestamp = Some(seconds),
                Some(("v1", mac)) => macs.extend(Encoding::Hex.decode(mac)),
                _ => {}
            }
        }
        let timestamp = timestamp.ok_or(Refusal::BAD_SIGNATURE)?;
        Signature::timestamped(macs, timestamp, format!("{timestamp}."))
    }

    fn has_event_hierarchy(&self) -> bool {
        true
    }

    fn describe(&self, _: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let id = id_from_body(payload.get("id").text())?;
        let event = event_from_body(payload.get("type").text())?;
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
        let timestamp = message.timestamp;
        let mac = key.mac(&format!("{timestamp}."), message.body);
        let signature = format!("t={timestamp},v1={}", Encoding::Hex.encode(mac));
        insert(headers, &SIGNATURE, &signature)
    }
}
