//! The trait that each sender implements.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};

use super::description::Description;
use super::signature::{Key, Signature};
use crate::delivery::json::Document;
use crate::delivery::{Field, Identity};
use crate::response::Refusal;

/// The event of a delivery whose sender does not name one.
pub(super) const DEFAULT_EVENT: &str = "message";

/// Everything that is particular to one sender.
///
/// The defaults suit a sender that posts JSON and has no repositories.
pub(crate) trait Scheme: Send + Sync + 'static {
    /// The sender's name. It is part of every receipt's key, so it must never change.
    fn name(&self) -> &str;

    /// What an inbox stores with a delivery, so that a worker can find this sender again.
    fn stored(&self) -> Cow<'_, str> {
        self.name().into()
    }

    /// Parses the signature from the headers alone.
    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal>;

    /// Returns the HMAC key for a secret. The error says what this sender's secrets look like.
    fn key(&self, secret: &[u8]) -> Result<Key, &'static str> {
        Ok(Key::new(secret))
    }

    /// Returns the JSON in a body. The bytes decide the format, because `Content-Type` is unsigned.
    fn decode(&self, body: &Bytes) -> Bytes {
        body.clone()
    }

    /// Reads the id, event and action of a delivery whose signature has been verified.
    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal>;

    /// The only headers that are kept, stored and forwarded. The signature is never one.
    fn kept_headers(&self) -> &[HeaderName] {
        &[]
    }

    /// Adds the headers with which the sender would send `message`.
    #[cfg_attr(not(any(feature = "forward", feature = "testing")), allow(dead_code))]
    fn sign(
        &self,
        key: Key,
        message: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), InvalidHeaderValue>;

    /// Whether equal bytes always mean the same occurrence, so that a second copy is a replay.
    fn never_repeats(&self, _event: &str, _action: Option<&str>) -> bool {
        false
    }

    /// Whether a pattern also covers the dotted event names below it. That is safe only if the name
    /// is signed. Otherwise a captured body could be sent again as `orders.1`, `orders.2` and so on.
    fn has_event_hierarchy(&self) -> bool {
        false
    }

    /// Whether this sender is known to send the `event` or `event.action`.
    fn knows(&self, _pattern: &str) -> bool {
        true
    }

    /// Translates another name of an event, such as `Push Hook`, to the one that deliveries carry.
    fn event_name(&self, written: &str) -> String {
        written.to_owned()
    }

    /// Whether the event can carry the field. With `None`, whether any event can.
    fn may_have_field(&self, _field: Field, _event: Option<&str>) -> bool {
        false
    }

    /// Whether a policy can name this field by a numeric id.
    fn has_numeric_id(&self, _field: Field) -> bool {
        true
    }

    fn repository(&self, _payload: &Document) -> Option<Identity> {
        None
    }

    fn owner(&self, _payload: &Document) -> Option<Identity> {
        None
    }

    fn installation(&self, _payload: &Document) -> Option<u64> {
        None
    }

    fn sender(&self, _payload: &Document) -> Option<Identity> {
        None
    }

    /// The full ref that the event changes or targets. It is never one that a fork can choose.
    fn git_ref(&self, _event: &str, _payload: &Document) -> Option<String> {
        None
    }
}

/// A delivery about to be signed.
#[cfg_attr(not(any(feature = "forward", feature = "testing")), allow(dead_code))]
pub(crate) struct Message<'a> {
    pub(crate) secret: &'a [u8],
    pub(crate) id: &'a str,
    pub(crate) event: &'a str,
    pub(crate) body: &'a Bytes,
    /// Seconds since the Unix epoch.
    pub(crate) timestamp: u64,
}
