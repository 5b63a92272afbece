//! Authorization by repository, owner, installation, ref, sender and custom predicate.

use crate::support::*;

#[tokio::test]
async fn repositories_match_by_id_or_by_full_name_ignoring_case() {
    // As an `f64`, this id would equal the one before it.
    const LARGE_ID: u64 = (1 << 53) + 1;

    for (repository, expected) in [
        (json!({"id": 1, "full_name": "Acme/App"}), 200),
        (json!({"id": 1, "full_name": "acme/app-2"}), 403),
        (json!({"id": LARGE_ID, "full_name": "re/named"}), 200),
        (json!({"id": LARGE_ID - 1}), 403),
        (json!({"id": 1, "parent": {"full_name": "acme/app"}}), 403),
        (json!(null), 403),
    ] {
        let builder = github().repositories(["acme/app"]).repositories([LARGE_ID]);
        assert_status(builder, "star", json!({"repository": repository}), expected).await;
    }
}

#[tokio::test]
async fn beside_a_repository_rule_an_owner_rule_allows_only_events_without_a_repository() {
    let acme = json!({"id": 9, "login": "Acme"});
    let other = json!({"id": 8, "login": "other"});
    let unlisted_repository = json!({"full_name": "acme/secret", "owner": acme});
    for (name, payload, expected) in [
        (
            "installation",
            json!({"installation": {"account": acme}}),
            200,
        ),
        ("membership", json!({"organization": acme}), 200),
        ("membership", json!({"organization": other}), 403),
        ("star", json!({"repository": unlisted_repository}), 403),
    ] {
        let builder = github().repositories(["acme/app"]).owners(["acme"]);
        assert_status(builder, name, payload, expected).await;
    }
}

#[tokio::test]
async fn an_installation_rule_decides_events_without_a_repository() {
    for (installation, expected) in [(5, 200), (6, 403)] {
        let builder = github().repositories(["acme/app"]).installations([5]);
        let payload = json!({"installation": {"id": installation}});
        assert_status(builder, "installation", payload, expected).await;
    }
}

#[tokio::test]
async fn refs_match_exactly_and_never_by_a_branch_that_a_fork_can_name() {
    fn pull_request(head: &str, base: &str) -> Value {
        json!({"pull_request": {"head": {"ref": head}, "base": {"ref": base}}})
    }

    for (name, payload, expected) in [
        ("push", json!({"ref": "refs/heads/main"}), 200),
        ("push", json!({"ref": "refs/heads/Main"}), 403),
        ("push", json!({"ref": "refs/heads/main-2"}), 403),
        ("push", json!({"ref": "refs/tags/main"}), 403),
        ("create", json!({"ref": "v1", "ref_type": "tag"}), 200),
        ("create", json!({"ref": "v1", "ref_type": "branch"}), 403),
        (
            "merge_group",
            json!({"merge_group": {"base_ref": "refs/heads/main"}}),
            200,
        ),
        ("pull_request", pull_request("fix", "main"), 200),
        ("pull_request", pull_request("main", "old"), 403),
        (
            "workflow_run",
            json!({"workflow_run": {"head_branch": "main"}}),
            403,
        ),
    ] {
        let builder = github().refs(["main", "refs/tags/v*"]);
        assert_status(builder, name, payload, expected).await;
    }
}

#[tokio::test]
async fn a_sender_rule_denies_a_missing_sender() {
    for (payload, expected) in [
        (json!({"sender": {"login": "Bot"}}), 200),
        (json!({"sender": {"login": "x"}}), 403),
        (json!({"sender": null}), 403),
        (json!({}), 403),
    ] {
        assert_status(github().senders(["bot"]), "star", payload, expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_predicate_that_fails_or_hangs_never_lets_a_delivery_in() {
    let predicate = async |delivery: Delivery| match delivery.action() {
        Some("error") => Err("inner-error-text".into()),
        Some("hang") => std::future::pending().await,
        action => Ok(action == Some("yes")),
    };
    for (action, expected) in [("yes", 200), ("no", 403), ("error", 503), ("hang", 503)] {
        let builder = github().allow_if(predicate);
        assert_status(builder, "custom", json!({"action": action}), expected).await;
    }
}

#[test]
fn the_builder_rejects_a_rule_that_can_never_match() {
    let events = |events: &[&str]| Webhook::github(secrets()).events(events).without_dedupe();
    let sender = |provider| {
        Webhook::builder(provider, secrets())
            .all_events()
            .without_dedupe()
    };
    for (builder, cause) in [
        (
            events(&["push", "installation.created"]).repositories([1]),
            "`installation` names no",
        ),
        (events(&["issues"]).refs(["main"]), "`issues` names no"),
        (events(&["push"]).repositories(Vec::<&str>::new()), "empty"),
        (events(&["push"]).repositories(["app"]), "owner/name"),
        (events(&["push"]).repositories(["acme/*"]), "owner/name"),
        (
            sender(Provider::stripe()).repositories([1]),
            "stripe names no repository",
        ),
        (
            sender(Provider::gitea()).installations([1]),
            "gitea names no installation",
        ),
        (
            sender(Provider::bitbucket_cloud()).repositories([1]),
            "no numeric id",
        ),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_builder_accepts_events_without_a_repository_if_an_owner_rule_covers_them() {
    Webhook::github(secrets())
        .events(["installation", "ping"])
        .without_dedupe()
        .repositories([1])
        .owners(["acme"])
        .build()
        .unwrap();
}

/// Sends one event to a new receiver. Checks the status, and that only an allowed event reaches
/// the store.
async fn assert_status(builder: WebhookBuilder, name: &str, payload: Value, expected: u16) {
    let case = format!("{name} {payload}");
    let app = App::new(builder);
    let answer = app.send(event(name, payload).signed(&secrets())).await;
    assert_eq!(answer.status, expected, "{case}");

    let expected_claims = if expected == 200 { 1 } else { 0 };
    assert_eq!(app.store.claims.load(SeqCst), expected_claims, "{case}");
}
