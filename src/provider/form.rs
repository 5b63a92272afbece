//! URL-encoded forms.

use bytes::Bytes;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x64, u8x64};

/// The JSON in the field that a form body starts with, or the body itself when it is no such form.
///
/// Only the start counts: a JSON body can hold `&payload=…` in a user's comment.
pub(super) fn payload_or_body(body: &Bytes) -> Bytes {
    match body.strip_prefix(b"payload=") {
        Some(fields) => {
            decode(&fields[..memchr::memchr(b'&', fields).unwrap_or(fields.len())]).into()
        }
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
    let fields: Option<serde_json::Map<_, _>> =
        body.split(|&byte| byte == b'&').map(field).collect();
    fields.map_or_else(Bytes::new, |fields| {
        serde_json::Value::Object(fields).to_string().into()
    })
}

/// One name or value of a form. As in browsers, a `%` without two hex digits stands for itself.
///
/// Forms are GitHub's default, and the libraries' decoders take several times as long as the HMAC.
fn decode(encoded: &[u8]) -> Vec<u8> {
    dispatch!(Level::new(), simd => decode_with(simd, encoded))
}

/// Inlined, so that it is compiled for each processor's widest vectors.
#[inline(always)]
fn decode_with<S: Simd>(simd: S, encoded: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(encoded.len() + 64);
    let (mut padded, mut spilled_digits) = ([0; 66], 0);
    for start in (0..encoded.len()).step_by(64) {
        // A block, and the two bytes that an escape at its end would need.
        let rest = &encoded[start..];
        let window = rest.first_chunk().unwrap_or_else(|| {
            padded.fill(0);
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let block = u8x64::from_slice(simd, &window[..64]);
        let (high, low) = (
            hex_digits(simd, &window[1..65]),
            hex_digits(simd, &window[2..]),
        );
        let escapes = block.simd_eq(b'%') & (high | low).simd_lt(16);
        let bytes = escapes.select(
            high << 4 | low,
            block.simd_eq(b'+').select(u8x64::splat(simd, b' '), block),
        );

        let digits = (u128::from(escapes.to_bitmask()) * 0b110) | spilled_digits;
        spilled_digits = digits >> 64;
        let kept = !digits as u64 & (u64::MAX >> 64_usize.saturating_sub(rest.len()));
        let length = decoded.len() + kept.count_ones() as usize;
        decoded.extend_from_slice(
            bytes
                .compress(mask8x64::from_bitmask(simd, kept))
                .as_slice(),
        );
        decoded.truncate(length);
    }
    decoded
}

/// The value of each byte as a hex digit, or 16 and more where it is none.
#[inline(always)]
fn hex_digits<S: Simd>(simd: S, bytes: &[u8]) -> u8x64<S> {
    let bytes = u8x64::from_slice(simd, bytes);
    let (digit, letter) = (bytes - b'0', ((bytes | 0x20) - b'a').saturating_add(10));
    digit.simd_lt(10).select(digit, letter)
}

#[test]
fn decodes_as_the_library_does_with_narrow_and_wide_vectors() {
    let mut rng = fastrand::Rng::with_seed(1);
    for level in [Level::baseline(), Level::new()].repeat(2000) {
        let length = rng.usize(..200);
        let byte = |_| {
            if rng.u8(..8) == 0 {
                rng.u8(..)
            } else {
                b"%%%%+09afAF/:@G`g"[rng.usize(..17)]
            }
        };
        let encoded: Vec<u8> = (0..length).map(byte).collect();
        let spaced: Vec<u8> = encoded
            .iter()
            .map(|&byte| if byte == b'+' { b' ' } else { byte })
            .collect();
        let expected: Vec<u8> = percent_encoding::percent_decode(&spaced).collect();
        assert_eq!(
            dispatch!(level, simd => decode_with(simd, &encoded)),
            expected,
            "{}",
            encoded.escape_ascii()
        );
    }
}
