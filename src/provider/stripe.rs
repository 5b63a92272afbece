//! Stripe.

use http::{HeaderMap, HeaderName};

use super::scheme::{Description, Message, Scheme};
use super::signature::{Encoding, Key, Signature, set, signature_header};
use crate::delivery::json::Document;
use crate::response::Refusal;

pub(super) struct Stripe;

static SIGNATURE: HeaderName = HeaderName::from_static("stripe-signature");

impl Scheme for Stripe {
    fn name(&self) -> &str {
        "stripe"
    }

    /// Schemes other than `v1` are passed over, so none can be used for a downgrade.
    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let text = signature_header(headers, &SIGNATURE)?;
        let values = |prefix: &'static str| {
            text.split(',')
                .filter_map(move |entry| entry.trim().strip_prefix(prefix))
        };
        let mut timestamps = values("t=");
        let (Some(timestamp), None) = (timestamps.next(), timestamps.next()) else {
            return Err(Refusal::BAD_SIGNATURE);
        };
        Signature::timestamped(
            values("v1=")
                .filter_map(|mac| Encoding::Hex.decode(mac))
                .collect(),
            timestamp,
            format!("{timestamp}."),
        )
    }

    fn describe(&self, _: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        Ok(Description {
            id_is_signed: true,
            ..Description::new(payload.get("id").text(), payload.get("type").text())?
        })
    }

    fn sign(
        &self,
        key: Key,
        Message {
            timestamp, body, ..
        }: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Option<()> {
        set(
            headers,
            &SIGNATURE,
            &format!(
                "t={timestamp},v1={}",
                Encoding::Hex.encode(key.mac(&format!("{timestamp}."), body))
            ),
        )
    }
}
