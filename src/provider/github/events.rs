//! What is known about GitHub's events.
//!
//! An unknown event is accepted. It is assumed to be able to occur twice with the same bytes, and
//! to carry any field.

use super::payload;
use crate::delivery::Field;

/// After a comment line, each line holds an event and then its actions. `*` stands for any action.
const EVENTS: &str = include_str!("events.txt");

/// Whether GitHub is known to send this `event` or `event.action`.
pub(super) fn knows(pattern: &str) -> bool {
    let (event, action) = match pattern.split_once('.') {
        Some((event, action)) => (event, Some(action)),
        None => (pattern, None),
    };
    EVENTS.lines().skip(1).any(|line| {
        let mut words = line.split(' ');
        words.next() == Some(event)
            && action.is_none_or(|action| words.any(|known| known == action || known == "*"))
    })
}

/// Whether every delivery of this event and action carries a new commit or the id of a new object.
///
/// Toggles, dispatches and changes of membership do not, so two of them can have equal bytes.
pub(super) fn never_repeats(event: &str, action: Option<&str>) -> bool {
    match (event, action) {
        ("push" | "status" | "fork" | "page_build", _)
        | ("issues" | "pull_request", Some("opened"))
        | ("pull_request_review", Some("submitted"))
        | ("workflow_job", Some("queued")) => true,
        (_, Some("created")) => matches!(
            event,
            "branch_protection_rule"
                | "code_scanning_alert"
                | "commit_comment"
                | "dependabot_alert"
                | "deploy_key"
                | "deployment"
                | "deployment_status"
                | "discussion"
                | "discussion_comment"
                | "installation"
                | "issue_comment"
                | "milestone"
                | "personal_access_token_request"
                | "project"
                | "project_card"
                | "project_column"
                | "projects_v2"
                | "projects_v2_item"
                | "projects_v2_status_update"
                | "pull_request_review_comment"
                | "release"
                | "repository"
                | "repository_ruleset"
                | "secret_scanning_alert"
                | "secret_scanning_alert_location"
        ),
        _ => false,
    }
}

/// Whether the event can carry the field.
pub(super) fn may_have_field(field: Field, event: &str) -> bool {
    let is_about_no_account = matches!(event, "enterprise" | "github_app_authorization");
    match field {
        Field::Repository => {
            !is_about_no_account
                && !matches!(
                    event,
                    "custom_property"
                        | "installation"
                        | "installation_repositories"
                        | "installation_target"
                        | "marketplace_purchase"
                        | "membership"
                        | "org_block"
                        | "organization"
                        | "organization_custom_property"
                        | "organization_custom_property_values"
                        | "personal_access_token_request"
                        | "projects_v2"
                        | "projects_v2_item"
                        | "projects_v2_status_update"
                        | "security_advisory"
                        | "sponsorship"
                        | "user"
                )
        }
        Field::Owner | Field::Installation => !is_about_no_account,
        Field::Ref => payload::has_ref(event) || !knows(event),
        Field::Sender => true,
    }
}
