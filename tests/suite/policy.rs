use crate::support::*;

async fn status(builder: WebhookBuilder, name: &str, payload: Value) -> u16 {
    let app = App::new(builder);
    let status = app
        .send(event(name, payload).signed(&secrets()))
        .await
        .status;
    assert_eq!(app.store.claims.load(SeqCst), usize::from(status == 200));
    status
}

#[tokio::test]
async fn repositories_match_by_id_or_by_whole_name_in_any_case() {
    let rule = || {
        github()
            .repositories(["acme/app"])
            .repositories([9007199254740993])
    };
    for (repository, expected) in [
        (json!({"id": 1, "full_name": "Acme/App"}), 200),
        (json!({"id": 1, "full_name": "acme/app-2"}), 403),
        (
            json!({"id": 9007199254740993_u64, "full_name": "re/named"}),
            200,
        ),
        (json!({"id": 9007199254740992_u64}), 403),
        (json!({"id": 1, "parent": {"full_name": "acme/app"}}), 403),
        (json!(null), 403),
    ] {
        assert_eq!(
            status(rule(), "star", json!({"repository": repository})).await,
            expected,
            "{repository}"
        );
    }
}

#[tokio::test]
async fn an_owner_or_installation_rule_covers_only_events_without_a_repository() {
    let (acme, other) = (
        json!({"id": 9, "login": "Acme"}),
        json!({"id": 8, "login": "other"}),
    );
    let rule = || github().repositories(["acme/app"]).owners(["acme"]);
    assert_eq!(
        status(
            rule(),
            "installation",
            json!({"installation": {"account": acme}})
        )
        .await,
        200
    );
    assert_eq!(
        status(rule(), "membership", json!({"organization": acme})).await,
        200
    );
    assert_eq!(
        status(rule(), "membership", json!({"organization": other})).await,
        403
    );
    assert_eq!(
        status(
            rule(),
            "star",
            json!({"repository": {"full_name": "acme/secret", "owner": acme}})
        )
        .await,
        403
    );

    let rule = || github().repositories(["acme/app"]).installations([5]);
    assert_eq!(
        status(rule(), "installation", json!({"installation": {"id": 5}})).await,
        200
    );
    assert_eq!(
        status(rule(), "installation", json!({"installation": {"id": 6}})).await,
        403
    );
}

#[tokio::test]
async fn refs_are_full_case_sensitive_and_never_a_forks_choice() {
    let rule = || github().refs(["main", "refs/tags/v*"]);
    let pull_request = |head: &str, base: &str| json!({"pull_request": {"head": {"ref": head}, "base": {"ref": base}}});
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
        assert_eq!(
            status(rule(), name, payload.clone()).await,
            expected,
            "{name} {payload}"
        );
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
        assert_eq!(
            status(github().senders(["bot"]), "star", payload).await,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_predicate_that_fails_or_hangs_never_lets_a_delivery_in() {
    let rule = || {
        github().allow_if(async |delivery: Delivery| match delivery.action() {
            Some("error") => Err("inner-error-text".into()),
            Some("hang") => std::future::pending().await,
            action => Ok(action == Some("yes")),
        })
    };
    for (action, expected) in [("yes", 200), ("no", 403), ("error", 503), ("hang", 503)] {
        assert_eq!(
            status(rule(), "custom", json!({"action": action})).await,
            expected
        );
    }
}

#[test]
fn a_rule_that_can_never_hold_fails_the_build() {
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
        (events(&["push"]).repositories([""; 0]), "empty"),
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
    events(&["installation", "ping"])
        .repositories([1])
        .owners(["acme"])
        .build()
        .unwrap();
}
