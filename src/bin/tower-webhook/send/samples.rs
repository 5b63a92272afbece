//! Small sample payloads in each sender's format.

use serde_json::{Value, json};

const REPOSITORY_ID: u64 = 1296269;

pub struct Sample<'a> {
    /// The event's name as the sender gives it, which for some senders is without the action.
    pub event: &'a str,
    pub payload: Value,
}

impl<'a> Sample<'a> {
    /// Returns a sample for `name`, which is `event` or `event.action`.
    pub fn new(provider: &str, name: &'a str, id: Option<&str>) -> Self {
        // A random number in each payload keeps a receiver from taking it for a replay.
        let number = fastrand::u32(1..1 << 31);
        let id = match id {
            Some(id) => id.to_owned(),
            None => format!("evt_{number}"),
        };
        let (event, action) = match name.split_once('.') {
            Some((event, action)) => (event, Some(action)),
            None => (name, None),
        };

        let (event, payload) = match provider {
            "github" | "gitea" | "forgejo" => (event, github(event, action, number)),
            "gitlab" => (event, gitlab(event, action, number)),
            "slack" => (event, slack(event, action, &id)),
            "bitbucket-cloud" => (name, bitbucket_cloud(number)),
            "bitbucket-data-center" => (name, bitbucket_data_center(name, number)),
            _ => (name, generic(name, &id, number)),
        };
        Self { event, payload }
    }
}

fn github(event: &str, action: Option<&str>, number: u32) -> Value {
    let mut payload = github_event(event, number);
    if let Some(action) = action {
        payload["action"] = action.into();
    }
    payload["repository"] = json!({
        "id": REPOSITORY_ID,
        "name": "app",
        "full_name": "acme/app",
        "owner": { "id": 1, "login": "acme" },
    });
    payload["sender"] = github_user();
    payload
}

/// Returns the fields that are particular to one event, with its most common action.
fn github_event(event: &str, number: u32) -> Value {
    let user = github_user();
    let comment = json!({ "id": number, "body": "A test", "user": user });
    let commit = json!({ "id": sha(number), "message": "A test" });
    let issue = json!({
        "id": number,
        "number": 1,
        "title": "A test",
        "state": "open",
        "user": user,
    });
    let mut pull_request = issue.clone();
    pull_request["head"] = json!({ "ref": "feature", "sha": sha(number) });
    pull_request["base"] = json!({ "ref": "main", "sha": sha(0) });

    match event {
        "ping" => json!({ "zen": "This is a test.", "hook_id": number }),
        "push" => json!({
            "ref": "refs/heads/main",
            "before": sha(0),
            "after": sha(number),
            "commits": [commit],
            "head_commit": commit,
        }),
        "create" => json!({ "ref": "feature", "ref_type": "branch", "master_branch": "main" }),
        "delete" => json!({ "ref": "feature", "ref_type": "branch", "pusher_type": "user" }),
        "issues" => json!({ "action": "opened", "issue": issue }),
        "issue_comment" => json!({ "action": "created", "issue": issue, "comment": comment }),
        "pull_request" => json!({ "action": "opened", "number": 1, "pull_request": pull_request }),
        "pull_request_review" => json!({
            "action": "submitted",
            "pull_request": pull_request,
            "review": { "id": number, "state": "approved" },
        }),
        "pull_request_review_comment" => json!({
            "action": "created",
            "pull_request": pull_request,
            "comment": comment,
        }),
        "release" => json!({
            "action": "published",
            "release": { "id": number, "tag_name": "v1.0.0" },
        }),
        "check_run" | "check_suite" | "workflow_job" | "workflow_run" => json!({
            "action": "completed",
            event: {
                "id": number,
                "name": "CI",
                "head_sha": sha(number),
                "head_branch": "main",
                "status": "completed",
                "conclusion": "success",
            },
        }),
        _ => json!({ "id": number }),
    }
}

fn github_user() -> Value {
    json!({ "id": 2, "login": "test-user", "type": "User" })
}

fn gitlab(event: &str, action: Option<&str>, number: u32) -> Value {
    let mut payload = json!({
        "ref": "refs/heads/main",
        "project": { "id": REPOSITORY_ID, "path_with_namespace": "acme/app" },
        "user": { "id": 2, "username": "test-user" },
        "object_attributes": { "id": number, "action": action, "target_branch": "main" },
    });
    // A name such as `Push Hook` belongs in the header only.
    if !event.contains(' ') {
        payload["object_kind"] = event.into();
    }
    payload
}

fn slack(event: &str, subtype: Option<&str>, id: &str) -> Value {
    if event == "url_verification" {
        return json!({ "type": event, "challenge": id });
    }
    json!({
        "type": "event_callback",
        "event_id": id,
        "event": { "type": event, "subtype": subtype, "text": "A test" },
    })
}

fn bitbucket_cloud(number: u32) -> Value {
    let branch = json!({ "type": "branch", "name": "main", "target": { "hash": sha(number) } });
    json!({
        "repository": { "full_name": "acme/app" },
        "actor": { "account_id": "test-user" },
        "push": { "changes": [{ "new": branch }] },
    })
}

fn bitbucket_data_center(event: &str, number: u32) -> Value {
    json!({
        "eventKey": event,
        "repository": { "id": REPOSITORY_ID, "slug": "app", "project": { "id": 1, "key": "ACME" } },
        "actor": { "id": 2, "name": "test-user" },
        "changes": [{ "refId": "refs/heads/main", "toHash": sha(number) }],
    })
}

/// Returns a payload in Stripe's shape, which suits the remaining senders too.
fn generic(event: &str, id: &str, number: u32) -> Value {
    json!({ "id": id, "object": "event", "type": event, "data": { "object": { "id": number } } })
}

/// Returns 40 hex digits that look like the id of a commit.
fn sha(number: u32) -> String {
    format!("{number:08x}").repeat(5)
}
