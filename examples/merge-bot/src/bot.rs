use octocrab::models::webhook_events::payload::IssueCommentWebhookEventPayload as Commented;
use tower_webhook::inbox::OrderBy;
use tower_webhook::store::{PostgresPool, PostgresStore};
use tower_webhook::{BoxError, Delivery, Failure, Handlers, Identity, Inbox};

use crate::command::Command;
use crate::pool::Database;

pub struct Bot {
    pub inbox: Inbox,
    pub handlers: Handlers,
}

impl Bot {
    pub async fn open(url: &str) -> Result<Self, BoxError> {
        let database = Database::new(url)?;
        // Stands in for your own migrations.
        let table = "CREATE TABLE IF NOT EXISTS merge_queue (place bigserial, repository bigint, pull bigint, UNIQUE (repository, pull))";
        database.get().await?.batch_execute(table).await?;

        // In order, so that a `/cancel` never overtakes its `/merge`.
        let store = PostgresStore::from_pool(database.clone(), None).await?;
        let inbox = Inbox::new("merge-bot", store).order_by(OrderBy::repository());
        let handlers = Handlers::new().on("issue_comment.created", move |delivery, commented| {
            obey(database.clone(), delivery, commented)
        });
        Ok(Self { inbox, handlers })
    }
}

async fn obey(
    database: Database,
    delivery: Delivery,
    commented: Commented,
) -> Result<(), BoxError> {
    let statement = match Command::of(&commented) {
        Some(Command::Merge) => {
            "INSERT INTO merge_queue (repository, pull) VALUES ($1, $2) ON CONFLICT DO NOTHING"
        }
        Some(Command::Cancel) => "DELETE FROM merge_queue WHERE repository = $1 AND pull = $2",
        None => return Ok(()),
    };
    let repository = delivery
        .repository()
        .and_then(Identity::id)
        .ok_or(Failure::permanent("no repository"))?;

    // The change and the completion are one commit, so the change happens exactly once.
    let mut connection = database.get().await?;
    let transaction = connection.transaction().await?;
    transaction
        .execute(
            statement,
            &[
                &i64::try_from(repository)?,
                &i64::try_from(commented.issue.number)?,
            ],
        )
        .await?;
    PostgresStore::complete_in(&transaction, delivery.ticket()?).await?;
    Ok(transaction.commit().await?)
}
