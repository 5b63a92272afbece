//! GitHub and GitHub Enterprise Server.

mod events;
mod mismatch;
pub(super) mod payload;

use bytes::Bytes;
use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};

use super::description::{Description, Handshake, event_from_header, id_from_header};
use super::form;
use super::headers::{MacHeader, event_header, insert, name_header};
use super::scheme::{Message, Scheme};
use super::signature::{Encoding, Key, Signature};
use crate::delivery::json::Document;
use crate::delivery::{Field, Identity};
use crate::response::Refusal;

pub(super) struct GitHub;

// `X-Hub-Signature` is SHA-1 and is never read.
static SIGNATURE: MacHeader = MacHeader::new("x-hub-signature-256", "sha256=", Encoding::Hex);
static ID: HeaderName = HeaderName::from_static("x-github-delivery");
static EVENT: HeaderName = HeaderName::from_static("x-github-event");
static KEPT: [HeaderName; 5] = [
    HeaderName::from_static("x-github-hook-id"),
    HeaderName::from_static("x-github-hook-installation-target-type"),
    HeaderName::from_static("x-github-hook-installation-target-id"),
    HeaderName::from_static("x-github-enterprise-host"),
    HeaderName::from_static("x-github-enterprise-version"),
];

impl Scheme for GitHub {
    fn name(&self) -> &str {
        "github"
    }

    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        SIGNATURE.read(headers)
    }

    fn decode(&self, body: &Bytes) -> Bytes {
        form::payload_or_body(body)
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let id = id_from_header(name_header(headers, &ID))?;
        let event = event_from_header(event_header(headers, &EVENT))?;
        let action = payload.get("action").string();
        if mismatch::contradicts(&event, action.as_deref(), payload) {
            return Err(Refusal::WRONG_EVENT);
        }
        Ok(Description {
            action,
            handshake: (event == "ping").then_some(Handshake::Ping),
            ..Description::new(id, event)
        })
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
        insert(headers, &EVENT, message.event)?;
        SIGNATURE.write(headers, key.mac("", message.body))
    }

    fn never_repeats(&self, event: &str, action: Option<&str>) -> bool {
        events::never_repeats(event, action)
    }

    fn knows(&self, pattern: &str) -> bool {
        events::knows(pattern)
    }

    fn may_have_field(&self, field: Field, event: Option<&str>) -> bool {
        event.is_none_or(|event| events::may_have_field(field, event))
    }

    fn repository(&self, payload: &Document) -> Option<Identity> {
        payload::repository(payload)
    }

    fn owner(&self, payload: &Document) -> Option<Identity> {
        payload::owner(payload)
    }

    fn installation(&self, payload: &Document) -> Option<u64> {
        payload.get("installation").get("id").number()
    }

    fn sender(&self, payload: &Document) -> Option<Identity> {
        payload::sender(payload)
    }

    fn git_ref(&self, event: &str, payload: &Document) -> Option<String> {
        payload::git_ref(event, payload)
    }
}
