//! Reads the repository, owner, sender and ref from payloads that are shaped like GitHub's.

use crate::delivery::Identity;
use crate::delivery::json::Document;
use crate::provider::fields::{branch, branch_or_tag, identity};

pub(in crate::provider) fn repository(payload: &Document) -> Option<Identity> {
    identity(payload.get("repository"), "full_name")
}

pub(in crate::provider) fn owner(payload: &Document) -> Option<Identity> {
    identity(payload.get("repository").get("owner"), "login")
        .or_else(|| identity(payload.get("organization"), "login"))
        .or_else(|| identity(payload.get("installation").get("account"), "login"))
}

pub(in crate::provider) fn sender(payload: &Document) -> Option<Identity> {
    identity(payload.get("sender"), "login")
}

pub(in crate::provider) fn git_ref(event: &str, payload: &Document) -> Option<String> {
    match event {
        "push" | "workflow_dispatch" => payload.get("ref").string(),
        "create" | "delete" => branch_or_tag(
            &payload.get("ref_type").text()?,
            &payload.get("ref").text()?,
        ),
        "merge_group" => payload.get("merge_group").get("base_ref").string(),
        _ if event.starts_with("pull_request") => {
            branch(payload.get("pull_request").get("base").get("ref"))
        }
        _ => None,
    }
}

/// Whether [`git_ref`] reads a ref from this event.
pub(in crate::provider) fn has_ref(event: &str) -> bool {
    matches!(
        event,
        "push" | "workflow_dispatch" | "create" | "delete" | "merge_group"
    ) || event.starts_with("pull_request")
}
