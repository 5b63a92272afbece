//! GitHub's objects, with only the fields that octocrab requires.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use tower_webhook::testing::TestDelivery;

const TIME: &str = "2020-01-01T00:00:00Z";

/// A new comment on a pull request. Each installation has one repository, with the same id.
pub fn commented(installation: u64, pull: u64, association: &str, body: &str) -> TestDelivery {
    let mut comment = comment("User", body);
    comment["author_association"] = association.into();
    let payload = json!({
        "action": "created",
        "issue": pull_request(pull),
        "comment": comment,
        "repository": { "id": installation, "full_name": format!("owner{installation}/app") },
        "installation": { "id": installation },
    });
    TestDelivery::new("issue_comment", payload.to_string())
}

pub fn comment(user_type: &str, body: &str) -> Value {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);

    let comment = json!({
        "id": NEXT_ID.fetch_add(1, Ordering::Relaxed),
        "node_id": "",
        "body": body,
        "user": user(user_type),
        "created_at": TIME,
    });
    with_links(comment, "url html_url")
}

fn pull_request(number: u64) -> Value {
    let issue = json!({
        "id": number,
        "node_id": "",
        "number": number,
        "state": "open",
        "title": "",
        "user": user("User"),
        "labels": [],
        "assignees": [],
        "locked": false,
        "comments": 1,
        "created_at": TIME,
        "updated_at": TIME,
        "pull_request": with_links(json!({}), "url html_url diff_url patch_url"),
    });
    let links = "url repository_url labels_url comments_url events_url html_url";
    with_links(issue, links)
}

fn user(user_type: &str) -> Value {
    let user = json!({
        "login": "acme",
        "id": 1,
        "node_id": "",
        "gravatar_id": "",
        "type": user_type,
        "site_admin": false,
    });
    let links = "avatar_url url html_url followers_url following_url gists_url starred_url \
                 subscriptions_url organizations_url repos_url events_url received_events_url";
    with_links(user, links)
}

fn with_links(mut object: Value, names: &str) -> Value {
    for name in names.split_whitespace() {
        object[name] = "https://example.invalid/".into();
    }
    object
}
