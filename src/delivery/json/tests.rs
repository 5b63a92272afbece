use fastrand::Rng;

use super::*;

fn space(rng: &mut Rng) -> String {
    let length = [0, 0, 0, 1, 3, 70][rng.usize(..6)];
    (0..length)
        .map(|_| [' ', '\n', '\r', '\t'][rng.usize(..4)])
        .collect()
}

fn string(rng: &mut Rng) -> String {
    const PIECES: [&str; 16] = [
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
    let length = [0, 1, 1, 1, 2, 40][rng.usize(..6)];
    format!(
        "\"{}\"",
        (0..length)
            .map(|_| PIECES[rng.usize(..16)])
            .collect::<String>()
    )
}

fn object(rng: &mut Rng, depth: usize) -> String {
    let members: Vec<_> = (0..rng.usize(..6))
        .map(|_| {
            format!(
                "{}{}{}:{}",
                space(rng),
                string(rng),
                space(rng),
                value(rng, depth)
            )
        })
        .collect();
    format!("{{{}{}}}", members.join(","), space(rng))
}

fn value(rng: &mut Rng, depth: usize) -> String {
    let value = match rng.usize(..if depth == 0 { 4 } else { 7 }) {
        0 => [
            "null",
            "true",
            "false",
            "-1",
            "1.5",
            "2e3",
            "0",
            "18446744073709551616",
        ][rng.usize(..8)]
        .to_owned(),
        1 => rng.u64(..).to_string(),
        2 | 3 => string(rng),
        4 => format!(
            "[{}]",
            (0..rng.usize(..4))
                .map(|_| value(rng, depth - 1))
                .collect::<Vec<_>>()
                .join(",")
        ),
        _ => object(rng, depth - 1),
    };
    format!("{}{value}{}", space(rng), space(rng))
}

fn assert_agrees(ours: Value<'_>, theirs: &serde_json::Value) {
    assert_eq!(
        &serde_json::from_slice::<serde_json::Value>(ours.0).unwrap(),
        theirs
    );
    assert_eq!(
        (ours.text().as_deref(), ours.number()),
        (theirs.as_str(), theirs.as_u64())
    );
    assert!(!ours.get("absent").exists());
    for (key, field) in theirs.as_object().into_iter().flatten() {
        assert_agrees(ours.get(key), field);
    }
}

#[test]
fn agrees_with_serde_json_on_valid_json() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let text = format!("{}{}{}", space(rng), object(rng, 3), space(rng));
        let theirs: serde_json::Map<_, _> = serde_json::from_str(&text).unwrap();
        let ours = Document::parse(text.clone().into()).unwrap_or_else(|| panic!("refused {text}"));
        for (key, field) in &theirs {
            assert_agrees(ours.get(key), field);
        }
    }
}

#[test]
fn refuses_every_truncation_and_survives_any_damage() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let mut text = object(rng, 2).into_bytes();
        assert!(Document::parse(text[..rng.usize(..text.len())].to_vec().into()).is_none());
        let at = rng.usize(..text.len());
        text[at] = b"{}[]\"\\:,\xff"[rng.usize(..9)];
        let is_valid = serde_json::from_slice::<serde_json::Map<_, _>>(&text).is_ok();
        let read =
            Document::parse(text.into()).map(|document| document.get("id").get("a").string());
        assert!(read.is_some() || !is_valid);
    }
}

#[test]
fn refuses_what_is_no_object() {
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
        assert!(Document::parse(text.into()).is_none(), "{text}");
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
        assert_eq!(
            Document::parse(text.into())
                .unwrap()
                .get("a")
                .get(key)
                .number(),
            Some(7),
            "{last}"
        );
    }
}

#[test]
fn reads_past_deep_nesting_and_many_members() {
    let deep = format!(
        r#"{{"a":{}{},"id":7}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let wide = format!(r#"{{"id":1,{}"id":7}}"#, r#""a":0,"#.repeat(1000));
    for text in [deep, wide] {
        assert_eq!(
            Document::parse(text.into()).unwrap().get("id").number(),
            Some(7)
        );
    }
}
