//! The commands that the bot understands.

use octocrab::models::AuthorAssociation::{Collaborator, Member, Owner};
use octocrab::models::webhook_events::payload::IssueCommentWebhookEventPayload as CommentEvent;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Command {
    Merge,
    Cancel,
}

impl Command {
    /// Returns the last command in a comment, if a maintainer wrote it on a pull request.
    pub fn find(event: &CommentEvent) -> Option<Self> {
        let is_pull_request = event.issue.pull_request.is_some();
        // The signature proves that GitHub sent the comment, not that its author may give orders.
        // These associations include read-only members. A bot that really merges should ask the
        // API for the author's permission instead.
        let is_maintainer = matches!(
            event.comment.author_association,
            Some(Owner | Member | Collaborator)
        );
        if !is_pull_request || !is_maintainer {
            return None;
        }
        let body = event.comment.body.as_ref()?;
        body.lines().rev().find_map(Self::parse)
    }

    /// Returns what the bot says to this command.
    pub fn reply(self) -> &'static str {
        match self {
            Self::Merge => "Adding this pull request to the merge queue.",
            Self::Cancel => "Taking this pull request out of the merge queue.",
        }
    }

    fn parse(line: &str) -> Option<Self> {
        match line.trim() {
            "/merge" => Some(Self::Merge),
            "/cancel" => Some(Self::Cancel),
            _ => None,
        }
    }
}
