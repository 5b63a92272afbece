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

/// A form's fields as a JSON object of strings. Nothing, when the body is no form.
pub(super) fn to_json(body: &[u8]) -> Bytes {
    let text = |encoded: &[u8]| String::from_utf8(decode(encoded)).ok();
    let field = |field: &[u8]| {
        let (name, value) = field.split_at(field.iter().position(|&byte| byte == b'=')?);
        Some((text(name)?, text(&value[1..])?.into()))
    };
    let fields: Option<serde_json::Map<_, _>> = body.split(|&byte| byte == b'&').map(field).collect();
    fields.map_or_else(Bytes::new, |fields| serde_json::Value::Object(fields).to_string().into())
}

/// One name or value of a form.
fn decode(encoded: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(encoded.len() + 1);
    for word in encoded.split(|&byte| byte == b'+') {
        decoded.extend(percent_encoding::percent_decode(word));
        decoded.push(b' ');
    }
    decoded.pop();
    decoded
}
