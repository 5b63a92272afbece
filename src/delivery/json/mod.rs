//! Reads the few fields that the layers need from a payload, without parsing the rest.
//!
//! This is written by hand because the JSON libraries were measured to take as long as the HMAC of
//! the same body, or longer. On valid JSON it agrees with `serde_json`, including that the last of
//! two equal keys wins.

mod scan;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use bytes::Bytes;
use memchr::{memmem, memrchr};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use self::scan::{Malformed, Member};

/// A JSON object whose top level has been checked and indexed.
pub(crate) struct Document {
    bytes: Bytes,
    /// `None` if there are so many members that the index could take more memory than the JSON.
    index: Option<Vec<Member>>,
}

/// More members than any sender puts at the top level.
const MAX_INDEXED_MEMBERS: usize = 256;
/// Enough for most payloads, so that the index is allocated once.
const USUAL_MEMBERS: usize = 16;

impl Document {
    /// Indexes a JSON object. If `bytes` is not one, it is handed back as the error.
    pub(crate) fn parse(bytes: Bytes) -> Result<Self, Bytes> {
        let mut index = Vec::with_capacity(USUAL_MEMBERS);
        let mut members_are_valid = true;
        let scanned = scan::members(&bytes, usize::MAX, |mut member| {
            // With the whitespace gone, a lookup can rule out most keys by their length.
            member.trim_key(&bytes);
            members_are_valid &= member.is_valid(&bytes);
            if index.len() <= MAX_INDEXED_MEMBERS {
                index.push(member);
            }
        });
        if scanned.is_err() || !members_are_valid {
            return Err(bytes);
        }
        let index = (index.len() <= MAX_INDEXED_MEMBERS).then_some(index);
        Ok(Self { bytes, index })
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn get(&self, key: &str) -> Value<'_> {
        let Some(index) = &self.index else {
            return Value(&self.bytes).get(key);
        };
        let quoted_length = key.len() + 2;
        let found = index
            .iter()
            .filter(|member| member.maybe_escaped || member.key.len() == quoted_length)
            .rfind(|member| *member.key(&self.bytes) == *key.as_bytes());
        found.map_or(Value::ABSENT, |member| member.value(&self.bytes))
    }

    /// Whether the top level has this key, even if its value is `null`.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.get(key).exists()
    }

    pub(crate) fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.has(key))
    }
}

/// The text of one JSON value, which may be absent. Every field of an absent value is absent too.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a>(&'a [u8]);

impl<'a> Value<'a> {
    const ABSENT: Self = Self(&[]);

    pub(crate) fn exists(self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn get(self, key: &str) -> Self {
        self.fields([key])[0]
    }

    /// Reads several fields of an object in one pass.
    pub(crate) fn fields<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut values = [Self::ABSENT; N];
        let scanned = scan::members(self.0, self.last_mention(&keys), |member| {
            let key = member.key(self.0);
            if let Some(wanted) = keys.iter().position(|wanted| *wanted.as_bytes() == *key) {
                values[wanted] = member.value(self.0);
            }
        });
        match scanned {
            Ok(()) => values,
            Err(Malformed) => [Self::ABSENT; N],
        }
    }

    /// Returns the last position at which one of the keys could be, so that a scan can stop there.
    ///
    /// Searching for text is much faster than scanning. Any backslash could be part of an escaped
    /// key, so it counts as a mention.
    fn last_mention(self, keys: &[&str]) -> usize {
        const MIN_LENGTH_WORTH_SEARCHING: usize = 512;
        if self.0.len() < MIN_LENGTH_WORTH_SEARCHING {
            return usize::MAX;
        }
        let is_quoted = |at: usize, key: &str| {
            self.0[..at].ends_with(b"\"") && self.0[at + key.len()..].starts_with(b"\"")
        };
        let plain = keys
            .iter()
            .flat_map(|key| memmem::find_iter(self.0, key).filter(|&at| is_quoted(at, key)));
        plain.chain(memrchr(b'\\', self.0)).max().unwrap_or(0)
    }

    /// Returns the element of an array that has exactly one.
    pub(crate) fn only_element(self) -> Option<Self> {
        let [element]: [&RawValue; 1] = serde_json::from_slice(self.0).ok()?;
        Some(Self(element.get().as_bytes()))
    }

    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        match self.0 {
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => {
                str::from_utf8(plain).ok().map(Cow::Borrowed)
            }
            [b'"', ..] => serde_json::from_slice(self.0).ok().map(Cow::Owned),
            _ => None,
        }
    }

    pub(crate) fn string(self) -> Option<String> {
        self.text().map(Cow::into_owned)
    }

    pub(crate) fn number(self) -> Option<u64> {
        // Checked first, because `serde_json` allocates an error for any other type.
        if !self.0.first()?.is_ascii_digit() {
            return None;
        }
        serde_json::from_slice(self.0).ok()
    }
}

impl Member {
    #[inline]
    fn trim_key(&mut self, json: &[u8]) {
        self.key.start = self.key.end - json[self.key.clone()].trim_ascii_start().len();
        self.key.end = self.key.start + json[self.key.clone()].trim_ascii_end().len();
    }

    /// Whether the trimmed key is a string and the value looks like JSON. What is inside a string,
    /// object or array is not checked.
    #[inline]
    fn is_valid(&self, json: &[u8]) -> bool {
        if !matches!(json[self.key.clone()], [b'"', .., b'"']) {
            return false;
        }
        match self.value(json).0 {
            [b'"', .., b'"'] | [b'{', .., b'}'] | [b'[', .., b']'] => true,
            scalar => serde_json::from_slice::<IgnoredAny>(scalar).is_ok(),
        }
    }

    /// The key without its quotes and escapes.
    #[inline]
    fn key<'a>(&self, json: &'a [u8]) -> Cow<'a, [u8]> {
        match json[self.key.clone()].trim_ascii() {
            [b'"', plain @ .., b'"'] if !(self.maybe_escaped && plain.contains(&b'\\')) => {
                Cow::Borrowed(plain)
            }
            escaped => Cow::Owned(Value(escaped).string().unwrap_or_default().into_bytes()),
        }
    }

    fn value<'a>(&self, json: &'a [u8]) -> Value<'a> {
        Value(json[self.value.clone()].trim_ascii())
    }
}
