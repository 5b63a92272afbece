//! Strict reading, and writing, of the headers that senders use.

use std::borrow::Cow;

use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::signature::{Encoding, Mac, Signature};
use crate::response::Refusal;

/// A header that holds a fixed prefix and one MAC, as most senders write it.
#[derive(Debug, Clone)]
pub(super) struct MacHeader {
    pub(super) name: HeaderName,
    pub(super) prefix: Cow<'static, str>,
    pub(super) encoding: Encoding,
}

impl MacHeader {
    pub(super) const fn new(name: &'static str, prefix: &'static str, encoding: Encoding) -> Self {
        Self {
            name: HeaderName::from_static(name),
            prefix: Cow::Borrowed(prefix),
            encoding,
        }
    }

    pub(super) fn read(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let mac = signature_header(headers, &self.name)?
            .strip_prefix(&*self.prefix)
            .and_then(|text| self.encoding.decode(text))
            .ok_or(Refusal::BAD_SIGNATURE)?;
        Ok(Signature::of_body(mac))
    }

    pub(super) fn write(
        &self,
        headers: &mut HeaderMap,
        mac: Mac,
    ) -> Result<(), InvalidHeaderValue> {
        let text = format!("{}{}", self.prefix, self.encoding.encode(mac));
        insert(headers, &self.name, &text)
    }
}

/// Returns a header's text, unless the header is missing, repeated or not ASCII.
pub(super) fn single_header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    let value = values.next()?;
    if values.next().is_some() {
        return None;
    }
    value.to_str().ok()
}

/// Reads a header that holds an id or a name. A comma counts as a repetition, because proxies and
/// Lambda join repeated headers with commas.
pub(super) fn name_header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    single_header(headers, name).filter(|text| !text.contains(','))
}

/// Reads the event header of a sender that has actions. The header is not signed, so it must not
/// hold a dot, with which it could pose as `event.action`.
pub(super) fn event_header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    name_header(headers, name).filter(|text| !text.contains('.'))
}

/// Reads a signature header, and tells a missing one from a malformed one.
pub(super) fn signature_header<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Result<&'a str, Refusal> {
    match single_header(headers, name) {
        Some("") => Err(Refusal::NO_SIGNATURE),
        Some(text) => Ok(text),
        None if headers.contains_key(name) => Err(Refusal::BAD_SIGNATURE),
        None => Err(Refusal::NO_SIGNATURE),
    }
}

pub(super) fn insert(
    headers: &mut HeaderMap,
    name: &HeaderName,
    text: &str,
) -> Result<(), InvalidHeaderValue> {
    headers.insert(name, HeaderValue::from_str(text)?);
    Ok(())
}
