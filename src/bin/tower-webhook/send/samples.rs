//! Small payloads in each sender's shape. Each holds a random number, so two are never replays of each other.

use serde_json::{Value, json};

pub struct Sample<'a> {
    /// The event without its action.
    pub event: &'a str,
    pub payload: Value,
}

pub fn of<'a>(provider: &str, pattern: &'a str, id: Option<&str>) -> Sample<'a> {
    let number = fastrand::u32(1..1 << 31);
    let id = id.map_or_else(|| format!("evt_{number}"), str::to_owned);
    let (event, action) = pattern
        .split_once('.')
        .map_or((pattern, None), |(event, action)| (event, Some(action)));
    let (event, payload) = match provider {
        "github" | "gitea" | "forgejo" => (event, github(event, action, number)),
        "gitlab" => {
            let mut payload = json!({
                "ref": "refs/heads/main",
                "project": { "id": 1296269, "path_with_namespace": "acme/app" },
                "user": { "id": 2, "username": "test-user" },
                "object_attributes": { "id": number, "action": action, "target_branch": "main" },
            });
            // `Push Hook` names it in the header alone.
            if !event.contains(' ') {
                payload["object_kind"] = event.into();
            }
            (event, payload)
        }
        "bitbucket-cloud" => {
            let change = json!({ "new": { "type": "branch", "name": "main", "target": { "hash": sha(number) } } });
            (
                pattern,
                json!({ "repository": { "full_name": "acme/app" }, "actor": { "account_id": "test-user" }, "push": { "changes": [change] } }),
            )
        }
        "bitbucket-data-center" => {
            let repository =
                json!({ "id": 1296269, "slug": "app", "project": { "id": 1, "key": "ACME" } });
            let change = json!({ "refId": "refs/heads/main", "toHash": sha(number) });
            (
                pattern,
                json!({ "eventKey": pattern, "repository": repository, "actor": { "id": 2, "name": "test-user" }, "changes": [change] }),
            )
        }
        "slack" if event == "url_verification" => {
            (event, json!({ "type": event, "challenge": id }))
        }
        "slack" => (
            event,
            json!({ "type": "event_callback", "event_id": id, "event": { "type": event, "subtype": action, "text": "A test" } }),
        ),
        _ => (
            pattern,
            json!({ "id": id, "object": "event", "type": pattern, "data": { "object": { "id": number } } }),
        ),
    };
    Sample { event, payload }
}

fn github(event: &str, action: Option<&str>, number: u32) -> Value {
    let user = json!({ "id": 2, "login": "test-user", "type": "User" });
    let issue =
        json!({ "id": number, "number": 1, "title": "A test", "state": "open", "user": user });
    let (head, base) = (
        json!({ "ref": "feature", "sha": sha(number) }),
        json!({ "ref": "main", "sha": sha(0) }),
    );
    let pull_request = json!({ "id": number, "number": 1, "title": "A test", "state": "open", "user": user, "head": head, "base": base });
    let comment = json!({ "id": number, "body": "A test", "user": user });
    let run = json!({ "id": number, "name": "CI", "head_sha": sha(number), "head_branch": "main", "status": "completed", "conclusion": "success" });
    let commit = json!({ "id": sha(number), "message": "A test" });
    let (default_action, mut payload) = match event {
        "ping" => (None, json!({ "zen": "This is a test.", "hook_id": number })),
        "push" => (
            None,
            json!({ "ref": "refs/heads/main", "before": sha(0), "after": sha(number), "commits": [commit], "head_commit": commit }),
        ),
        "create" => (
            None,
            json!({ "ref": "feature", "ref_type": "branch", "master_branch": "main" }),
        ),
        "delete" => (
            None,
            json!({ "ref": "feature", "ref_type": "branch", "pusher_type": "user" }),
        ),
        "issues" => (Some("opened"), json!({ "issue": issue })),
        "issue_comment" => (
            Some("created"),
            json!({ "issue": issue, "comment": comment }),
        ),
        "pull_request" => (
            Some("opened"),
            json!({ "number": 1, "pull_request": pull_request }),
        ),
        "pull_request_review" => (
            Some("submitted"),
            json!({ "pull_request": pull_request, "review": { "id": number, "state": "approved" } }),
        ),
        "pull_request_review_comment" => (
            Some("created"),
            json!({ "pull_request": pull_request, "comment": comment }),
        ),
        "release" => (
            Some("published"),
            json!({ "release": { "id": number, "tag_name": "v1.0.0" } }),
        ),
        "check_run" | "check_suite" | "workflow_job" | "workflow_run" => {
            (Some("completed"), json!({ event: run }))
        }
        _ => (None, json!({ "id": number })),
    };
    if let Some(action) = action.or(default_action) {
        payload["action"] = action.into();
    }
    payload["repository"] = json!({ "id": 1296269, "name": "app", "full_name": "acme/app", "owner": { "id": 1, "login": "acme" } });
    payload["sender"] = user;
    payload
}

fn sha(number: u32) -> String {
    format!("{number:08x}").repeat(5)
}
