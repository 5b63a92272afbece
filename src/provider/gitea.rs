//! Gitea and Forgejo, whose payloads follow GitHub's.

use bytes::Bytes;
use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};

use super::description::{Description, event_from_header, id_from_header};
use super::form;
use super::github::payload;
use super::headers::{MacHeader, event_header, insert, name_header};
use super::scheme::{Message, Scheme};
use super::signature::{Covers, Encoding, Key, Signature};
use crate::delivery::json::Document;
use crate::delivery::{Field, Identity};
use crate::response::Refusal;

pub(super) struct Gitea {
    name: &'static str,
    signature: MacHeader,
    id: HeaderName,
    event: HeaderName,
    kept: [HeaderName; 1],
}

impl Gitea {
    pub(super) fn new() -> Self {
        Self {
            name: "gitea",
            signature: MacHeader::new("x-gitea-signature", "", Encoding::Hex),
            id: HeaderName::from_static("x-gitea-delivery"),
            event: HeaderName::from_static("x-gitea-event"),
            kept: [HeaderName::from_static("x-gitea-event-type")],
        }
    }

    pub(super) fn forgejo() -> Self {
        Self {
            name: "forgejo",
            signature: MacHeader::new("x-forgejo-signature", "", Encoding::Hex),
            id: HeaderName::from_static("x-forgejo-delivery"),
            event: HeaderName::from_static("x-forgejo-event"),
            kept: [HeaderName::from_static("x-forgejo-event-type")],
        }
    }
}

impl Scheme for Gitea {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        Ok(Signature {
            covers: Covers::DecodedBody,
            ..self.signature.read(headers)?
        })
    }

    fn decode(&self, body: &Bytes) -> Bytes {
        form::payload_or_body(body)
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let id = id_from_header(name_header(headers, &self.id))?;
        let event = event_from_header(event_header(headers, &self.event))?;
        if contradicts(&event, payload) {
            return Err(Refusal::WRONG_EVENT);
        }
        Ok(Description {
            action: payload.get("action").string(),
            ..Description::new(id, event)
        })
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &self.kept
    }

    fn sign(
        &self,
        key: Key,
        message: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), InvalidHeaderValue> {
        insert(headers, &self.id, message.id)?;
        insert(headers, &self.event, message.event)?;
        self.signature
            .write(headers, key.mac("", &self.decode(message.body)))
    }

    fn never_repeats(&self, event: &str, action: Option<&str>) -> bool {
        matches!(
            (event, action),
            ("push" | "fork", _)
                | ("issues" | "pull_request", Some("opened"))
                | ("issue_comment" | "repository", Some("created"))
        )
    }

    fn may_have_field(&self, field: Field, event: Option<&str>) -> bool {
        match field {
            Field::Installation => false,
            Field::Ref => event.is_none_or(payload::has_ref),
            _ => true,
        }
    }

    fn repository(&self, payload: &Document) -> Option<Identity> {
        payload::repository(payload)
    }

    fn owner(&self, payload: &Document) -> Option<Identity> {
        payload::owner(payload)
    }

    fn sender(&self, payload: &Document) -> Option<Identity> {
        payload::sender(payload)
    }

    fn git_ref(&self, event: &str, payload: &Document) -> Option<String> {
        payload::git_ref(event, payload)
    }
}

/// Whether the payload belongs to a different event from the one that the unsigned header names.
/// Only the mix-ups that could do harm are checked.
fn contradicts(event: &str, payload: &Document) -> bool {
    let foreign_keys: &[&str] = match event {
        "push" => &["ref_type", "action"],
        "create" => &["pusher_type", "commits"],
        "delete" => &["sha", "commits"],
        "issues" => &["comment"],
        "repository" => &[
            "comment",
            "issue",
            "package",
            "page",
            "pull_request",
            "release",
        ],
        _ => &[],
    };
    payload.has_any(foreign_keys)
}
