mod fixtures;
mod mock;

use std::time::Duration;

use axum::http::StatusCode;
use tower_webhook::BoxError;
use tower_webhook::store::{PostgresPool, State};
use tower_webhook::testing::TestDelivery;

use self::fixtures::commented;
use self::mock::{Fault, MockApi};
use crate::bot::Bot;
use crate::command::Command;
use crate::github::GitHub;
use crate::pool::Database;

async fn reply(github: &GitHub, comment: &TestDelivery) -> Result<(), BoxError> {
    let delivery = comment.delivery();
    let event = delivery.json()?;
    github.reply_once(&delivery, &event, "On it.").await
}

#[test]
fn only_maintainers_give_commands() {
    for (association, body, command) in [
        ("MEMBER", "Looks good.\r\n/merge\r\n", Some(Command::Merge)),
        ("OWNER", "/merge\n/cancel", Some(Command::Cancel)),
        ("OWNER", "do not /merge yet", None),
        ("NONE", "/merge", None),
    ] {
        let delivery = commented(1, 1, association, body).delivery();
        assert_eq!(Command::find(&delivery.json().unwrap()), command);
    }
}

#[tokio::test]
async fn each_installation_requests_one_token() {
    let (mock, github) = MockApi::start().await;
    for pull in 1..=3 {
        let [first, second, other] =
            [7, 7, 8].map(|installation| commented(installation, pull, "OWNER", "/merge"));
        tokio::try_join!(
            reply(&github, &first),
            reply(&github, &second),
            reply(&github, &other),
        )
        .unwrap();
    }

    let mut record = mock.record();
    record.token_requests.sort();
    assert_eq!(record.token_requests, [7, 8]);
    assert_eq!(record.replies.len(), 9);
}

#[tokio::test]
async fn a_retry_does_not_repeat_a_reply_whose_response_was_lost() {
    let (mock, github) = MockApi::start().await;
    mock.record().faults.push_back(Fault::LoseResponse);
    let comment = commented(7, 1, "OWNER", "/merge");

    reply(&github, &comment).await.unwrap_err();
    reply(&github, &comment).await.unwrap();
    assert_eq!(mock.record().replies.len(), 1);
}

#[tokio::test]
async fn a_rate_limit_is_retried_but_a_locked_conversation_is_not() {
    let (mock, github) = MockApi::start().await;
    mock.record().faults.extend([
        Fault::Refuse(StatusCode::FORBIDDEN, "API rate limit exceeded"),
        Fault::Refuse(StatusCode::FORBIDDEN, "The issue is locked"),
    ]);
    let comment = commented(7, 1, "OWNER", "/merge");

    reply(&github, &comment).await.unwrap_err();
    reply(&github, &comment).await.unwrap();
    assert!(mock.record().replies.is_empty());
}

#[tokio::test]
#[ignore = "needs an empty database in TEST_POSTGRES_URL"]
async fn commands_are_answered_and_applied_in_order_and_once() {
    let url = std::env::var("TEST_POSTGRES_URL").unwrap();
    let (mock, github) = MockApi::start().await;
    let Bot { inbox, handlers } = Bot::open(&url, github).await.unwrap();

    let comments = [(1, "/merge"), (3, "/merge"), (1, "/cancel"), (2, "/merge")]
        .map(|(pull, body)| commented(7, pull, "OWNER", body));
    for comment in &comments {
        inbox.accept(&comment.delivery()).await.unwrap();
    }

    // The first command takes three attempts, and the others wait for it.
    mock.record().faults.extend([
        Fault::Refuse(StatusCode::SERVICE_UNAVAILABLE, "Unavailable"),
        Fault::LoseResponse,
    ]);
    let backoff = Duration::from_millis(1);
    let all_completed = async {
        while inbox.stats().await.unwrap().count(State::Completed) < 4 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let worker = inbox.worker(handlers.clone()).backoff(backoff, backoff);
    tokio::time::timeout(Duration::from_secs(120), worker.run_until(all_completed))
        .await
        .expect("the commands never completed")
        .unwrap();

    // A redelivery of the first command must not queue the cancelled pull request again.
    inbox.accept(&comments[0].delivery()).await.unwrap();
    assert_eq!(inbox.worker(handlers).drain().await.unwrap().completed, 0);

    let connection = Database::new(&url).unwrap().get().await.unwrap();
    let query = "SELECT pull FROM merge_queue ORDER BY place";
    let rows = connection.query(query, &[]).await.unwrap();
    let queue: Vec<i64> = rows.iter().map(|row| row.get(0)).collect();
    assert_eq!(queue, [3, 2]);

    let record = mock.record();
    let replies: Vec<_> = record
        .replies
        .iter()
        .map(|reply| (reply.pull, reply.body.lines().next().unwrap()))
        .collect();
    let added = Command::Merge.reply();
    let removed = Command::Cancel.reply();
    assert_eq!(replies, [(1, added), (3, added), (1, removed), (2, added)]);
    assert_eq!(record.token_requests, [7]);
}
