//! The three endpoints of GitHub's API that the bot uses, on loopback.

use std::collections::VecDeque;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::fixtures;
use crate::github::GitHub;

#[derive(Clone, Default)]
pub struct MockApi(Arc<Mutex<Record>>);

#[derive(Default)]
pub struct Record {
    /// The installation that each token request was for.
    pub token_requests: Vec<u64>,
    pub replies: Vec<Reply>,
    /// What happens to the next replies.
    pub faults: VecDeque<Fault>,
}

pub struct Reply {
    pub owner: String,
    pub pull: u64,
    pub body: String,
}

pub enum Fault {
    /// The reply is refused with this status and message.
    Refuse(StatusCode, &'static str),
    /// The reply is posted, but the bot gets a 502.
    LoseResponse,
}

impl MockApi {
    /// Starts the server, and returns it with the bot's client for it.
    pub async fn start() -> (Self, GitHub) {
        let mock = Self::default();
        let router = Router::new()
            .route("/app/installations/{id}/access_tokens", post(create_token))
            .route(
                "/repos/{owner}/app/issues/{pull}/comments",
                get(list_comments).post(create_comment),
            )
            .with_state(mock.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        (mock, GitHub::new(&url, 1, &new_private_key()).unwrap())
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap()
    }
}

async fn create_token(
    State(mock): State<MockApi>,
    Path(installation): Path<u64>,
    headers: HeaderMap,
) -> (StatusCode, Json<Value>) {
    assert_eq!(bearer(&headers).split('.').count(), 3, "not a JWT");
    mock.record().token_requests.push(installation);
    let token = json!({
        "token": format!("token-of-owner{installation}"),
        "expires_at": "2999-01-01T00:00:00Z",
        "permissions": {},
    });
    (StatusCode::CREATED, Json(token))
}

async fn list_comments(
    State(mock): State<MockApi>,
    Path((owner, pull)): Path<(String, u64)>,
    headers: HeaderMap,
) -> Json<Vec<Value>> {
    assert_eq!(bearer(&headers), format!("token-of-{owner}"));
    let comments = mock
        .record()
        .replies
        .iter()
        .filter(|reply| reply.owner == owner && reply.pull == pull)
        .map(|reply| fixtures::comment("Bot", &reply.body))
        .collect();
    Json(comments)
}

async fn create_comment(
    State(mock): State<MockApi>,
    Path((owner, pull)): Path<(String, u64)>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> (StatusCode, Json<Value>) {
    assert_eq!(bearer(&headers), format!("token-of-{owner}"));
    let mut record = mock.record();
    let fault = record.faults.pop_front();
    if let Some(Fault::Refuse(status, message)) = fault {
        return (status, Json(json!({ "message": message })));
    }

    let body = request["body"].as_str().unwrap().to_owned();
    let comment = fixtures::comment("Bot", &body);
    record.replies.push(Reply { owner, pull, body });
    if let Some(Fault::LoseResponse) = fault {
        let error = json!({ "message": "Server Error" });
        return (StatusCode::BAD_GATEWAY, Json(error));
    }
    (StatusCode::CREATED, Json(comment))
}

fn bearer(headers: &HeaderMap) -> &str {
    let authorization = headers["authorization"].to_str().unwrap();
    authorization.strip_prefix("Bearer ").unwrap()
}

fn new_private_key() -> String {
    let output = Command::new("openssl").args(["genrsa", "2048"]).output();
    String::from_utf8(output.expect("cannot run openssl").stdout).unwrap()
}
