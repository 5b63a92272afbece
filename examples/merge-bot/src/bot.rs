//! The inbox, and the handler that carries out commands.

use std::sync::Arc;

use octocrab::models::webhook_events::payload::IssueCommentWebhookEventPayload as CommentEvent;
use tower_webhook::inbox::OrderBy;
use tower_webhook::store::{PostgresPool, PostgresStore};
use tower_webhook::{BoxError, Delivery, Failure, Handlers, Identity, Inbox};

use crate::command::Command;
use crate::github::GitHub;
use crate::pool::Database;

const CREATE_QUEUE: &str = "
    CREATE TABLE IF NOT EXISTS merge_queue (
        place bigserial,
        repository bigint,
        pull bigint,
        UNIQUE (repository, pull)
    )";
const ENQUEUE: &str =
    "INSERT INTO merge_queue (repository, pull) VALUES ($1, $2) ON CONFLICT DO NOTHING";
const DEQUEUE: &str = "DELETE FROM merge_queue WHERE repository = $1 AND pull = $2";

pub struct Bot {
    pub inbox: Inbox,
    pub handlers: Handlers,
}

impl Bot {
    pub async fn open(database_url: &str, github: GitHub) -> Result<Self, BoxError> {
        let database = Database::new(database_url)?;
        // This stands in for your own migrations.
        database.get().await?.batch_execute(CREATE_QUEUE).await?;

        // Each repository's comments run in order, so a `/cancel` never overtakes its `/merge`.
        let store = PostgresStore::from_pool(database.clone(), None).await?;
        let inbox = Inbox::new("merge-bot", store).order_by(OrderBy::repository());

        let state = Arc::new(State { database, github });
        let handlers = Handlers::new().on("issue_comment.created", move |delivery, event| {
            on_comment(state.clone(), delivery, event)
        });
        Ok(Self { inbox, handlers })
    }
}

struct State {
    database: Database,
    github: GitHub,
}

async fn on_comment(
    state: Arc<State>,
    delivery: Delivery,
    event: CommentEvent,
) -> Result<(), BoxError> {
    let Some(command) = Command::find(&event) else {
        return Ok(());
    };
    let repository_id = delivery
        .repository()
        .and_then(Identity::id)
        .ok_or_else(|| Failure::permanent("the delivery names no repository"))?;
    let repository = i64::try_from(repository_id)?;
    let pull = i64::try_from(event.issue.number)?;

    // Reply first. Nothing is retried after the commit below, so a reply that came later could be
    // lost. This step may run again on a retry, but `reply_once` does not post twice.
    let reply = command.reply();
    state.github.reply_once(&delivery, &event, reply).await?;

    // The change and the delivery's completion are one commit, so the change happens exactly once.
    let statement = match command {
        Command::Merge => ENQUEUE,
        Command::Cancel => DEQUEUE,
    };
    let mut connection = state.database.get().await?;
    let transaction = connection.transaction().await?;
    transaction
        .execute(statement, &[&repository, &pull])
        .await?;
    PostgresStore::complete_in(&transaction, delivery.ticket()?).await?;
    transaction.commit().await?;
    Ok(())
}
