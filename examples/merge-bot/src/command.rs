use octocrab::models::AuthorAssociation::{Collaborator, Member, Owner};
use octocrab::models::webhook_events::payload::IssueCommentWebhookEventPayload as Commented;

#[derive(Debug, PartialEq)]
pub enum Command {
    Merge,
    Cancel,
}

impl Command {
    /// The last command in a comment that a maintainer wrote on a pull request.
    pub fn of(Commented { issue, comment, .. }: &Commented) -> Option<Self> {
        // The signature proves that GitHub sent it, not that its author may give orders.
        if issue.pull_request.is_none()
            || !matches!(
                comment.author_association,
                Some(Owner | Member | Collaborator)
            )
        {
            return None;
        }
        comment
            .body
            .as_ref()?
            .lines()
            .rev()
            .find_map(|line| match line.trim() {
                "/merge" => Some(Self::Merge),
                "/cancel" => Some(Self::Cancel),
                _ => None,
            })
    }
}
