//! How each sender signs.

use std::time::{SystemTime, UNIX_EPOCH};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tower_webhook::verify::verify_signature;

use super::*;

fn at(provider: &Provider, time: SystemTime) -> Provider {
    provider.clone().clock(move || time)
}

fn parse_headers(lines: &str) -> http::HeaderMap {
    let mut headers = http::HeaderMap::new();
    for line in lines.lines() {
        let (name, value) = line.split_once(": ").unwrap();
        headers.insert(
            name.parse::<http::HeaderName>().unwrap(),
            value.parse().unwrap(),
        );
    }
    headers
}

#[test]
fn published_vectors_verify() {
    const EVERYBODY: &str = "It's a Secret to Everybody";
    let command = "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow\
        &channel_id=G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner\
        &command=%2Fwebhook-collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands\
        %2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN\
        &trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c";
    let standard = "webhook-id: msg_p5jXN8AQM9LWM0D4loKWxJek\n\
        webhook-timestamp: 1614265330\n\
        webhook-signature: v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let slack = "x-slack-request-timestamp: 1531420618\n\
        x-slack-signature: v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503";
    // From the documentation of GitHub, Atlassian and Slack, and the tests of Standard
    // Webhooks and go-shopify.
    for (name, secret, body, headers, now) in [
        (
            "github",
            EVERYBODY,
            "Hello, World!",
            "x-hub-signature-256: \
             sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
            0,
        ),
        (
            "bitbucket-cloud",
            EVERYBODY,
            "Hello World!",
            "x-hub-signature: \
             sha256=a4771c39fbe90f317c7824e83ddef3caae9cb3d976c214ace1f2937e133263c9",
            0,
        ),
        (
            "standard-webhooks",
            "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
            r#"{"test": 2432232314}"#,
            standard,
            1614265330,
        ),
        (
            "svix",
            "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
            r#"{"test": 2432232314}"#,
            standard,
            1614265330,
        ),
        (
            "slack",
            "8f742231b10e8888abcd99yyyzzz85a5",
            command,
            slack,
            1531420618,
        ),
        (
            "shopify",
            "hush",
            r#""my secret message""#,
            "x-shopify-hmac-sha256: hMTq0K2x7oyOjoBwGYeTj5oxfnaVYXzbanUG9aajpKI=",
            0,
        ),
    ] {
        let headers = parse_headers(headers);
        let provider = at(
            &name.parse().unwrap(),
            UNIX_EPOCH + Duration::from_secs(now),
        );
        let secrets = Secrets::new(secret).unwrap();
        let check = |body: String| verify_signature(&provider, &secrets, &headers, body);
        assert_eq!(check(body.to_owned()), Ok("default"), "{name}");
        assert!(check(format!("{body} ")).is_err(), "{name}");
    }
}

#[tokio::test]
async fn every_sender_refuses_the_same_tampering_and_runs_a_delivery_once() {
    for case in cases() {
        let app = case.app();
        let delivery = case.delivery();
        let header = case.header;
        let request = || delivery.signed(&case.secrets);
        let good = request().headers()[header].as_bytes().to_vec();

        let unsigned = request().without(header).map(|_| unreadable());
        app.refuses(unsigned, 401, "missing").await;
        for malformed in [
            request().with(header, ""),
            request().adding(header, &good),
            request().with(header, &good[..good.len() - 2]),
            request().with(header, b"\xff"),
        ] {
            app.refuses(malformed.map(|_| unreadable()), 401, "unauthorized")
                .await;
        }

        // Both letters are digits in hex and in base64.
        let mut changed = good.clone();
        let digit = &mut changed[good.len() - 9];
        *digit = if *digit == b'a' { b'b' } else { b'a' };
        app.refuses(request().with(header, changed), 401, "wrong")
            .await;

        let another = Secrets::new("whsec_b3RoZXI=").unwrap();
        app.refuses(delivery.signed(&another), 401, "wrong").await;
        if case.signs_body {
            app.refuses(delivery.tampered(&case.secrets), 401, "wrong")
                .await;
        }

        for expected in [Outcome::Processed, Outcome::Duplicate] {
            let answer = app.send(request()).await;
            assert_eq!(answer.outcome, Some(expected), "{header}");
        }
        let seen = &app.seen.all()[0];
        assert_eq!(seen.id(), "one", "{header}");
        assert_eq!(seen.event(), "thing", "{header}");
    }
}

#[tokio::test]
async fn timestamps_are_signed_and_checked_in_both_directions() {
    const TOLERANCE: Duration = Duration::from_secs(300);
    const TOO_FAR: Duration = Duration::from_secs(301);
    let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);

    for case in cases().into_iter().filter(|case| case.signs_time) {
        let receiver = Webhook::builder(at(&case.provider, now), case.secrets.clone());
        let app = App::new(receiver.all_events());
        let signed_at = |time| {
            let sender = at(&case.provider, time);
            case.delivery().provider(sender).signed(&case.secrets)
        };
        for stale in [now - TOO_FAR, now + TOO_FAR] {
            let request = signed_at(stale).map(|_| unreadable());
            app.refuses(request, 401, "too far from now").await;
        }

        let mut redated = signed_at(now - HOUR);
        for value in redated.headers_mut().values_mut() {
            let text = value.to_str().unwrap().replace("1799996400", "1800000000");
            *value = text.parse().unwrap();
        }
        app.refuses(redated, 401, "wrong").await;
        if case.header == "webhook-signature" {
            let renamed = signed_at(now).with("webhook-id", "two");
            app.refuses(renamed, 401, "wrong").await;
        }

        // A retry is signed anew, and is still the same delivery.
        let first = app.send(signed_at(now - TOLERANCE)).await;
        assert_eq!(first.outcome, Some(Outcome::Processed));
        let retry = app.send(signed_at(now + TOLERANCE)).await;
        assert_eq!(retry.outcome, Some(Outcome::Duplicate));
    }
}

#[tokio::test]
async fn one_right_signature_among_several_is_enough() {
    for (name, more) in [
        ("stripe", format!(",v1={0},v0={0}", "0".repeat(64))),
        ("svix", format!(" v1,{}= v1a,abcd", "A".repeat(43))),
    ] {
        let case = case(name);
        let request = case.delivery().signed(&case.secrets);
        let header = format!("{}{more}", request.headers()[case.header].to_str().unwrap());
        let answer = case.app().send(request.with(case.header, header)).await;
        assert_eq!(answer.status, 200);
    }
}

/// Fragments of JSON, forms and signature headers, in any order.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &[&[u8]] = &[
        b"{",
        b"}",
        b"\"",
        b"\\",
        b":",
        b",",
        b"[",
        b"payload=",
        b"%7B",
        b"%",
        b"=",
        b"\xff",
        b"\xef\xbb\xbf",
        b"\"type\":\"x\"",
        b"v1,",
        b"v1=",
        b"t=",
        b"9",
        b" ",
    ];
    vec(select(PIECES), 0..8).prop_map(|pieces| pieces.concat())
}

fn noisy_body() -> impl Strategy<Value = Vec<u8>> {
    let in_braces = noise().prop_map(|noise| [b"{", &noise[..], b"}"].concat());
    prop_oneof![noise(), in_braces]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_header_or_signed_body_panics(
        case in select(cases()),
        body in noisy_body(),
        damage in proptest::option::of((any::<Index>(), noise())),
    ) {
        let mut request = case.delivery_of(body).signed(&case.secrets);
        if let Some((index, value)) = damage {
            let name = index.get(&Vec::from_iter(request.headers().keys())).to_string();
            request = request.with(&name, value);
        }
        let answer = block_on(async { case.app().send(request).await });
        prop_assert!(matches!(answer.status, 200 | 400 | 401), "{answer:?}");
    }

    #[test]
    fn no_edit_of_a_signature_header_lets_a_changed_body_pass(
        case in select(cases()).prop_filter("a token signs nothing", |case| case.signs_body),
        position: Index,
        removed in 0..8_usize,
        inserted in noise(),
    ) {
        let request = case.delivery().tampered(&case.secrets);
        let good = request.headers()[case.header].as_bytes();
        let (before, after) = good.split_at(position.index(good.len() + 1));
        let edited = [before, &inserted, after.get(removed..).unwrap_or_default()].concat();
        let request = request.with(case.header, edited);
        block_on(async { case.app().refuses(request, 401, "unauthorized").await });
    }
}
