//! The tests of an application that is built on sqlx. `scripts/check-sqlx` builds and runs them.
#![cfg(test)]

use std::future::pending;
use std::time::Duration;

use sqlx::{PgConnection, PgPool};
use tokio::time::{sleep, timeout};
use tower_webhook::store::{PostgresStore, State, Ticket};
use tower_webhook::testing::{TestDelivery, conformance};
use tower_webhook::worker::Failure;
use tower_webhook::{BoxError, Delivery, Handlers, Inbox};

const DELIVERIES: u64 = 20;

/// Only turns a hang into a failure.
const TIME_LIMIT: Duration = Duration::from_secs(120);

#[sqlx::test]
async fn receipts_conform(pool: PgPool) -> Result<(), BoxError> {
    conformance::receipts(PostgresStore::from_sqlx(pool).await?).await;
    Ok(())
}

#[sqlx::test]
async fn the_inbox_conforms(pool: PgPool) -> Result<(), BoxError> {
    conformance::inbox(PostgresStore::from_sqlx(pool).await?).await;
    Ok(())
}

#[sqlx::test]
async fn completion_conforms(pool: PgPool) -> Result<(), BoxError> {
    let store = PostgresStore::from_sqlx(pool.clone()).await?;
    conformance::completion(store, |ticket| complete(&pool, ticket)).await;
    Ok(())
}

#[sqlx::test]
async fn a_handlers_writes_are_committed_once(pool: PgPool) -> Result<(), BoxError> {
    let inbox = Inbox::new("bot", PostgresStore::from_sqlx(pool.clone()).await?);
    for number in 0..DELIVERIES {
        let push = TestDelivery::new("push", format!(r#"{{"after":"{number}"}}"#));
        inbox.accept(&push.delivery()).await?;
    }

    let handlers_pool = pool.clone();
    let handlers = Handlers::new().otherwise(move |push| record_push(handlers_pool.clone(), push));
    let all_completed = completed(&inbox, DELIVERIES);
    timeout(TIME_LIMIT, inbox.worker(handlers).run_until(all_completed)).await??;

    let attempts: Vec<i64> = sqlx::query_scalar("SELECT attempt FROM pushes")
        .fetch_all(&pool)
        .await?;
    assert_eq!(attempts, [2; DELIVERIES as usize]);
    Ok(())
}

/// Tests often start the whole application and never stop it. The script looks for sqlx's warning.
#[sqlx::test]
async fn a_running_worker_does_not_keep_the_pool_open(pool: PgPool) -> Result<(), BoxError> {
    let inbox = Inbox::new("bot", PostgresStore::from_sqlx(pool).await?);
    let handlers = Handlers::new().otherwise(|_: Delivery| async { Ok::<_, BoxError>(()) });
    tokio::spawn(inbox.worker(handlers).run_until(pending::<()>()));

    let push = TestDelivery::new("push", "{}");
    inbox.accept(&push.delivery()).await?;
    timeout(TIME_LIMIT, completed(&inbox, 1)).await?;
    Ok(())
}

/// Rolls its first attempt back, and commits the second.
async fn record_push(pool: PgPool, delivery: Delivery) -> Result<(), BoxError> {
    let mut transaction = pool.begin().await?;
    sqlx::query("INSERT INTO pushes VALUES ($1, $2)")
        .bind(delivery.id())
        .bind(i64::from(delivery.attempt()))
        .execute(&mut *transaction)
        .await?;
    complete_in(&mut transaction, delivery.ticket()?).await?;

    if delivery.attempt() == 1 {
        transaction.rollback().await?;
        return Err(Failure::retry_after(Duration::ZERO, "the first attempt fails").into());
    }
    Ok(transaction.commit().await?)
}

async fn complete(pool: &PgPool, ticket: Ticket) -> sqlx::Result<()> {
    let mut transaction = pool.begin().await?;
    complete_in(&mut transaction, ticket).await?;
    transaction.commit().await
}

async fn complete_in(transaction: &mut PgConnection, ticket: Ticket) -> sqlx::Result<()> {
    sqlx::query(PostgresStore::COMPLETE)
        .bind(ticket.entry)
        .bind(ticket.token)
        .execute(transaction)
        .await?;
    Ok(())
}

async fn completed(inbox: &Inbox, count: u64) {
    while inbox.stats().await.unwrap().count(State::Completed) < count {
        sleep(Duration::from_millis(20)).await;
    }
}
