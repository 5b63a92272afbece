//! Filtering by event and action, and checking that a body belongs to the event that it claims.

use crate::support::*;

#[tokio::test]
async fn only_listed_events_and_actions_reach_the_handler() {
    let app = App::new(Webhook::github(secrets()).events(["push", "pull_request.opened"]));
    for (name, action) in [
        ("pull_request", "closed"),
        ("pull_request", "opened.x"),
        ("pull_request_review", "opened"),
        ("pus", "h"),
        ("issues", "opened"),
    ] {
        let unlisted = event(name, json!({"action": action}));
        app.refuses(unlisted.signed(&secrets()), 200, "ignored")
            .await;
    }

    assert_eq!(app.outcome(&push(1)).await, Outcome::Processed);
    let opened = event("pull_request", json!({"number": 1, "action": "opened"}));
    assert_eq!(app.outcome(&opened).await, Outcome::Processed);
}

#[tokio::test]
async fn a_pattern_matches_the_dotted_names_below_it() {
    let stripe = Webhook::builder(Provider::stripe(), secrets());
    let app = App::new(stripe.events(["customer.subscription", "invoice.payment"]));
    for (name, expected) in [
        ("customer.subscription.updated", Outcome::Processed),
        ("customer.subscription", Outcome::Processed),
        ("customer.created", Outcome::Ignored),
        ("customer", Outcome::Ignored),
        ("invoice.payment_failed", Outcome::Ignored),
    ] {
        let delivery = event(name, json!({"id": name, "type": name})).provider(Provider::stripe());
        assert_eq!(app.outcome(&delivery).await, expected, "{name}");
    }
}

#[tokio::test]
async fn an_action_cannot_be_forged_through_the_event_header() {
    let app = App::new(Webhook::github(secrets()).events(["pull_request.opened"]));
    let forged = event("pull_request.opened", json!({"action": "closed"}));
    app.refuses(forged.signed(&secrets()), 400, "event name")
        .await;
}

#[tokio::test]
async fn a_ping_from_an_organization_is_answered_despite_a_repository_allowlist() {
    let builder = Webhook::github(secrets())
        .events(["push"])
        .repositories(["acme/app"]);
    let app = App::new(builder);
    let payload = json!({"zen": "x", "hook_id": 1, "organization": {"id": 1}});
    let ping = event("ping", payload);
    app.refuses(ping.signed(&secrets()), 200, "ping").await;
}

#[tokio::test]
async fn an_unknown_event_with_missing_fields_is_accepted() {
    let app = App::new(github());
    let payload = json!({"sender": null, "action": "a\0b"});
    app.outcome(&event("not_yet_invented", payload)).await;

    let delivery = &app.seen.all()[0];
    assert_eq!(delivery.action(), Some("a\0b"));
    assert_eq!(delivery.sender(), None);
    assert_eq!(delivery.repository(), None);
}

#[tokio::test]
async fn a_known_event_with_a_new_action_a_new_key_and_a_large_id_is_accepted() {
    // The smallest integer that an `f64` cannot hold.
    const LARGE_ID: u64 = (1 << 53) + 1;

    let app = App::new(github());
    let payload = json!({
        "issue": {},
        "action": "new_action",
        "new_key": 1,
        "repository": {"id": LARGE_ID},
    });
    app.outcome(&event("issues", payload)).await;

    let delivery = &app.seen.all()[0];
    assert_eq!(delivery.repository().unwrap().id(), Some(LARGE_ID));
}

#[tokio::test]
async fn a_body_sent_under_the_name_of_another_event_is_refused() {
    let app = App::new(github());
    // These payloads differ only in the key that holds the deleted object.
    let deleted = |key: &str| {
        json!({
            "action": "deleted",
            key: {"id": 3},
            "repository": {"id": 1},
            "organization": {"id": 2},
            "installation": {"id": 2},
        })
    };
    let mut comment_deleted = deleted("comment");
    comment_deleted["issue"] = json!({});
    let other_deletions = ["issues", "repository", "organization", "installation"];

    for (true_name, payload, false_names) in [
        (
            "create",
            json!({
                "ref": "main",
                "ref_type": "branch",
                "master_branch": "main",
                "pusher_type": "user",
            }),
            &["delete", "push"][..],
        ),
        (
            "delete",
            json!({"ref": "main", "ref_type": "branch", "pusher_type": "user"}),
            &["create", "push"],
        ),
        (
            "push",
            json!({"ref": "refs/heads/main", "commits": []}),
            &["create", "delete", "issues"],
        ),
        ("label", deleted("label"), &other_deletions),
        ("star", deleted("starred_at"), &other_deletions),
        ("issue_comment", comment_deleted, &other_deletions),
        (
            "repository",
            deleted("changes"),
            &["issues", "organization", "installation"],
        ),
        (
            "organization",
            json!({"action": "deleted", "organization": {"id": 2}, "installation": {"id": 2}}),
            &["issues", "repository", "installation"],
        ),
        (
            "installation",
            json!({
                "action": "deleted",
                "organization": {"id": 2},
                "installation": {"account": {"id": 2}},
            }),
            &["issues", "repository", "organization"],
        ),
        (
            "repository_dispatch",
            json!({"action": "closed", "client_payload": null}),
            &["pull_request", "issues", "anything"],
        ),
    ] {
        let outcome = app.outcome(&event(true_name, payload.clone())).await;
        assert_eq!(outcome, Outcome::Processed, "{true_name}");
        for false_name in false_names {
            let renamed = event(false_name, payload.clone()).signed(&secrets());
            app.refuses(renamed, 400, "another event").await;
        }
    }
}

#[test]
fn the_builder_requires_a_choice_of_events() {
    assert_build_fails(Webhook::github(secrets()).without_dedupe(), "all_events");
}

#[test]
fn the_builder_requires_a_choice_of_deduplication() {
    assert_build_fails(github(), "without_dedupe");
}

#[test]
fn the_builder_rejects_a_blank_receiver_name() {
    assert_build_fails(github().dedupe(" ", MemoryStore::new()), "name");
}

#[test]
fn the_builder_rejects_an_invalid_event_list() {
    for (list, cause) in [
        (&[][..], "empty"),
        (&[""], "blank"),
        (&["issues.*"], "no wildcards"),
        (&["push,issues"], "comma"),
    ] {
        let builder = Webhook::github(secrets()).events(list).without_dedupe();
        assert_build_fails(builder, cause);
    }
}

#[test]
fn the_builder_warns_about_unknown_events_and_actions() {
    capture_logs();
    Webhook::github(secrets())
        .events([
            "push",
            "issues.opened",
            "repository_dispatch.mine",
            "pull-request",
            "issues.open",
        ])
        .without_dedupe()
        .build()
        .unwrap();

    let logs = logs();
    assert_eq!(logs.lines().count(), 2, "{logs}");
    assert!(logs.contains(r#""pull-request""#), "{logs}");
    assert!(logs.contains(r#""issues.open""#), "{logs}");
}

#[track_caller]
fn assert_build_fails(builder: WebhookBuilder, cause: &str) {
    let error = builder.build().unwrap_err().to_string();
    assert!(error.contains(cause), "expected {cause:?}: {error}");
}

#[tokio::test]
async fn an_unsigned_event_name_must_match_as_a_whole() {
    let custom = provider::CustomHmac::new("acme", "x-signature");
    let custom = custom.event(provider::Location::header("x-event"));
    for sender in [
        Provider::shopify(),
        Provider::bitbucket_cloud(),
        Provider::custom(custom).unwrap(),
    ] {
        let app = App::new(Webhook::builder(sender.clone(), secrets()).events(["orders"]));
        let named = |name| event(name, json!({})).provider(sender.clone());
        assert_eq!(app.outcome(&named("orders")).await, Outcome::Processed);
        assert_eq!(app.outcome(&named("orders.1")).await, Outcome::Ignored);
    }
}
