//! Shopify.

use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};

use super::description::{Description, event_from_header, id_from_header};
use super::headers::{MacHeader, insert, name_header};
use super::scheme::{Message, Scheme};
use super::signature::{Encoding, Key, Signature};
use crate::delivery::json::Document;
use crate::response::Refusal;

pub(super) struct Shopify;

static SIGNATURE: MacHeader = MacHeader::new("x-shopify-hmac-sha256", "", Encoding::Base64);
// `X-Shopify-Event-Id` would not do, because several subscriptions share it.
static ID: HeaderName = HeaderName::from_static("x-shopify-webhook-id");
static TOPIC: HeaderName = HeaderName::from_static("x-shopify-topic");
static KEPT: [HeaderName; 4] = [
    HeaderName::from_static("x-shopify-shop-domain"),
    HeaderName::from_static("x-shopify-api-version"),
    HeaderName::from_static("x-shopify-event-id"),
    HeaderName::from_static("x-shopify-triggered-at"),
];

impl Scheme for Shopify {
    fn name(&self) -> &str {
        "shopify"
    }

    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        SIGNATURE.read(headers)
    }

    fn describe(&self, headers: &HeaderMap, _: &Document) -> Result<Description, Refusal> {
        let id = id_from_header(name_header(headers, &ID))?;
        let event = event_from_header(name_header(headers, &TOPIC))?;
        Ok(Description::new(id, event))
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &KEPT
    }

    fn sign(
        &self,
        key: Key,
        message: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), InvalidHeaderValue> {
        insert(headers, &ID, message.id)?;
        insert(headers, &TOPIC, message.event)?;
        SIGNATURE.write(headers, key.mac("", message.body))
    }

    fn never_repeats(&self, event: &str, _: Option<&str>) -> bool {
        event.ends_with("/create")
    }
}
