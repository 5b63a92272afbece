//! Detects a payload that is sent under another event's name.
//!
//! The event header is not signed, so whoever has captured a body can change it. A full table of
//! each event's keys would go stale and refuse real deliveries. These rules therefore look only
//! for keys that mark a body as another event's, and let unknown events, actions and keys pass.

use crate::delivery::json::Document;

/// The keys that name the subject of each event that has a `deleted` action.
const DELETABLE_SUBJECTS: [&str; 18] = [
    "comment",
    "definition",
    "discussion",
    "hook",
    "issue",
    "key",
    "label",
    "milestone",
    "project",
    "project_card",
    "project_column",
    "projects_v2",
    "projects_v2_item",
    "projects_v2_status_update",
    "release",
    "repository_ruleset",
    "rule",
    "starred_at",
];

/// Whether the payload belongs to an event other than `event`.
pub(super) fn contradicts(event: &str, action: Option<&str>, payload: &Document) -> bool {
    // The caller of a repository dispatch picks its action, so it could pass for almost anything.
    if payload.has("client_payload") {
        return event != "repository_dispatch";
    }
    if payload.has("zen") && payload.has("hook_id") {
        return event != "ping";
    }

    let is_deletion = action == Some("deleted");
    // A missing key counts only in a deletion, or in a body that is about something else.
    let lacks = |own_key: &str| {
        !payload.has(own_key)
            && (is_deletion || has_subject(payload) || payload.has_any(&["commits", "ref_type"]))
    };
    match event {
        "push" => payload.has("ref_type") || lacks("ref"),
        "create" => {
            let is_delete_event = payload.has("pusher_type") && !payload.has("master_branch");
            is_delete_event || payload.has("commits") || lacks("ref")
        }
        "delete" => payload.has_any(&["commits", "master_branch", "workflow"]) || lacks("ref"),
        "issues" => payload.has("comment") || lacks("issue"),
        "issue_comment" => lacks("issue") || lacks("comment"),
        "discussion" => payload.has("comment") || lacks("discussion"),
        "pull_request" => {
            payload.has_any(&["comment", "review", "thread"]) || lacks("pull_request")
        }
        "release" => lacks("release"),
        "repository_dispatch" => lacks("client_payload"),
        "repository" => has_subject(payload) || lacks("repository"),
        "organization" => {
            let deletes_something_else =
                is_deletion && (is_about_repository(payload) || is_about_installation(payload));
            deletes_something_else || has_subject(payload) || lacks("organization")
        }
        "installation" => has_subject(payload) || (is_deletion && !is_about_installation(payload)),
        _ => false,
    }
}

/// Whether the payload is about something within a repository or organization, such as an issue.
fn has_subject(payload: &Document) -> bool {
    payload.has_any(&DELETABLE_SUBJECTS) || payload.has_any(&["team", "pull_request"])
}

fn is_about_repository(payload: &Document) -> bool {
    payload.get("repository").get("id").exists()
}

/// Events about anything else carry only the installation's id, and not its account.
fn is_about_installation(payload: &Document) -> bool {
    payload.get("installation").get("account").exists()
}
