//! Gitea and Forgejo, whose payloads follow GitHub's.

use bytes::Bytes;
use http::{HeaderMap, HeaderName};

use super::form;
use super::github::payload;
use super::scheme::{Description, Message, Scheme};
use super::signature::{
    Covers, Encoding, Key, MacHeader, Signature, event_header, name_header, set,
};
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

macro_rules! with_headers_of {
    ($name:literal) => {
        Gitea {
            name: $name,
            signature: MacHeader::new(concat!("x-", $name, "-signature"), "", Encoding::Hex),
            id: HeaderName::from_static(concat!("x-", $name, "-delivery")),
            event: HeaderName::from_static(concat!("x-", $name, "-event")),
            kept: [HeaderName::from_static(concat!("x-", $name, "-event-type"))],
        }
    };
}

impl Gitea {
    pub(super) fn original() -> Self {
        with_headers_of!("gitea")
    }

    pub(super) fn forgejo() -> Self {
        with_headers_of!("forgejo")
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
        let named = Description::new(
            name_header(headers, &self.id),
            event_header(headers, &self.event),
        )?;
        // The event header is unsigned; these are the confusions that could do harm.
        let is_impostor = match &*named.event {
            "push" => payload.has("ref_type") || payload.has("action"),
            "create" => payload.has("pusher_type") || payload.has("commits"),
            "delete" => payload.has("sha") || payload.has("commits"),
            "issues" => payload.has("comment"),
            "repository" => [
                "comment",
                "issue",
                "package",
                "page",
                "pull_request",
                "release",
            ]
            .iter()
            .any(|key| payload.has(key)),
            _ => false,
        };
        if is_impostor {
            Err(Refusal::WRONG_EVENT)
        } else {
            Ok(Description {
                action: payload.get("action").string(),
                ..named
            })
        }
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &self.kept
    }

    fn sign(&self, key: Key, message: &Message<'_>, headers: &mut HeaderMap) -> Option<()> {
        set(headers, &self.id, message.id)?;
        set(headers, &self.event, message.event)?;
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

    fn may_name(&self, field: Field, event: Option<&str>) -> bool {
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
