//! The bot's calls to GitHub's API, through octocrab.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use octocrab::models::issues::Comment;
use octocrab::models::webhook_events::payload::IssueCommentWebhookEventPayload as CommentEvent;
use octocrab::service::middleware::retry::RetryConfig;
use octocrab::{GitHubError, Octocrab};
use tokio::sync::Mutex;
use tower_webhook::{BoxError, Delivery, Failure, Identity};

const TIMEOUT: Duration = Duration::from_secs(10);

/// GitHub's API, as the App.
pub struct GitHub {
    app: Octocrab,
    /// An installation's client holds its token and renews it when it expires, so keeping the
    /// client is what caches the token. Handlers take turns with it, because two that found no
    /// token at the same time would each request one.
    installations: Mutex<HashMap<u64, Arc<Mutex<Octocrab>>>>,
}

impl GitHub {
    pub fn new(api_url: &str, app_id: u64, private_key: &str) -> Result<Self, BoxError> {
        let app = Octocrab::builder()
            .base_uri(api_url)?
            .app_from_rsa_pem(app_id.into(), private_key)?
            .set_connect_timeout(Some(TIMEOUT))
            .set_read_timeout(Some(TIMEOUT))
            // Leave retries to the worker: octocrab would repeat a POST that may have succeeded.
            .add_retry_config(RetryConfig::None)
            .build()?;
        Ok(Self {
            app,
            installations: Mutex::default(),
        })
    }

    /// Replies to a comment, unless an earlier attempt already has.
    pub async fn reply_once(
        &self,
        delivery: &Delivery,
        event: &CommentEvent,
        text: &str,
    ) -> Result<(), BoxError> {
        let installation = delivery
            .installation()
            .ok_or_else(|| Failure::permanent("the delivery is not from an App's installation"))?;
        let (owner, repository) = delivery
            .repository()
            .and_then(Identity::name)
            .and_then(|full_name| full_name.split_once('/'))
            .ok_or_else(|| Failure::permanent("the delivery names no repository"))?;

        let client = self.client(installation).await?;
        let client = client.lock().await;
        match post_unless_present(&client, owner, repository, event, text).await {
            Ok(()) => Ok(()),
            // For example, the App has lost its access. Retrying would hold up the whole repository.
            Err(octocrab::Error::GitHub { source, .. }) if is_permanent(&source) => {
                Err(Failure::permanent(source).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn client(&self, installation: u64) -> octocrab::Result<Arc<Mutex<Octocrab>>> {
        let mut installations = self.installations.lock().await;
        if let Some(client) = installations.get(&installation) {
            return Ok(client.clone());
        }
        let client = Arc::new(Mutex::new(self.app.installation(installation.into())?));
        installations.insert(installation, client.clone());
        Ok(client)
    }
}

/// GitHub takes no idempotency key for a comment. So each reply ends in an invisible marker that
/// names the comment it answers, and this looks for that marker before it posts.
async fn post_unless_present(
    client: &Octocrab,
    owner: &str,
    repository: &str,
    event: &CommentEvent,
    text: &str,
) -> octocrab::Result<()> {
    let marker = format!("<!-- merge-bot: reply to {} -->", event.comment.id);
    let issues = client.issues(owner, repository);

    let first_page = issues
        .list_comments(event.issue.number)
        .since(event.comment.created_at)
        .send()
        .await?;
    let comments = client.all_pages(first_page).await?;
    if comments.iter().any(|comment| is_reply(comment, &marker)) {
        return Ok(());
    }

    let body = format!("{text}\n\n{marker}");
    match issues.create_comment(event.issue.number, body).await {
        Ok(_) => Ok(()),
        // The command still counts if the conversation is locked.
        Err(octocrab::Error::GitHub { source, .. }) if is_permanent(&source) => {
            tracing::warn!(status = %source.status_code, "GitHub does not allow a reply");
            Ok(())
        }
        Err(error) => Err(error),
    }
}

fn is_reply(comment: &Comment, marker: &str) -> bool {
    let body = comment.body.as_deref().unwrap_or_default();
    comment.user.r#type == "Bot" && body.ends_with(marker)
}

/// Whether a retry would be refused too, as it is when the conversation is locked or deleted.
fn is_permanent(error: &GitHubError) -> bool {
    match error.status_code.as_u16() {
        403 => !error.message.contains("rate limit"),
        404 | 410 | 422 => true,
        _ => false,
    }
}
