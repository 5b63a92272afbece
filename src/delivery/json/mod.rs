//! Reads the few fields that the stages need from a payload, without parsing the rest.
//!
//! On valid JSON it agrees with `serde_json`, down to the last of two equal keys winning.

mod scan;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use bytes::Bytes;
use memchr::{memmem, memrchr};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use self::scan::Member;

/// A JSON object whose top level has been checked and indexed.
pub(crate) struct Document {
    bytes: Bytes,
    /// `None` for an object with more members than any sender writes, whose index would outweigh it.
    index: Option<Vec<Member>>,
}

const MOST_INDEXED_MEMBERS: usize = 256;

impl Document {
    pub(crate) fn parse(bytes: Bytes) -> Option<Self> {
        let mut index = Vec::with_capacity(16);
        let mut is_sound = true;
        scan::members(&bytes, usize::MAX, |mut member| {
            // Trimmed here, so that a lookup can pass over most keys by their length.
            member.key.start = member.key.end - bytes[member.key.clone()].trim_ascii_start().len();
            member.key.end = member.key.start + bytes[member.key.clone()].trim_ascii_end().len();
            is_sound &= matches!(bytes[member.key.clone()], [b'"', .., b'"']);
            is_sound &= match member.value(&bytes).0 {
                [b'"', .., b'"'] | [b'{', .., b'}'] | [b'[', .., b']'] => true,
                scalar => serde_json::from_slice::<IgnoredAny>(scalar).is_ok(),
            };
            if index.len() <= MOST_INDEXED_MEMBERS {
                index.push(member);
            }
        })?;
        is_sound.then(|| Self {
            index: (index.len() <= MOST_INDEXED_MEMBERS).then_some(index),
            bytes,
        })
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn get(&self, key: &str) -> Value<'_> {
        let Some(index) = &self.index else {
            return Value(&self.bytes).get(key);
        };
        let mut candidates = index
            .iter()
            .filter(|member| member.maybe_escaped || member.key.len() == key.len() + 2);
        let found = candidates.rfind(|member| *member.key(&self.bytes) == *key.as_bytes());
        found.map_or(Value::ABSENT, |member| member.value(&self.bytes))
    }

    /// Whether the key stands at the top level, even with the value `null`.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.get(key).exists()
    }
}

/// The text of one JSON value, or nothing. Asking for what is not there gives nothing again.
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

    /// Several fields of an object in one pass.
    pub(crate) fn fields<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut values = [Self::ABSENT; N];
        let scanned = scan::members(self.0, self.last_mention(&keys), |member| {
            let key = member.key(self.0);
            if let Some(wanted) = keys.iter().position(|wanted| *wanted.as_bytes() == *key) {
                values[wanted] = member.value(self.0);
            }
        });
        scanned.map_or([Self::ABSENT; N], |()| values)
    }

    /// Where one of the keys can last stand, as it is or escaped. Searching is far quicker than scanning that far.
    fn last_mention(self, keys: &[&str]) -> usize {
        const TOO_SHORT_TO_GAIN: usize = 512;
        if self.0.len() < TOO_SHORT_TO_GAIN {
            return usize::MAX;
        }
        let is_key = |at: usize, key: &str| {
            self.0[..at].ends_with(b"\"") && self.0[at + key.len()..].starts_with(b"\"")
        };
        let plain = keys
            .iter()
            .flat_map(|key| memmem::find_iter(self.0, key).filter(|&at| is_key(at, key)));
        plain.chain(memrchr(b'\\', self.0)).max().unwrap_or(0)
    }

    /// The element of an array that has exactly one.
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
        self.0
            .first()?
            .is_ascii_digit()
            .then(|| serde_json::from_slice(self.0).ok())?
    }
}

impl Member {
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
