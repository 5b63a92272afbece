//! URL-encoded forms.

use bytes::Bytes;

/// The JSON in the field that a form body starts with, or the body itself when it is no such form.
///
/// Only the start counts: a JSON body can hold `&payload=…` in a user's comment.
pub(super) fn payload_or_body(body: &Bytes) -> Bytes {
    match body.strip_prefix(b"payload=") {
        Some(fields) => decode(fields.split(|&byte| byte == b'&').next().unwrap_or_default()).into(),
        None => body.clone(),
    }
}

/// One name or value of a form.
pub(super) fn decode(encoded: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(encoded.len() + 1);
    for word in encoded.split(|&byte| byte == b'+') {
        decoded.extend(percent_encoding::percent_decode(word));
        decoded.push(b' ');
    }
    decoded.pop();
    decoded
}
