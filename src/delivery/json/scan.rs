//! Finds the members of one JSON object, 64 bytes at a time, and skips whatever is nested in them.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// Where a member stands in the scanned text, with any whitespace around its key and value.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) key: Range<usize>,
    pub(super) value: Range<usize>,
    /// False when the key certainly holds no backslash, so that its bytes can be compared as they are.
    pub(super) maybe_escaped: bool,
}

/// Visits the members of the object that is the whole of `json`, up to the one that reaches past `until`.
///
/// `None` unless strings close, brackets balance and each member has one colon. Nothing else is validated.
pub(super) fn members(json: &[u8], until: usize, visit: impl FnMut(Member)) -> Option<()> {
    dispatch!(Level::new(), simd => scan(simd, json, until, visit))
}

/// Inlined, so that it is compiled for each processor's widest vectors.
#[inline(always)]
fn scan<S: Simd>(simd: S, json: &[u8], until: usize, mut visit: impl FnMut(Member)) -> Option<()> {
    json.trim_ascii_start().starts_with(b"{").then_some(())?;
    let (whole_blocks, rest) = json.as_chunks::<64>();
    let mut last_block = [b' '; 64];
    last_block[..rest.len()].copy_from_slice(rest);

    let mut strings = Strings::default();
    let (mut depth, mut member_start, mut colon) = (0_usize, 0, None);
    let (mut is_empty, mut backslash_before) = (true, 0);
    for index in 0..=whole_blocks.len() {
        let bytes = whole_blocks.get(index).unwrap_or(&last_block);
        let block = u8x64::load_array_ref(simd, bytes);
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        if backslashes != 0 {
            backslash_before = (index + 1) * 64;
        }
        let outside = !strings.inside(block.simd_eq(b'"').to_bitmask(), backslashes);
        // Setting one bit turns square brackets into curly ones.
        let curly = block | 0x20;
        let brackets = (curly.simd_eq(b'{') | curly.simd_eq(b'}')).to_bitmask() & outside;
        if depth > 1 && brackets == 0 {
            continue;
        }
        let punctuation =
            brackets | ((block.simd_eq(b':') | block.simd_eq(b',')).to_bitmask() & outside);

        let mut unread = u64::MAX;
        loop {
            let marks = unread & if depth == 1 { punctuation } else { brackets };
            if marks == 0 {
                break;
            }
            let offset = marks.trailing_zeros() as usize;
            unread = !1 << offset;
            let at = index * 64 + offset;
            match (bytes[offset], depth) {
                (b'{', 0) => (depth, member_start) = (1, at + 1),
                (b'{' | b'[', _) => depth += 1,
                (_, 2..) => depth -= 1,
                (b':', _) if colon.is_none() => colon = Some(at),
                (mark @ (b',' | b'}'), _) => {
                    match colon.take() {
                        Some(colon) => visit(Member {
                            key: member_start..colon,
                            value: colon + 1..at,
                            maybe_escaped: backslash_before > member_start,
                        }),
                        None if mark == b'}'
                            && is_empty
                            && json[member_start..at].trim_ascii().is_empty() => {}
                        None => return None,
                    }
                    if mark == b'}' {
                        return json[at + 1..].trim_ascii().is_empty().then_some(());
                    }
                    if at > until {
                        return Some(());
                    }
                    (is_empty, member_start) = (false, at + 1);
                }
                _ => return None,
            }
        }
    }
    None
}

/// What one block tells the next about strings.
#[derive(Default)]
struct Strings {
    /// All ones when the block before ended inside a string.
    open: u64,
    /// One when the block before ended with a backslash that escapes this block's first byte.
    first_is_escaped: u64,
}

impl Strings {
    /// One bit for each byte of the next block that lies inside a string.
    #[inline(always)]
    fn inside(&mut self, quotes: u64, backslashes: u64) -> u64 {
        let mut escaped = std::mem::take(&mut self.first_is_escaped);
        let mut escaping = backslashes & !escaped;
        while escaping != 0 {
            let backslash = escaping & escaping.wrapping_neg();
            escaped |= backslash << 1;
            self.first_is_escaped = backslash >> 63;
            escaping &= !(backslash | escaped);
        }
        // A byte is inside when an odd number of quotes stand at or before it.
        let mut inside = quotes & !escaped;
        for shift in [1, 2, 4, 8, 16, 32] {
            inside ^= inside << shift;
        }
        inside ^= self.open;
        self.open = (inside >> 63).wrapping_neg();
        inside
    }
}
