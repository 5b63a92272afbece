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
        app.refuses(
            event(name, json!({"action": action})).signed(&secrets()),
            200,
            "ignored",
        )
        .await;
    }
    assert_eq!(app.outcome(&push(1)).await, Outcome::Processed);
    assert_eq!(
        app.outcome(&event(
            "pull_request",
            json!({"number": 1, "action": "opened"})
        ))
        .await,
        Outcome::Processed
    );
}

#[tokio::test]
async fn a_listed_action_cannot_be_claimed_through_the_event_header() {
    let app = App::new(Webhook::github(secrets()).events(["pull_request.opened"]));
    app.refuses(
        event("pull_request.opened", json!({"action": "closed"})).signed(&secrets()),
        400,
        "event name",
    )
    .await;
}

#[tokio::test]
async fn an_organizations_ping_is_answered_under_a_repository_allowlist() {
    let app = App::new(
        Webhook::github(secrets())
            .events(["push"])
            .repositories(["acme/app"]),
    );
    app.refuses(
        event(
            "ping",
            json!({"zen": "x", "hook_id": 1, "organization": {"id": 1}}),
        )
        .signed(&secrets()),
        200,
        "ping",
    )
    .await;
}

#[tokio::test]
async fn what_is_new_or_missing_passes() {
    let app = App::new(github());
    app.outcome(&event(
        "not_yet_invented",
        json!({"sender": null, "action": "a\0b"}),
    ))
    .await;
    app.outcome(&event(
        "issues",
        json!({"issue": {}, "action": "new_action", "new_key": 1, "repository": {"id": 9007199254740993_u64}}),
    ))
    .await;
    let seen = app.seen.all();
    assert_eq!(
        (seen[0].action(), seen[0].sender(), seen[0].repository()),
        (Some("a\0b"), None, None)
    );
    assert_eq!(seen[1].repository().unwrap().id(), Some(9007199254740993));
}

#[tokio::test]
async fn a_body_sent_under_another_events_name_is_refused() {
    let (app, repository, lite) = (App::new(github()), json!({"id": 1}), json!({"id": 2}));
    let create = json!({"ref": "main", "ref_type": "branch", "master_branch": "main", "pusher_type": "user"});
    let deleted = |key: &str| json!({"action": "deleted", key: {"id": 3}, "repository": repository, "organization": lite, "installation": lite});
    let mut comment_deleted = deleted("comment");
    comment_deleted["issue"] = json!({});
    let deletions = ["issues", "repository", "organization", "installation"];
    for (own, body, others) in [
        ("create", create, &["delete", "push"][..]),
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
        ("label", deleted("label"), &deletions),
        ("star", deleted("starred_at"), &deletions),
        ("issue_comment", comment_deleted, &deletions),
        (
            "repository",
            deleted("changes"),
            &["issues", "organization", "installation"],
        ),
        (
            "organization",
            json!({"action": "deleted", "organization": lite, "installation": lite}),
            &["issues", "repository", "installation"],
        ),
        (
            "installation",
            json!({"action": "deleted", "organization": lite, "installation": {"account": lite}}),
            &["issues", "repository", "organization"],
        ),
        (
            "repository_dispatch",
            json!({"action": "closed", "client_payload": null}),
            &["pull_request", "issues", "anything"],
        ),
    ] {
        assert_eq!(
            app.outcome(&event(own, body.clone())).await,
            Outcome::Processed,
            "{own}"
        );
        for other in others {
            app.refuses(
                event(other, body.clone()).signed(&secrets()),
                400,
                "another event",
            )
            .await;
        }
    }
}

#[tokio::test]
async fn the_builder_insists_on_each_choice_and_warns_of_unknown_names() {
    let error = |builder: WebhookBuilder| builder.build().unwrap_err().to_string();
    assert!(error(Webhook::github(secrets()).without_dedupe()).contains("all_events"));
    assert!(error(github()).contains("without_dedupe"));
    assert!(error(github().dedupe(" ", MemoryStore::new())).contains("name"));
    for (list, cause) in [
        (&[][..], "empty"),
        (&[""], "blank"),
        (&["issues.*"], "no wildcards"),
        (&["push,issues"], "comma"),
    ] {
        assert!(error(Webhook::github(secrets()).events(list).without_dedupe()).contains(cause));
    }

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
    assert!(
        logs.lines().count() == 2
            && logs.contains("\"pull-request\"")
            && logs.contains("\"issues.open\""),
        "{logs}"
    );
}

#[tokio::test]
async fn a_pattern_covers_the_dotted_names_below_it() {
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
