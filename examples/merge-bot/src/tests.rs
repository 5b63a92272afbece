use serde_json::{Value, json};
use tower_webhook::store::PostgresPool;
use tower_webhook::testing::TestDelivery;

use crate::bot::Bot;
use crate::command::Command;
use crate::pool::Database;

/// A comment on a pull request, with the fields that octocrab requires.
fn comment(pull: u64, association: &str, body: &str) -> TestDelivery {
    let object = |links: &str, mut fields: Value| {
        links
            .split_whitespace()
            .for_each(|link| fields[link] = json!("https://example.invalid/"));
        fields
    };
    let time = "2020-01-01T00:00:00Z";
    let user = object(
        "avatar_url url html_url followers_url following_url gists_url starred_url subscriptions_url \
         organizations_url repos_url events_url received_events_url",
        json!({"login": "acme", "id": 1, "node_id": "", "gravatar_id": "", "type": "User", "site_admin": false}),
    );
    let issue = object(
        "url repository_url labels_url comments_url events_url html_url",
        json!({"id": pull, "node_id": "", "number": pull, "state": "open", "title": "", "user": user, "labels": [],
            "assignees": [], "locked": false, "comments": 1, "created_at": time, "updated_at": time,
            "pull_request": object("url html_url diff_url patch_url", json!({}))}),
    );
    let comment = object(
        "url html_url",
        json!({"id": 1, "node_id": "", "body": body, "author_association": association, "user": user, "created_at": time}),
    );
    let payload =
        json!({"action": "created", "issue": issue, "comment": comment, "repository": {"id": 7}});
    TestDelivery::new("issue_comment", payload.to_string())
}

#[test]
fn only_maintainers_give_commands() {
    let command =
        |association, body| Command::of(&comment(1, association, body).delivery().json().unwrap());
    assert_eq!(
        command("MEMBER", "Looks good.\r\n/merge\r\n"),
        Some(Command::Merge)
    );
    assert_eq!(command("OWNER", "/merge\n/cancel"), Some(Command::Cancel));
    assert_eq!(command("OWNER", "do not /merge yet"), None);
    assert_eq!(command("NONE", "/merge"), None);
}

#[tokio::test]
#[ignore = "needs an empty database in TEST_POSTGRES_URL"]
async fn commands_apply_in_order_and_once() {
    let url = std::env::var("TEST_POSTGRES_URL").unwrap();
    let Bot { inbox, handlers } = Bot::open(&url).await.unwrap();
    let comments = [(1, "/merge"), (3, "/merge"), (1, "/cancel"), (2, "/merge")]
        .map(|(pull, body)| comment(pull, "OWNER", body));
    for sent in &comments {
        inbox.accept(&sent.delivery()).await.unwrap();
    }
    assert_eq!(
        inbox
            .worker(handlers.clone())
            .drain()
            .await
            .unwrap()
            .completed,
        4
    );

    // A redelivery of the first must not queue the cancelled pull request again.
    inbox.accept(&comments[0].delivery()).await.unwrap();
    assert_eq!(inbox.worker(handlers).drain().await.unwrap().completed, 0);

    let connection = Database::new(&url).unwrap().get().await.unwrap();
    let rows = connection
        .query("SELECT pull FROM merge_queue ORDER BY place", &[])
        .await
        .unwrap();
    assert_eq!(
        rows.iter().map(|row| row.get(0)).collect::<Vec<i64>>(),
        [3, 2]
    );
}
