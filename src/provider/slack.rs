//! Slack: the Events API, slash commands and interactions.

use bytes::Bytes;
use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};

use super::body::{is_utf8, without_byte_order_mark};
use super::description::{Description, Handshake, event_from_body, id_from_body};
use super::fields::content_id;
use super::form;
use super::headers::{MacHeader, insert, single_header};
use super::scheme::{Message, Scheme};
use super::signature::{Encoding, Key, Signature};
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
        let timestamp = single_header(headers, &TIMESTAMP).ok_or(Refusal::BAD_SIGNATURE)?;
        Signature::timestamped(macs, timestamp, format!("v0:{timestamp}:"))
    }

    /// An event is JSON, and an interaction is a form that holds JSON. A slash command is a plain
    /// form, whose fields become a JSON object.
    fn decode(&self, body: &Bytes) -> Bytes {
        let text = without_byte_order_mark(body);
        let holds_json = text.trim_ascii_start().starts_with(b"{") || text.starts_with(b"payload=");
        if !holds_json
            && is_utf8(text)
            && let Some(command) = form::to_json(text)
        {
            return command;
        }
        form::payload_or_body(body)
    }

    fn describe(&self, _: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let id = match payload.get("event_id").text() {
            Some(id) => id_from_body(Some(id))?,
            // Commands and interactions have no id, but each holds a new `trigger_id` or timestamp.
            None => content_id("", payload),
        };
        let (event, action) = event_and_action(payload)?;
        let handshake = match event.as_str() {
            "url_verification" => {
                let challenge = payload.get("challenge").string();
                Some(Handshake::Challenge(
                    challenge.ok_or(Refusal::NOT_A_PAYLOAD)?,
                ))
            }
            "ssl_check" => Some(Handshake::Ping),
            _ => None,
        };
        Ok(Description {
            id,
            id_is_signed: true,
            event,
            action,
            handshake,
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
        let timestamp = message.timestamp;
        insert(headers, &TIMESTAMP, &timestamp.to_string())?;
        SIGNATURE.write(headers, key.mac(&format!("v0:{timestamp}:"), message.body))
    }
}

fn event_and_action(payload: &Document) -> Result<(String, Option<String>), Refusal> {
    if let Some(command) = payload.get("command").text() {
        let name = command.trim_start_matches('/').to_owned();
        return Ok(("slash_command".to_owned(), Some(name)));
    }
    if payload.has("ssl_check") {
        return Ok(("ssl_check".to_owned(), None));
    }
    // The Events API wraps each event in an `event_callback`.
    let [inner_type, subtype] = payload.get("event").fields(["type", "subtype"]);
    let event = inner_type.text().or_else(|| payload.get("type").text());
    Ok((event_from_body(event)?, subtype.string()))
}
