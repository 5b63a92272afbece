//! Shopify.

use http::{HeaderMap, HeaderName};

use super::scheme::{Description, Message, Scheme};
use super::signature::{Encoding, Key, MacHeader, Signature, name_header, set};
use crate::delivery::json::Document;
use crate::response::Refusal;

pub(super) struct Shopify;

static SIGNATURE: MacHeader = MacHeader::new("x-shopify-hmac-sha256", "", Encoding::Base64);
// Not `X-Shopify-Event-Id`, which spans subscriptions.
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
        Description::new(name_header(headers, &ID), name_header(headers, &TOPIC))
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &KEPT
    }

    fn sign(&self, key: Key, message: &Message<'_>, headers: &mut HeaderMap) -> Option<()> {
        set(headers, &ID, message.id)?;
        set(headers, &TOPIC, message.event)?;
        SIGNATURE.write(headers, key.mac("", message.body))
    }

    fn never_repeats(&self, event: &str, _: Option<&str>) -> bool {
        event.ends_with("/create")
    }
}
