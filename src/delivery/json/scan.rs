//! Finds the members of one JSON object, 64 bytes at a time, and skips whatever is nested in them.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// How many bytes are scanned at a time. Each mask in this file has one bit for each of them.
const BLOCK: usize = 64;

/// The position of a member in the scanned text. The ranges include surrounding whitespace.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) key: Range<usize>,
    pub(super) value: Range<usize>,
    /// If false, the key holds no backslash, so its bytes can be compared as they are.
    pub(super) maybe_escaped: bool,
}

/// The text is not one JSON object.
pub(super) struct Malformed;

/// Calls `visit` for each member of the object in `json`, and stops after the first member that
/// ends past the position `until`.
///
/// Returns an error unless strings are closed, brackets balance and each member has one colon.
/// Nothing else is validated.
pub(super) fn members(
    json: &[u8],
    until: usize,
    visit: impl FnMut(Member),
) -> Result<(), Malformed> {
    dispatch!(Level::new(), simd => scan(simd, json, until, visit))
}

/// Always inlined, so that it is compiled for each processor's widest vectors.
#[inline(always)]
fn scan<S: Simd>(
    simd: S,
    json: &[u8],
    until: usize,
    mut visit: impl FnMut(Member),
) -> Result<(), Malformed> {
    // Setting this bit turns square brackets into curly ones.
    const CURLY_BIT: u8 = b'[' ^ b'{';

    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Malformed);
    }
    let (whole_blocks, rest) = json.as_chunks::<BLOCK>();
    let mut last_block = [b' '; BLOCK];
    last_block[..rest.len()].copy_from_slice(rest);

    let mut strings = Strings::default();
    let mut depth = 0_usize;
    let mut member_start = 0;
    let mut colon = None;
    let mut is_first_member = true;
    // No backslash has been seen at or after this position.
    let mut backslashes_end = 0;

    for index in 0..=whole_blocks.len() {
        let bytes = whole_blocks.get(index).unwrap_or(&last_block);
        let block = u8x64::load_array_ref(simd, bytes);
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        if backslashes != 0 {
            backslashes_end = (index + 1) * BLOCK;
        }
        let quotes = block.simd_eq(b'"').to_bitmask();
        let outside_strings = !strings.inside(quotes, backslashes);

        let curly = block | CURLY_BIT;
        let brackets = (curly.simd_eq(b'{') | curly.simd_eq(b'}')).to_bitmask() & outside_strings;
        if depth > 1 && brackets == 0 {
            continue;
        }
        let separators = (block.simd_eq(b':') | block.simd_eq(b',')).to_bitmask() & outside_strings;
        let punctuation = brackets | separators;

        let mut unread = u64::MAX;
        loop {
            // Colons and commas matter only at the top level.
            let marks = unread & if depth == 1 { punctuation } else { brackets };
            if marks == 0 {
                break;
            }
            let offset = marks.trailing_zeros() as usize;
            unread = !1 << offset;
            let at = index * BLOCK + offset;

            match (bytes[offset], depth) {
                (b'{', 0) => {
                    depth = 1;
                    member_start = at + 1;
                }
                (b'{' | b'[', _) => depth += 1,
                (_, 2..) => depth -= 1,
                (b':', _) if colon.is_none() => colon = Some(at),
                (mark @ (b',' | b'}'), _) => {
                    let is_end = mark == b'}';
                    match colon.take() {
                        Some(colon) => visit(Member {
                            key: member_start..colon,
                            value: colon + 1..at,
                            maybe_escaped: backslashes_end > member_start,
                        }),
                        // An empty object.
                        None if is_end && is_first_member && is_blank(&json[member_start..at]) => {}
                        None => return Err(Malformed),
                    }
                    if is_end && !is_blank(&json[at + 1..]) {
                        return Err(Malformed);
                    }
                    if is_end || at > until {
                        return Ok(());
                    }
                    is_first_member = false;
                    member_start = at + 1;
                }
                _ => return Err(Malformed),
            }
        }
    }
    Err(Malformed)
}

#[inline(always)]
fn is_blank(text: &[u8]) -> bool {
    text.trim_ascii().is_empty()
}

/// Tracks strings from one block to the next.
#[derive(Default)]
struct Strings {
    /// All ones if the previous block ended inside a string.
    open: u64,
    /// One if the previous block ended with a backslash that escapes this block's first byte.
    first_is_escaped: u64,
}

impl Strings {
    /// Returns the mask of the bytes in the next block that are inside a string.
    #[inline(always)]
    fn inside(&mut self, quotes: u64, backslashes: u64) -> u64 {
        let mut escaped = std::mem::take(&mut self.first_is_escaped);
        let mut escaping = backslashes & !escaped;
        while escaping != 0 {
            // The first remaining backslash escapes the next byte, even if that is a backslash too.
            let backslash = escaping & escaping.wrapping_neg();
            escaped |= backslash << 1;
            self.first_is_escaped = backslash >> 63;
            escaping &= !(backslash | escaped);
        }
        // A byte is inside a string if an odd number of quotes are at or before it.
        let mut inside = quotes & !escaped;
        for shift in [1, 2, 4, 8, 16, 32] {
            inside ^= inside << shift;
        }
        inside ^= self.open;
        self.open = (inside >> 63).wrapping_neg();
        inside
    }
}
