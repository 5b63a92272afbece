//! The text encoding of a signed body.

use bytes::{Buf, Bytes};

use crate::delivery::json::Document;
use crate::response::Refusal;

/// Windows programs put this at the start of UTF-8 text.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Indexes the JSON object in `json`, or says why there is none.
pub(super) fn parse(mut json: Bytes) -> Result<Document, Refusal> {
    if json.starts_with(BYTE_ORDER_MARK) {
        json.advance(BYTE_ORDER_MARK.len());
    }
    // The encoding is checked only to explain a failure, so a good payload does not pay for it.
    Document::parse(json).map_err(|json| {
        if is_utf8(&json) {
            Refusal::NOT_A_PAYLOAD
        } else {
            Refusal::NOT_UTF8
        }
    })
}

pub(super) fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body)
}

/// ASCII text in UTF-16 is also valid UTF-8, but one of its first two bytes is zero.
pub(super) fn is_utf8(body: &[u8]) -> bool {
    !matches!(body, [0, _, ..] | [_, 0, ..]) && str::from_utf8(body).is_ok()
}
