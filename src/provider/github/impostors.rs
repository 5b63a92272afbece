//! The event header is unsigned, so a captured body can be sent under another event's name.
//!
//! A full table of keys would go stale and refuse real deliveries. These rules refuse a body only
//! for what marks it as another event's, and let unknown events, actions and keys pass.

use crate::delivery::json::Document;

/// The keys that name the subject of each event that has a `deleted` action.
const DELETABLE: [&str; 18] = [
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

pub(in crate::provider) fn belies(event: &str, action: Option<&str>, payload: &Document) -> bool {
    let has = |key: &str| payload.has(key);
    let has_any = |keys: &[&str]| keys.iter().any(|key| has(key));
    let has_subject = || has_any(&DELETABLE) || has_any(&["team", "pull_request"]);
    // Other events carry only the installation's id.
    let is_about_installation = || payload.get("installation").get("account").exists();
    let is_deletion = action == Some("deleted");
    let lacks = |own_key: &str| {
        !has(own_key) && (is_deletion || has_subject() || has_any(&["commits", "ref_type"]))
    };

    // The caller of a repository dispatch picks its action, so it could pass for almost anything.
    if has("client_payload") {
        return event != "repository_dispatch";
    }
    if has("zen") && has("hook_id") {
        return event != "ping";
    }
    match event {
        "push" => has("ref_type") || lacks("ref"),
        "create" => has("commits") || lacks("ref") || (has("pusher_type") && !has("master_branch")),
        "delete" => has_any(&["commits", "master_branch", "workflow"]) || lacks("ref"),
        "issues" => has("comment") || lacks("issue"),
        "issue_comment" => lacks("issue") || lacks("comment"),
        "discussion" => has("comment") || lacks("discussion"),
        "pull_request" => has_any(&["comment", "review", "thread"]) || lacks("pull_request"),
        "release" => lacks("release"),
        "repository_dispatch" => lacks("client_payload"),
        "repository" => has_subject() || lacks("repository"),
        "organization" => {
            has_subject()
                || lacks("organization")
                || (is_deletion
                    && (payload.get("repository").get("id").exists() || is_about_installation()))
        }
        "installation" => has_subject() || (is_deletion && !is_about_installation()),
        _ => false,
    }
}
