//! What a sender's module tells the shared stages.

use bytes::Bytes;
use http::{HeaderMap, HeaderName};

use super::signature::{Key, Signature};
use crate::delivery::json::Document;
use crate::delivery::{Field, Identity};
use crate::response::Refusal;

/// Everything particular to one sender. The defaults describe one that posts JSON and is no forge.
pub(crate) trait Scheme: Send + Sync + 'static {
    /// Part of every receipt's key, so it never changes.
    fn name(&self) -> &str;

    /// What an inbox stores with a delivery, for a worker to find this sender again.
    fn stored(&self) -> std::borrow::Cow<'_, str> {
        self.name().into()
    }

    /// Parses the signature from the headers alone.
    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal>;

    /// The HMAC key that a secret stands for, or how such a secret must look.
    fn key(&self, secret: &[u8]) -> Result<Key, &'static str> {
        Ok(Key::new(secret))
    }

    /// The JSON in a body. The body's own bytes decide its format, since `Content-Type` is unsigned.
    fn decode(&self, body: &Bytes) -> Bytes {
        body.clone()
    }

    /// Names a payload whose signature is right.
    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal>;

    /// The only headers that are kept, stored and forwarded. Never the signature.
    fn kept_headers(&self) -> &[HeaderName] {
        &[]
    }

    /// Adds the headers with which the sender would send `message`.
    #[cfg_attr(not(any(feature = "forward", feature = "testing")), allow(dead_code))]
    fn sign(&self, key: Key, message: &Message<'_>, headers: &mut HeaderMap) -> Option<()>;

    /// Whether equal bytes always mean the same occurrence, so that a second copy is a replay.
    fn never_repeats(&self, _event: &str, _action: Option<&str>) -> bool {
        false
    }

    /// Whether an entry of an event list is spelled as this sender spells it.
    fn knows(&self, _pattern: &str) -> bool {
        true
    }

    /// The name that deliveries carry for an event that users also know by another.
    fn event_name(&self, written: &str) -> String {
        written.to_owned()
    }

    /// Whether this event, or with `None` any event, can carry the field.
    fn may_name(&self, _field: Field, _event: Option<&str>) -> bool {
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

    /// The full ref that the event changes or targets; never one that a fork can choose.
    fn git_ref(&self, _event: &str, _payload: &Document) -> Option<String> {
        None
    }
}

pub(crate) struct Description {
    /// Stable across the sender's retries.
    pub(crate) id: String,
    /// A signed id needs no fingerprint beside it.
    pub(crate) id_is_signed: bool,
    pub(crate) event: String,
    pub(crate) action: Option<String>,
    pub(crate) handshake: Option<Handshake>,
}

impl Description {
    pub(super) fn new(
        id: Option<impl Into<String>>,
        event: Option<impl Into<String>>,
    ) -> Result<Self, Refusal> {
        let is_name =
            |name: &String| (1..=256).contains(&name.len()) && !name.contains(char::is_control);
        Ok(Self {
            id: id.map(Into::into).filter(is_name).ok_or(Refusal::BAD_ID)?,
            id_is_signed: false,
            event: event
                .map(Into::into)
                .filter(is_name)
                .ok_or(Refusal::BAD_EVENT)?,
            action: None,
            handshake: None,
        })
    }
}

/// A request that only tests the hook.
pub(crate) enum Handshake {
    Ping,
    /// The sender wants this text back.
    Challenge(String),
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
