use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn agrees_with_serde_json_on_valid_json(text in spaced(object(value(3)))) {
        let expected: serde_json::Map<_, _> = serde_json::from_str(&text).unwrap();
        let document = Document::parse(text.into()).unwrap();
        for (key, field) in &expected {
            assert_agrees(document.get(key), field);
        }
    }

    #[test]
    fn refuses_a_truncated_object(text in object(value(2)), end: Index) {
        let truncated = text.as_bytes()[..end.index(text.len())].to_vec();
        prop_assert!(Document::parse(truncated.into()).is_err());
    }

    #[test]
    fn survives_damage_and_refuses_only_invalid_json(
        text in object(value(2)),
        position: Index,
        byte in select(&b"{}[]\"\\:,\xff"[..]),
    ) {
        let mut damaged = text.into_bytes();
        *position.get_mut(&mut damaged) = byte;
        let is_valid = serde_json::from_slice::<serde_json::Map<_, _>>(&damaged).is_ok();
        let field = Document::parse(damaged.into()).map(|json| json.get("id").get("a").string());
        prop_assert!(field.is_ok() || !is_valid);
    }
}

#[test]
fn refuses_anything_but_one_object() {
    for text in [
        "",
        "[]",
        "1",
        "\"{}\"",
        "{}{}",
        "{} x",
        "{,}",
        "{a}",
        "{a:1}",
        r#"{"a":}"#,
        r#"{"a":1,}"#,
        r#"{"a":tru}"#,
        r#"{"a":1 "b":2}"#,
        r#"{"a":1]"#,
    ] {
        assert!(Document::parse(text.into()).is_err(), "{text}");
    }
}

#[test]
fn the_last_of_equal_keys_wins_in_a_long_nested_object_however_it_is_spelled() {
    let padding = format!(r#""pad":"{}","#, "x".repeat(600));
    for (key, last) in [
        ("id", "id"),
        ("id", r"\u0069d"),
        ("a/b", r"a\/b"),
        ("aa", "aa"),
        ("", ""),
    ] {
        let text = format!(r#"{{"a":{{"{key}":1,{padding}"{last}" :7,{padding}"z":0}}}}"#);
        let document = Document::parse(text.into()).unwrap();
        assert_eq!(document.get("a").get(key).number(), Some(7), "{last}");
    }
}

#[test]
fn reads_past_deep_nesting_and_many_members() {
    let nesting = "[".repeat(100_000) + &"]".repeat(100_000);
    let deep = format!(r#"{{"a":{nesting},"id":7}}"#);
    let wide = format!(r#"{{"id":1,{}"id":7}}"#, r#""a":0,"#.repeat(1000));
    for text in [deep, wide] {
        let document = Document::parse(text.into()).unwrap();
        assert_eq!(document.get("id").number(), Some(7));
    }
}

fn assert_agrees(actual: Value<'_>, expected: &serde_json::Value) {
    let parsed: serde_json::Value = serde_json::from_slice(actual.0).unwrap();
    assert_eq!(&parsed, expected);
    assert_eq!(actual.text().as_deref(), expected.as_str());
    assert_eq!(actual.number(), expected.as_u64());
    assert!(!actual.get("absent").exists());
    if let Some(fields) = expected.as_object() {
        for (key, field) in fields {
            assert_agrees(actual.get(key), field);
        }
    }
}

// The strategies make JSON as text, because whitespace, escapes and repeated keys all matter.

fn object(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let member = (spaced(string()), value).prop_map(|(key, value)| format!("{key}:{value}"));
    (vec(member, 0..6), whitespace())
        .prop_map(|(members, space)| format!("{{{}{space}}}", members.join(",")))
}

fn value(depth: u32) -> BoxedStrategy<String> {
    const CONSTANTS: &[&str] = &[
        "null",
        "true",
        "false",
        "-1",
        "1.5",
        "2e3",
        "0",
        "18446744073709551616",
    ];
    let scalar = prop_oneof![
        1 => select(CONSTANTS).prop_map(str::to_owned),
        1 => any::<u64>().prop_map(|number| number.to_string()),
        2 => string(),
    ];
    if depth == 0 {
        return spaced(scalar).boxed();
    }
    let inner = value(depth - 1);
    let array = vec(inner.clone(), 0..4).prop_map(|elements| format!("[{}]", elements.join(",")));
    spaced(prop_oneof![4 => scalar, 1 => array, 2 => object(inner)]).boxed()
}

/// Mostly short, so that keys repeat, and sometimes longer than a block.
fn string() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "a",
        "id",
        r"\\",
        r#"\""#,
        r"\u0069d",
        r"\u0000",
        r"\ud83d\ude00",
        "é",
        "{",
        "}",
        "[",
        "]",
        ":",
        ",",
        " ",
        r"\/",
    ];
    prop_oneof![5 => vec(select(PIECES), 0..3), 1 => vec(select(PIECES), 0..50)]
        .prop_map(|pieces| format!("\"{}\"", pieces.concat()))
}

fn spaced(text: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (whitespace(), text, whitespace()).prop_map(|(before, text, after)| before + &text + &after)
}

/// Mostly short, and sometimes longer than a block.
fn whitespace() -> impl Strategy<Value = String> {
    prop_oneof![3 => Just(0), 2 => 1..4_usize, 1 => 60..80_usize].prop_map(|length| {
        " \n\r\t"
            .chars()
            .cycle()
            .skip(length)
            .take(length)
            .collect()
    })
}
