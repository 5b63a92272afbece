//! What differs between senders: their payloads, ids and handshakes.

use super::*;

/// For each forge, an event about the branch `main` of `acme/app`, caused by `dev`.
fn forge_events() -> Vec<(&'static str, &'static str, Value)> {
    let user = json!({
        "id": 2, "login": "dev", "name": "dev", "username": "dev", "account_id": "dev",
    });
    let github_push = json!({
        "repository": {"id": 1, "full_name": "acme/app", "owner": {"login": "acme"}},
        "sender": user,
        "ref": "refs/heads/main",
    });

    let project = json!({"id": 1, "path_with_namespace": "acme/app"});
    let gitlab_push = json!({
        "object_kind": "push",
        "project": project,
        "user_username": "dev",
        "ref": "refs/heads/main",
    });
    let merge_request = json!({
        "object_kind": "merge_request",
        "project": project,
        "user": user,
        "object_attributes": {"target_branch": "main"},
    });

    let cloud_push = json!({
        "repository": {"full_name": "acme/app"},
        "actor": user,
        "push": {"changes": [{"new": null, "old": {"type": "branch", "name": "main"}}]},
    });
    let cloud_pull = json!({
        "repository": {"full_name": "acme/app"},
        "actor": user,
        "pullrequest": {"destination": {"branch": {"name": "main"}}},
    });

    let repository = json!({"slug": "app", "project": {"key": "acme"}});
    let center_push = json!({
        "repository": repository,
        "actor": user,
        "changes": [{"refId": "refs/heads/main"}],
    });
    let center_pull = json!({
        "actor": user,
        "pullRequest": {"toRef": {"id": "refs/heads/main", "repository": repository}},
    });

    vec![
        ("github", "push", github_push.clone()),
        ("gitea", "push", github_push.clone()),
        ("forgejo", "push", github_push),
        ("gitlab", "Push Hook", gitlab_push),
        ("gitlab", "merge_request", merge_request),
        ("bitbucket-cloud", "repo:push", cloud_push),
        ("bitbucket-cloud", "pullrequest:created", cloud_pull),
        ("bitbucket-data-center", "repo:refs_changed", center_push),
        ("bitbucket-data-center", "pr:opened", center_pull),
    ]
}

fn app_for(provider: Provider) -> App {
    App::new(Webhook::builder(provider, secrets()).all_events())
}

#[tokio::test]
async fn one_policy_works_on_every_forge() {
    for (name, event, payload) in forge_events() {
        let provider: Provider = name.parse().unwrap();
        let builder = Webhook::builder(provider.clone(), secrets())
            .events([event])
            .repositories(["acme/app"])
            .owners(["acme"])
            .senders(["dev"])
            .refs(["main"]);
        let app = App::new(builder);
        let delivery = |payload| TestDelivery::new(event, payload).provider(provider.clone());

        for (allowed, cause) in [("app", "repository"), ("dev", "sender"), ("main", "ref")] {
            let denied = delivery(payload.to_string().replace(allowed, "other"));
            app.refuses(denied.signed(&secrets()), 403, cause).await;
        }
        let outcome = app.outcome(&delivery(payload.to_string())).await;
        assert_eq!(outcome, Outcome::Processed, "{name} {event}");
    }
}

#[test]
fn an_event_in_the_signed_body_wins_over_the_header() {
    for (name, key) in [
        ("gitlab", "object_kind"),
        ("bitbucket-data-center", "eventKey"),
    ] {
        let sent = event("header", json!({key: "body"})).provider(name.parse().unwrap());
        assert_eq!(sent.delivery().event(), "body");
    }
}

#[tokio::test]
async fn gitea_signs_the_json_inside_a_form() {
    const HEADER: &str = "x-gitea-signature";
    let app = app_for(Provider::gitea());
    let delivery = push(1).provider(Provider::gitea());
    let json = delivery.signed(&secrets());
    let form = delivery.clone().form().signed(&secrets());
    assert_eq!(form.headers()[HEADER], json.headers()[HEADER]);

    assert_eq!(app.send(form).await.outcome, Some(Outcome::Processed));
    let replayed = delivery.id("a manual replay");
    assert_eq!(app.outcome(&replayed).await, Outcome::Replay);
}

#[tokio::test]
async fn gitlab_passes_on_its_secret_token_when_it_also_signs_with_an_unknown_key() {
    let signed = push(1)
        .provider(Provider::gitlab())
        .signed(&Secrets::new(KEY).unwrap());
    let request = signed.with("x-gitlab-token", SECRET);
    assert_eq!(app_for(Provider::gitlab()).send(request).await.status, 200);
}

#[tokio::test]
async fn gitlab_without_an_id_is_deduplicated_by_its_body_and_event_uuid() {
    let app = app_for(Provider::gitlab());
    let delivery = push(1).provider(Provider::gitlab());
    for (uuid, expected) in [
        ("a", Outcome::Processed),
        ("a", Outcome::Duplicate),
        ("b", Outcome::Processed),
    ] {
        let request = delivery
            .signed(&secrets())
            .without("idempotency-key")
            .with("x-gitlab-event-uuid", uuid);
        assert_eq!(app.send(request).await.outcome, Some(expected));
    }
}

#[tokio::test]
async fn slack_gets_its_challenge_back_only_after_verification_and_commands_become_json() {
    let builder = Webhook::builder(Provider::slack(), secrets());
    let app = App::new(builder.events(["slash_command.deploy", "app_mention"]));
    let slack = |body: &'static str| TestDelivery::new("unused", body).provider(Provider::slack());

    let challenge = slack(r#"{"type":"url_verification","challenge":"abc123"}"#);
    assert_eq!(app.send(challenge.signed(&secrets())).await.text, "abc123");
    let refused = app.send(challenge.tampered(&secrets())).await;
    assert!(!refused.text.contains("abc123"));

    let command = slack("command=%2Fdeploy&text=a+b%26c&trigger_id=1");
    assert_eq!(app.outcome(&command).await, Outcome::Processed);
    assert_eq!(app.outcome(&command).await, Outcome::Duplicate);
    assert_eq!(app.seen.all()[0].json::<Value>().unwrap()["text"], "a b&c");

    let mention = r#"{"type":"event_callback","event_id":"Ev1","event":{"type":"app_mention"}}"#;
    assert_eq!(app.outcome(&slack(mention)).await, Outcome::Processed);
}

#[tokio::test]
async fn a_custom_sender_without_an_id_loses_no_honest_repeat() {
    let provider = Provider::custom(custom()).unwrap();
    let app = app_for(provider.clone());
    let delivery = push(1).provider(provider);
    assert_eq!(app.outcome(&delivery).await, Outcome::Processed);
    assert_eq!(app.outcome(&delivery).await, Outcome::Processed);
}

#[test]
fn a_custom_sender_needs_valid_header_names() {
    assert!(Provider::custom(CustomHmac::new("acme", "no header")).is_err());
    assert!(Provider::custom(custom().id(Location::header("no header"))).is_err());
}

#[tokio::test]
async fn all_senders_share_one_inbox_without_their_ids_colliding() {
    let inbox = Inbox::new("test", MemoryInbox::new());
    let mut senders = Vec::new();
    for case in cases().into_iter().filter(|case| case.signs_body) {
        let receiver = case.builder().inbox(&inbox).unwrap();
        let request = case.delivery().signed(&case.secrets);
        assert_eq!(answer(receiver, request).await.status, 202);
        senders.push(case.provider.name().to_owned());
    }

    let seen = Seen::default();
    let worker = inbox.worker(seen.succeeding()).concurrency(1);
    worker.drain().await.unwrap();
    let deliveries = seen.all();
    let handled = deliveries.iter().map(|delivery| delivery.provider().name());
    assert_eq!(Vec::from_iter(handled), senders);
}
