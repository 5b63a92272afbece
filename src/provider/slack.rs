//! Slack: the Events API, slash commands and interactions.

use bytes::Bytes;
use http::{HeaderMap, HeaderName};

use super::fields::content_id;
use super::form;
use super::scheme::{Description, Handshake, Message, Scheme};
use super::signature::{Encoding, Key, MacHeader, Signature, header, set};
use crate::delivery::json::Document;
use crate::response::Refusal;

pub(super) struct Slack;

static SIGNATURE: MacHeader = MacHeader::new("x-slack-signature", "v0=", Encoding::Hex);
static TIMESTAMP: HeaderName = HeaderName::from_static("x-slack-request-timestamp");
static KEPT: [HeaderName; 2] = [
    HeaderName::from_static("x-slack-retry-num"),
    HeaderName::from_static("x-slack-retry-reason"),
];

impl Scheme for Slack {
    fn name(&self) -> &str {
        "slack"
    }

    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let macs = SIGNATURE.read(headers)?.macs;
        let timestamp = header(headers, &TIMESTAMP).ok_or(Refusal::BAD_SIGNATURE)?;
        Signature::timestamped(macs, timestamp, format!("v0:{timestamp}:"))
    }

    /// Events are JSON, interactions are a form around JSON, and a command's fields become a JSON object.
    fn decode(&self, body: &Bytes) -> Bytes {
        if body.trim_ascii_start().starts_with(b"{") || body.starts_with(b"payload=") {
            form::payload_or_body(body)
        } else {
            form::to_json(body)
        }
    }

    fn describe(&self, _: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let [inner_type, subtype] = payload.get("event").fields(["type", "subtype"]);
        let (event, action) = match payload.get("command").text() {
            Some(command) => (
                Some("slash_command".into()),
                Some(command.trim_start_matches('/').to_owned()),
            ),
            None if payload.has("ssl_check") => (Some("ssl_check".into()), None),
            None => (
                inner_type.text().or_else(|| payload.get("type").text()),
                subtype.string(),
            ),
        };
        // Commands and interactions have no id, but each holds a new `trigger_id` or timestamp.
        let named = Description::new(
            payload
                .get("event_id")
                .string()
                .or_else(|| Some(content_id("", payload))),
            event,
        )?;
        let handshake = match &*named.event {
            "url_verification" => Some(Handshake::Challenge(
                payload
                    .get("challenge")
                    .string()
                    .ok_or(Refusal::NOT_A_PAYLOAD)?,
            )),
            "ssl_check" => Some(Handshake::Ping),
            _ => None,
        };
        Ok(Description {
            id_is_signed: true,
            action,
            handshake,
            ..named
        })
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &KEPT
    }

    fn sign(
        &self,
        key: Key,
        Message {
            timestamp, body, ..
        }: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Option<()> {
        set(headers, &TIMESTAMP, &timestamp.to_string())?;
        SIGNATURE.write(headers, key.mac(&format!("v0:{timestamp}:"), body))
    }
}
