//! GitHub and GitHub Enterprise Server.

mod events;
mod impostors;
pub(super) mod payload;

use bytes::Bytes;
use http::{HeaderMap, HeaderName};

use super::form;
use super::scheme::{Description, Handshake, Message, Scheme};
use super::signature::{Encoding, Key, MacHeader, Signature, event_header, name_header, set};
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
        let named = Description::new(name_header(headers, &ID), event_header(headers, &EVENT))?;
        let action = payload.get("action").string();
        if impostors::belies(&named.event, action.as_deref(), payload) {
            return Err(Refusal::WRONG_EVENT);
        }
        Ok(Description {
            action,
            handshake: (named.event == "ping").then_some(Handshake::Ping),
            ..named
        })
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &KEPT
    }

    fn sign(&self, key: Key, message: &Message<'_>, headers: &mut HeaderMap) -> Option<()> {
        set(headers, &ID, message.id)?;
        set(headers, &EVENT, message.event)?;
        SIGNATURE.write(headers, key.mac("", message.body))
    }

    fn never_repeats(&self, event: &str, action: Option<&str>) -> bool {
        events::never_repeats(event, action)
    }

    fn knows(&self, pattern: &str) -> bool {
        events::knows(pattern)
    }

    fn may_name(&self, field: Field, event: Option<&str>) -> bool {
        event.is_none_or(|event| events::may_name(field, event))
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
