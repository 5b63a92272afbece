//! Which lines of a file become secrets.

mod redaction;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::*;

const OLD_SECRET: &str = "8d1f0c6b5e2a49d7b3c8e0f4a6d2917c";

fn from_file(text: impl AsRef<[u8]>) -> Result<Secrets, ConfigError> {
    let dir = scratch();
    let path = dir.path().join("hook");
    std::fs::write(&path, text).unwrap();
    Secrets::from_file(path)
}

/// Whether a delivery that is signed with `key` passes.
fn accepts(loaded: &Secrets, key: &str) -> bool {
    let (head, body) = push(1).signed(&Secrets::new(key).unwrap()).into_parts();
    verify::verify(
        &Provider::github(),
        loaded,
        &head.headers,
        body.into_bytes(),
    )
    .is_ok()
}

/// Asserts that the file's secrets are exactly `expected`, in that order.
#[track_caller]
fn assert_holds(text: &str, expected: &[&str]) {
    let loaded = from_file(text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    let wanted = Secrets::from_list(expected).unwrap().labelled("hook");
    assert_eq!(format!("{loaded:?}"), format!("{wanted:?}"), "{text:?}");
    assert_eq!(
        push(1).signed(&loaded).headers(),
        push(1).signed(&wanted).headers(),
        "{text:?}"
    );
    for key in expected {
        assert!(accepts(&loaded, key), "{key:?} in {text:?}");
    }
}

/// Asserts that the error names the line's number, the cause and the way out.
#[track_caller]
fn assert_refused(text: &str, line: usize, cause: &str) {
    let error = from_file(text).expect_err(text).to_string();
    for expected in [&format!("line {line}: "), cause, "`literal:`"] {
        assert!(error.contains(expected), "{text:?}: {error}");
    }
    assert!(!error.contains(SECRET), "{error}");
}

#[test]
fn blank_secrets_are_refused() {
    assert!(Secrets::new("").is_err());
    assert!(Secrets::new("  ").is_err());
    assert!(Secrets::from_list([""; 0]).is_err());
    assert!(Secrets::from_list(["good", ""]).is_err());
    for text in [
        "",
        "\n",
        " \r\n",
        "good,",
        ",good\n",
        "literal:",
        "literal: ",
    ] {
        assert!(from_file(text).is_err(), "{text:?}");
    }
    let unset = Secrets::from_env("TOWER_WEBHOOK_UNSET").unwrap_err();
    assert!(unset.to_string().contains("TOWER_WEBHOOK_UNSET is not set"));
}

#[test]
fn loaders_drop_line_endings_and_byte_order_marks() {
    for (before, after) in [
        ("", ""),
        ("", "\n"),
        ("", "\r\n"),
        ("", "\r"),
        ("\u{feff}", "\r\n\r\n"),
    ] {
        assert_holds(&format!("{before}{SECRET}{after}"), &[SECRET]);
    }
    let joined = format!("\u{feff}{OLD_SECRET}\r\n\u{feff}# new\r\n\u{feff}{SECRET}\r\n");
    assert_holds(&joined, &[OLD_SECRET, SECRET]);

    let loaded = from_file(joined).unwrap();
    assert_eq!(format!("{loaded:?}"), r#"Secrets["hook", "hook:2"]"#);
}

#[test]
fn constructors_from_bytes_alter_nothing() {
    assert!(!accepts(
        &Secrets::new(format!("{SECRET}\n")).unwrap(),
        SECRET
    ));
    let keys = ["# current", "literal:x", "-----"];
    let secrets = Secrets::from_list(keys).unwrap();
    assert!(keys.iter().all(|key| accepts(&secrets, key)));
}

#[test]
fn a_file_in_another_encoding_is_refused() {
    for bytes in [&b"\xff\xfes\0"[..], b"s\0e\0c\0", b"caf\xe9"] {
        let error = from_file(bytes).unwrap_err().to_string();
        assert!(error.contains("UTF-8"), "{error}");
    }
}

#[test]
fn comments_and_separators_are_skipped() {
    for line in [
        "# current",
        "#",
        "  #\tindented",
        "## Secrets",
        "// old",
        "; old",
        "-- old",
        "--- old ---",
        "-----",
        "=-=-=-=",
        "* * *",
        "────────",
        "# key=value,",
        "# literal:old",
    ] {
        assert_holds(&format!("{line}\n{SECRET}\n"), &[SECRET]);
        assert_holds(
            &format!("{SECRET}\n{line}\n{OLD_SECRET}\n{line}"),
            &[SECRET, OLD_SECRET],
        );
        let error = from_file(line).unwrap_err().to_string();
        assert!(error.contains("holds no secret"), "{line:?}: {error}");
    }
}

#[test]
fn what_is_plainly_not_just_a_secret_is_refused_even_on_its_own() {
    for (line, cause) in [
        ("@ # current", "end with a comment"),
        ("@\t#current", "end with a comment"),
        ("@ // current", "end with a comment"),
        ("WEBHOOK_SECRET=@", "a name and a value"),
        ("WEBHOOK_SECRET=", "a name and a value"),
        ("export GH=\"@\"", "a name and a value"),
        ("webhookSecret = @", "a name and a value"),
        ("current: @", "a name and a value"),
        ("v2=whsec_c2VjcmV0", "a name and a value"),
        ("@\u{1a}", "control"),
        ("\u{200b}@", "invisible"),
        ("@,", "comma"),
        ("[production]", "heading"),
        ("current:", "heading"),
        ("=== current ===", "heading"),
        ("/* current */", "heading"),
        ("<!-- current -->", "heading"),
        ("REM current", "heading"),
        ("${WEBHOOK_SECRET}", "placeholder"),
        ("$WEBHOOK_SECRET", "placeholder"),
        ("null", "placeholder"),
        ("undefined", "placeholder"),
        ("CHANGEME", "placeholder"),
        ("#TODO", "could be a comment"),
        ("//old one", "could be a comment"),
        ("#8d1f0c6b5e2a49d7b3c8e0f4a6d2917c", "could be a comment"),
    ] {
        let line = line.replace('@', SECRET);
        assert_refused(&line, 1, cause);
        assert_refused(
            &format!("# one\r\n\r\n{OLD_SECRET}\r\n{line}\r\n"),
            4,
            cause,
        );
        assert_holds(
            &format!("literal:{line}\r\n{OLD_SECRET}"),
            &[&line, OLD_SECRET],
        );
    }
}

#[test]
fn a_line_that_could_be_a_heading_is_a_secret_only_on_its_own() {
    for (line, cause) in [
        ("It's a Secret to Everybody", "spaces"),
        ("current", "short"),
        ("2027-01-04", "short"),
        ("2027-01-04T15:13:32Z", "date"),
        ("github-webhook-secrets", "words"),
        ("production-2027", "words"),
        ("xxxxxxxxxxxxxxxx", "placeholder"),
        ("whsec_XXXXXXXXXXXXXXXX", "placeholder"),
        ("00000000-0000-0000-0000-000000000000", "placeholder"),
        ("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", "placeholder"),
        ("0123456789abcdef", "placeholder"),
        ("deadbeefdeadbeef", "placeholder"),
        ("GitHubWebhookSecrets2027", "words"),
        ("k8s-eu-west-1a-v2-s3", "words"),
        ("https://hooks.example/x7/q2z9", "words"),
        ("Produktionsschlüssel", "words"),
        ("#q7Zr$2xK!p9Wm4Tb", "could be a comment"),
        ("q7Zr$2xK!p9Wm4Tb:", "heading"),
    ] {
        assert_holds(line, &[line]);
        assert_holds(&format!("# current\n{line}\n# old\n# {SECRET}\n"), &[line]);
        assert_refused(&format!("{line}\n{SECRET}\n"), 1, cause);
        assert_refused(&format!("literal:{SECRET}\n{line}\n"), 2, cause);
        assert_refused(&format!("{line}\n# {SECRET}\n"), 1, cause);
        assert_refused(&format!("=====\n{line}\n=====\n"), 2, cause);
        assert_holds(&format!("literal:{line}\n{SECRET}\n"), &[line, SECRET]);
    }
}

#[test]
fn the_literal_prefix_keeps_the_rest_of_its_line_exactly() {
    for secret in [
        "# current",
        "-----",
        " spaced ",
        "literal:twice",
        "\u{feff}x",
    ] {
        assert_holds(&format!("literal:{secret}\r\n"), &[secret]);
    }
}

/// A generated secret, in the formats that senders and tools use.
fn generated_secret() -> impl Strategy<Value = String> {
    // Shrinking would only make a secret less random, until it is rightly refused.
    let bytes = || any::<[u8; 32]>().no_shrink();
    let text = |pattern: &'static str| pattern.no_shrink();
    prop_oneof![
        bytes().prop_map(|bytes| const_hex::encode(&bytes[..16])),
        bytes().prop_map(const_hex::encode_upper),
        bytes().prop_map(|bytes| STANDARD.encode(bytes)),
        bytes().prop_map(|bytes| URL_SAFE_NO_PAD.encode(bytes)),
        bytes().prop_map(|bytes| format!("whsec_{}", STANDARD.encode(&bytes[..24]))),
        text("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
        text("ghp_[A-Za-z0-9]{36}"),
        text("[A-Za-z0-9]{24}"),
        text("[A-Za-z0-9][A-Za-z0-9!@#$%^&*]{19}"),
    ]
    .prop_filter("it starts with a comment mark", |secret| {
        !secret.starts_with("//") && !secret.starts_with("--")
    })
}

fn heading() -> impl Strategy<Value = String> {
    const WORDS: &str = "current old new previous production staging github stripe slack webhook \
        secrets keys rotated backup jenkins nginx postgresql https api eu k8s v2 Q1 2027 01";
    let words = vec(select(Vec::from_iter(WORDS.split(' '))), 1..5);
    let joiner = select(&["-", "_", ".", "/", " "][..]);
    let frame = select(&["@", "@:", "[@]", "#@", "--@--", "==@==", "*@*", "@!"][..]);
    (words, joiner, frame, any::<bool>()).prop_map(|(words, joiner, frame, is_upper_case)| {
        let heading = frame.replace('@', &words.join(joiner));
        if is_upper_case {
            heading.to_uppercase()
        } else {
            heading
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn generated_secrets_pass_alone_and_among_others(secret in generated_secret()) {
        assert_holds(&secret, &[&secret]);
        assert_holds(&format!("{secret}\n{OLD_SECRET}\n"), &[&secret, OLD_SECRET]);
    }

    #[test]
    fn a_heading_above_a_secret_is_refused(heading in heading()) {
        assert_refused(&format!("{heading}\n{SECRET}\n"), 1, "`literal:`");
    }
}

#[test]
fn spaces_and_commas_are_part_of_a_secret_and_are_pointed_out() {
    capture_logs();
    assert_holds(&format!("{SECRET}\r\n"), &[SECRET]);
    assert_holds("literal:a,b ", &["a,b "]);
    assert_eq!(logs(), "");

    for (rest, warning) in [
        (" ", "starts or ends with whitespace"),
        (",other", "commas do not separate secrets"),
    ] {
        let secret = format!("{SECRET}{rest}");
        assert_holds(&format!("{secret}\n"), &[&secret]);
        assert!(logs().contains(warning), "{}", logs());
    }
    assert!(!logs().contains(SECRET), "{}", logs());
}
