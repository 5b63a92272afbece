//! URL-encoded forms.

use bytes::Bytes;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x64, u8x64};

use super::body::without_byte_order_mark;

/// How many bytes are decoded at a time.
const BLOCK: usize = 64;
/// The length of the hex digits in an escape such as `%7B`.
const DIGITS: usize = 2;

/// Returns the decoded `payload` field if the body is a form that starts with one. Otherwise
/// returns the body unchanged.
///
/// Only the start counts, because a JSON body can hold `&payload=…` in a user's comment.
pub(super) fn payload_or_body(body: &Bytes) -> Bytes {
    let Some(fields) = without_byte_order_mark(body).strip_prefix(b"payload=") else {
        return body.clone();
    };
    let end = memchr::memchr(b'&', fields).unwrap_or(fields.len());
    decode(&fields[..end]).into()
}

/// Turns a form's fields into a JSON object of strings. Returns `None` if the body is not a form.
pub(super) fn to_json(body: &[u8]) -> Option<Bytes> {
    let mut object = serde_json::Map::new();
    for field in body.split(|&byte| byte == b'&') {
        let equals = memchr::memchr(b'=', field)?;
        let name = String::from_utf8(decode(&field[..equals])).ok()?;
        let value = String::from_utf8(decode(&field[equals + 1..])).ok()?;
        object.insert(name, value.into());
    }
    Some(serde_json::Value::Object(object).to_string().into())
}

/// Decodes one name or value. As in browsers, a `%` without two hex digits stands for itself.
///
/// This is written by hand because forms are GitHub's default, and the libraries' decoders were
/// measured to take several times as long as the HMAC of the same body.
fn decode(encoded: &[u8]) -> Vec<u8> {
    dispatch!(Level::new(), simd => decode_with(simd, encoded))
}

/// Always inlined, so that it is compiled for each processor's widest vectors.
#[inline(always)]
fn decode_with<S: Simd>(simd: S, encoded: &[u8]) -> Vec<u8> {
    // Each step appends a whole block and then cuts it to length, which needs room for one more.
    let mut decoded = Vec::with_capacity(encoded.len() + BLOCK);
    let mut padded = [0; BLOCK + DIGITS];
    // One bit for each byte of this block that is a digit of the previous block's last escape.
    let mut carried_digits = 0;

    for start in (0..encoded.len()).step_by(BLOCK) {
        // The window holds a block, and the digits that an escape at its very end would need.
        let rest = &encoded[start..];
        let window = match rest.first_chunk() {
            Some(window) => window,
            None => {
                padded.fill(0);
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        let block = u8x64::from_slice(simd, &window[..BLOCK]);
        let high = hex_values(simd, &window[1..BLOCK + 1]);
        let low = hex_values(simd, &window[2..]);

        // Replace each `+` by a space, and the `%` of each escape by the byte that it stands for.
        let escapes = block.simd_eq(b'%') & (high | low).simd_lt(16);
        let spaced = block.simd_eq(b'+').select(u8x64::splat(simd, b' '), block);
        let bytes = escapes.select(high << 4 | low, spaced);

        // Drop the two digits after each escape, and the padding after the end of the input.
        let digits = (u128::from(escapes.to_bitmask()) * 0b110) | carried_digits;
        carried_digits = digits >> BLOCK;
        let within_input = u64::MAX >> BLOCK.saturating_sub(rest.len());
        let kept = !digits as u64 & within_input;

        let length = decoded.len() + kept.count_ones() as usize;
        let packed = bytes.compress(mask8x64::from_bitmask(simd, kept));
        decoded.extend_from_slice(packed.as_slice());
        decoded.truncate(length);
    }
    decoded
}

/// The value of each byte as a hex digit. A byte that is not a hex digit gives 16 or more.
#[inline(always)]
fn hex_values<S: Simd>(simd: S, bytes: &[u8]) -> u8x64<S> {
    const LOWER_CASE_BIT: u8 = 0x20;
    let bytes = u8x64::from_slice(simd, bytes);
    let digit = bytes - b'0';
    let letter = ((bytes | LOWER_CASE_BIT) - b'a').saturating_add(10);
    digit.simd_lt(10).select(digit, letter)
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Mostly escapes, hex digits, and the neighbours of hex digits in ASCII.
    fn encoded_byte() -> impl Strategy<Value = u8> {
        prop_oneof![7 => select(&b"%%%%+09afAF/:@G`g"[..]), 1 => any::<u8>()]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn decodes_as_the_library_does_with_narrow_and_wide_vectors(
            encoded in vec(encoded_byte(), 0..200),
        ) {
            let spaced: Vec<u8> = encoded
                .iter()
                .map(|&byte| if byte == b'+' { b' ' } else { byte })
                .collect();
            let expected: Vec<u8> = percent_decode(&spaced).collect();
            for level in [Level::baseline(), Level::new()] {
                let decoded = dispatch!(level, simd => decode_with(simd, &encoded));
                prop_assert_eq!(&decoded, &expected);
            }
        }

        #[test]
        fn any_fields_become_the_same_json_object(fields in btree_map(".{0,8}", ".{0,30}", 1..4)) {
            let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
            let encoded: Vec<String> = fields
                .iter()
                .map(|(name, value)| format!("{}={}", encode(name), encode(value)))
                .collect();
            let json = to_json(encoded.join("&").as_bytes()).unwrap();
            prop_assert_eq!(json, serde_json::to_string(&fields).unwrap());
        }
    }
}
