use std::time::{SystemTime, UNIX_EPOCH};

use tower_webhook::provider::{CustomHmac, Encoding, Location};
use tower_webhook::verify::verify_signature;

use crate::support::*;

const KEY: &str = "whsec_c2VjcmV0IGZvciB0ZXN0cw==";

/// A sender, its secret, its signature's header, and whether it signs the body and a timestamp.
struct Case {
    provider: Provider,
    secrets: Secrets,
    header: &'static str,
    signs_body: bool,
    signs_time: bool,
}

fn custom() -> CustomHmac {
    CustomHmac::new("acme", "X-Acme-Signature")
        .prefix("v=")
        .encoding(Encoding::Base64)
}

fn cases() -> Vec<Case> {
    let named = [
        ("github", "x-hub-signature-256", false),
        ("gitea", "x-gitea-signature", false),
        ("forgejo", "x-forgejo-signature", false),
        ("gitlab", "webhook-signature", true),
        ("bitbucket-cloud", "x-hub-signature", false),
        ("bitbucket-data-center", "x-hub-signature", false),
        ("standard-webhooks", "webhook-signature", true),
        ("svix", "svix-signature", true),
        ("stripe", "stripe-signature", true),
        ("slack", "x-slack-signature", true),
        ("shopify", "x-shopify-hmac-sha256", false),
    ];
    let case = |provider, header, signs_time| Case {
        provider,
        secrets: Secrets::new(KEY).unwrap(),
        header,
        signs_body: true,
        signs_time,
    };
    let mut cases: Vec<_> = named
        .map(|(name, header, signs_time)| case(name.parse().unwrap(), header, signs_time))
        .into();
    cases.push(Case {
        secrets: secrets(),
        signs_body: false,
        ..case(Provider::gitlab(), "x-gitlab-token", false)
    });
    let acme = Provider::custom(
        custom()
            .id(Location::field("id"))
            .event(Location::header("x-acme-event")),
    )
    .unwrap();
    cases.push(case(acme, "x-acme-signature", false));
    cases
}

impl Case {
    /// Its id and event stand wherever any sender keeps them.
    fn delivery(&self) -> TestDelivery {
        event(
            "thing",
            json!({"id": "one", "event_id": "one", "type": "thing"}),
        )
        .id("one")
        .provider(self.provider.clone())
    }

    fn app(&self) -> App {
        App::new(Webhook::builder(self.provider.clone(), self.secrets.clone()).all_events())
    }
}

fn at(provider: Provider, time: SystemTime) -> Provider {
    provider.clock(move || time)
}

#[test]
fn published_vectors_verify() {
    const EVERYBODY: &str = "It's a Secret to Everybody";
    let command = "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c";
    let standard = "webhook-id: msg_p5jXN8AQM9LWM0D4loKWxJek\nwebhook-timestamp: 1614265330\nwebhook-signature: v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let slack = "x-slack-request-timestamp: 1531420618\nx-slack-signature: v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503";
    // From the documentation of GitHub, Atlassian and Slack, and the tests of Standard Webhooks and go-shopify.
    for (name, secret, body, headers, now) in [
        (
            "github",
            EVERYBODY,
            "Hello, World!",
            "x-hub-signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
            0,
        ),
        (
            "bitbucket-cloud",
            EVERYBODY,
            "Hello World!",
            "x-hub-signature: sha256=a4771c39fbe90f317c7824e83ddef3caae9cb3d976c214ace1f2937e133263c9",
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
        let headers = headers
            .lines()
            .map(|line| line.split_once(": ").unwrap())
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let (provider, secrets) = (
            at(name.parse().unwrap(), UNIX_EPOCH + Duration::from_secs(now)),
            Secrets::new(secret).unwrap(),
        );
        assert_eq!(
            verify_signature(&provider, &secrets, &headers, body),
            Ok("default"),
            "{name}"
        );
        assert!(
            verify_signature(&provider, &secrets, &headers, format!("{body} ")).is_err(),
            "{name}"
        );
    }
}

#[tokio::test]
async fn every_sender_refuses_the_same_tampering_and_runs_a_delivery_once() {
    for case in cases() {
        let (app, delivery, header) = (case.app(), case.delivery(), case.header);
        let request = || delivery.signed(&case.secrets);
        let good = request().headers()[header].to_str().unwrap().to_owned();
        let changed = format!(
            "{}{}{}",
            &good[..good.len() - 9],
            if good[good.len() - 9..].starts_with('a') {
                'b'
            } else {
                'a'
            },
            &good[good.len() - 8..]
        );
        app.refuses(
            request().without(header).map(|_| unreadable()),
            401,
            "missing",
        )
        .await;
        for tampered in [
            request().with(header, ""),
            request().adding(header, &good),
            request().with(header, &good[..good.len() - 2]),
            request().with(header, b"\xff"),
        ] {
            app.refuses(tampered.map(|_| unreadable()), 401, "unauthorized")
                .await;
        }
        app.refuses(request().with(header, changed), 401, "wrong")
            .await;
        app.refuses(
            delivery.signed(&Secrets::new("whsec_b3RoZXI=").unwrap()),
            401,
            "wrong",
        )
        .await;
        if case.signs_body {
            app.refuses(delivery.tampered(&case.secrets), 401, "wrong")
                .await;
        }

        assert_eq!(
            app.send(request()).await.outcome,
            Some(Outcome::Processed),
            "{header}"
        );
        assert_eq!(
            app.send(request()).await.outcome,
            Some(Outcome::Duplicate),
            "{header}"
        );
        assert_eq!(
            (app.seen.all()[0].id(), app.seen.all()[0].event()),
            ("one", "thing"),
            "{header}"
        );
    }
}

#[tokio::test]
async fn timestamps_are_signed_and_checked_in_both_directions() {
    let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    for case in cases().into_iter().filter(|case| case.signs_time) {
        let app = App::new(
            Webhook::builder(at(case.provider.clone(), now), case.secrets.clone()).all_events(),
        );
        let signed_at = |time| {
            case.delivery()
                .provider(at(case.provider.clone(), time))
                .signed(&case.secrets)
        };
        for stale in [now - ms(301_000), now + ms(301_000)] {
            app.refuses(
                signed_at(stale).map(|_| unreadable()),
                401,
                "too far from now",
            )
            .await;
        }
        let mut freshened = signed_at(now - HOUR);
        freshened.headers_mut().values_mut().for_each(|value| {
            *value = value
                .to_str()
                .unwrap()
                .replace("1799996400", "1800000000")
                .parse()
                .unwrap()
        });
        app.refuses(freshened, 401, "wrong").await;
        if case.header == "webhook-signature" {
            app.refuses(signed_at(now).with("webhook-id", "two"), 401, "wrong")
                .await;
        }
        // A retry is signed anew, and is still the same delivery.
        assert_eq!(
            app.send(signed_at(now - ms(300_000))).await.outcome,
            Some(Outcome::Processed)
        );
        assert_eq!(
            app.send(signed_at(now + ms(300_000))).await.outcome,
            Some(Outcome::Duplicate)
        );
    }
}

#[tokio::test]
async fn one_right_signature_among_several_is_enough() {
    for (name, more) in [
        ("stripe", format!(",v1={0},v0={0}", "0".repeat(64))),
        ("svix", format!(" v1,{}= v1a,abcd", "A".repeat(43))),
    ] {
        let case = cases()
            .into_iter()
            .find(|case| case.provider.name() == name)
            .unwrap();
        let request = case.delivery().signed(&case.secrets);
        let header = format!("{}{more}", request.headers()[case.header].to_str().unwrap());
        assert_eq!(
            case.app()
                .send(request.with(case.header, header))
                .await
                .status,
            200
        );
    }
}

#[tokio::test]
async fn no_header_or_body_panics_for_any_sender() {
    const PIECES: [&[u8]; 16] = [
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
        b"\"type\":\"x\"",
        b"v1,",
        b"t=",
        b"9",
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for case in cases() {
        let app = case.app();
        for _ in 0..300 {
            let mut noise = || {
                (0..rng.usize(..8))
                    .flat_map(|_| PIECES[rng.usize(..16)])
                    .copied()
                    .collect::<Vec<_>>()
            };
            let (body, value) = ([&b"{"[..], &noise(), b"}"].concat(), noise());
            let mut request =
                TestDelivery::new("thing", if rng.bool() { body } else { value.clone() })
                    .provider(case.provider.clone())
                    .signed(&case.secrets);
            if rng.bool() {
                let name = request
                    .headers()
                    .keys()
                    .nth(rng.usize(..request.headers().len()))
                    .unwrap()
                    .to_string();
                request = request.with(&name, value);
            }
            assert!(matches!(app.send(request).await.status, 200 | 400 | 401));
        }
    }
}

#[tokio::test]
async fn one_policy_works_on_every_forge() {
    let user =
        json!({"id": 2, "login": "dev", "name": "dev", "username": "dev", "account_id": "dev"});
    let like_github = json!({"repository": {"id": 1, "full_name": "acme/app", "owner": {"login": "acme"}}, "sender": user, "ref": "refs/heads/main"});
    let (project, cloud, center) = (
        json!({"id": 1, "path_with_namespace": "acme/app"}),
        json!({"full_name": "acme/app"}),
        json!({"slug": "app", "project": {"key": "acme"}}),
    );
    for (name, kind, payload) in [
        ("github", "push", like_github.clone()),
        ("gitea", "push", like_github.clone()),
        ("forgejo", "push", like_github),
        (
            "gitlab",
            "Push Hook",
            json!({"object_kind": "push", "project": project, "user_username": "dev", "ref": "refs/heads/main"}),
        ),
        (
            "gitlab",
            "merge_request",
            json!({"object_kind": "merge_request", "project": project, "user": user, "object_attributes": {"target_branch": "main"}}),
        ),
        (
            "bitbucket-cloud",
            "repo:push",
            json!({"repository": cloud, "actor": user, "push": {"changes": [{"new": null, "old": {"type": "branch", "name": "main"}}]}}),
        ),
        (
            "bitbucket-cloud",
            "pullrequest:created",
            json!({"repository": cloud, "actor": user, "pullrequest": {"destination": {"branch": {"name": "main"}}}}),
        ),
        (
            "bitbucket-data-center",
            "repo:refs_changed",
            json!({"repository": center, "actor": user, "changes": [{"refId": "refs/heads/main"}]}),
        ),
        (
            "bitbucket-data-center",
            "pr:opened",
            json!({"actor": user, "pullRequest": {"toRef": {"id": "refs/heads/main", "repository": center}}}),
        ),
    ] {
        let provider: Provider = name.parse().unwrap();
        let app = App::new(
            Webhook::builder(provider.clone(), secrets())
                .events([kind])
                .repositories(["acme/app"])
                .owners(["acme"])
                .senders(["dev"])
                .refs(["main"]),
        );
        let with = |from: &str, to: &str| {
            TestDelivery::new(kind, payload.to_string().replace(from, to))
                .provider(provider.clone())
        };
        for (from, cause) in [("app", "repository"), ("dev", "sender"), ("main", "ref")] {
            app.refuses(with(from, "other").signed(&secrets()), 403, cause)
                .await;
        }
        assert_eq!(
            app.outcome(&with("", "")).await,
            Outcome::Processed,
            "{name} {kind}"
        );
    }
}

#[tokio::test]
async fn an_event_in_the_signed_body_wins_over_the_header() {
    for (name, key) in [
        ("gitlab", "object_kind"),
        ("bitbucket-data-center", "eventKey"),
    ] {
        assert_eq!(
            event("header", json!({key: "body"}))
                .provider(name.parse().unwrap())
                .delivery()
                .event(),
            "body"
        );
    }
}

#[tokio::test]
async fn gitea_signs_the_json_inside_a_form() {
    let (app, delivery) = (
        App::new(Webhook::builder(Provider::gitea(), secrets()).all_events()),
        push(1).provider(Provider::gitea()),
    );
    let form = delivery.clone().form().signed(&secrets());
    assert_eq!(
        form.headers()["x-gitea-signature"],
        delivery.signed(&secrets()).headers()["x-gitea-signature"]
    );
    assert_eq!(app.send(form).await.outcome, Some(Outcome::Processed));
    assert_eq!(
        app.outcome(&delivery.id("a manual replay")).await,
        Outcome::Replay
    );
}

#[tokio::test]
async fn gitlab_with_both_tokens_or_no_id() {
    let (app, delivery) = (
        App::new(Webhook::builder(Provider::gitlab(), secrets()).all_events()),
        push(1).provider(Provider::gitlab()),
    );
    assert_eq!(
        app.send(
            delivery
                .signed(&Secrets::new(KEY).unwrap())
                .with("x-gitlab-token", SECRET)
        )
        .await
        .status,
        200
    );
    for (uuid, expected) in [
        ("a", Outcome::Processed),
        ("a", Outcome::Duplicate),
        ("b", Outcome::Processed),
    ] {
        assert_eq!(
            app.send(
                delivery
                    .signed(&secrets())
                    .without("idempotency-key")
                    .with("x-gitlab-event-uuid", uuid)
            )
            .await
            .outcome,
            Some(expected)
        );
    }
}

#[tokio::test]
async fn slack_gets_its_challenge_back_only_after_verification_and_commands_become_json() {
    let app = App::new(
        Webhook::builder(Provider::slack(), secrets())
            .events(["slash_command.deploy", "app_mention"]),
    );
    let slack = |body: &'static str| TestDelivery::new("unused", body).provider(Provider::slack());
    let challenge = slack(r#"{"type":"url_verification","challenge":"abc123"}"#);
    assert_eq!(app.send(challenge.signed(&secrets())).await.text, "abc123");
    assert!(
        !app.send(challenge.tampered(&secrets()))
            .await
            .text
            .contains("abc123")
    );

    let command = slack("command=%2Fdeploy&text=a+b%26c&trigger_id=1");
    assert_eq!(
        [app.outcome(&command).await, app.outcome(&command).await],
        [Outcome::Processed, Outcome::Duplicate]
    );
    assert_eq!(app.seen.all()[0].json::<Value>().unwrap()["text"], "a b&c");
    assert_eq!(
        app.outcome(&slack(
            r#"{"type":"event_callback","event_id":"Ev1","event":{"type":"app_mention"}}"#
        ))
        .await,
        Outcome::Processed
    );
}

#[tokio::test]
async fn a_custom_sender_without_an_id_loses_no_honest_repeat() {
    let provider = Provider::custom(custom()).unwrap();
    let (app, delivery) = (
        App::new(Webhook::builder(provider.clone(), secrets()).all_events()),
        push(1).provider(provider),
    );
    assert_eq!(
        [app.outcome(&delivery).await, app.outcome(&delivery).await],
        [Outcome::Processed; 2]
    );
    assert!(Provider::custom(CustomHmac::new("acme", "no header")).is_err());
}

#[tokio::test]
async fn all_senders_share_one_inbox_without_their_ids_colliding() {
    let (inbox, seen) = (Inbox::new("test", MemoryInbox::new()), Seen::default());
    let cases: Vec<_> = cases().into_iter().filter(|case| case.signs_body).collect();
    for case in &cases {
        let receiver = Webhook::builder(case.provider.clone(), case.secrets.clone())
            .all_events()
            .inbox(&inbox)
            .unwrap();
        assert_eq!(
            answer(receiver, case.delivery().signed(&case.secrets))
                .await
                .status,
            202
        );
    }
    inbox
        .worker(seen.succeeding())
        .concurrency(1)
        .drain()
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(seen.all().iter().map(|delivery| delivery.provider().name())),
        Vec::from_iter(cases.iter().map(|case| case.provider.name()))
    );
}
