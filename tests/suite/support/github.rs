//! A mock of GitHub's deliveries API, with the paths, fields and statuses of its OpenAPI
//! description.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::MutexGuard;

use axum::extract::{Path, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::HeaderMap;

use super::*;

/// Row ids are too large for a double to hold exactly.
const FIRST_ROW_ID: u64 = (1 << 60) + 1;

const MAX_PAGE_SIZE: usize = 100;

#[derive(Clone, Default)]
pub struct GitHub(Arc<Mutex<Log>>);

#[derive(Default)]
pub struct Log {
    /// The delivery log, oldest first.
    pub rows: Vec<Value>,
    /// Where redeliveries go. Without a receiver they fail with 502.
    pub receiver: Option<SocketAddr>,
    /// Statuses and headers to answer with before any real answer.
    pub interruptions: VecDeque<(u16, Vec<(&'static str, String)>)>,
    /// The host that `Link` headers name.
    pub link_host: Option<SocketAddr>,
    /// Whether redeliveries are kept from showing in the log.
    pub is_lagging: bool,
    /// Each request's method and path, and its headers.
    pub requests: Vec<(String, HeaderMap)>,
    /// The numbers of the pushes that were redelivered, in order.
    pub redelivered: Vec<usize>,
}

impl GitHub {
    /// Starts a server, and returns its URL in the form that an Enterprise Server's API has.
    pub async fn start(&self) -> String {
        format!("http://{}/api/v3", self.listen().await)
    }

    /// Starts a server, and returns its address.
    pub async fn listen(&self) -> SocketAddr {
        let hook = Router::new()
            .route("/deliveries", get(list))
            .route("/deliveries/{row}/attempts", post(redeliver));
        let api = Router::new()
            .nest("/api/v3/repos/acme/app/hooks/7", hook.clone())
            .nest("/api/v3/orgs/acme/hooks/7", hook.clone())
            .nest("/api/v3/app/hook", hook)
            .layer(middleware::from_fn_with_state(self.clone(), intercept))
            .with_state(self.clone());
        serve(api).await
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap()
    }

    /// Adds a row for a try at delivering `push(number)` that was made `age` ago.
    pub fn tried(&self, number: usize, status_code: u16, age: Duration) {
        let guid = format!("id-{number}");
        let second = jiff::Timestamp::now().as_second() - age.as_secs() as i64;
        let status = match status_code {
            200..300 => "OK",
            _ => "Invalid HTTP Response",
        };
        let rows = &mut self.log().rows;
        rows.push(json!({
            "id": FIRST_ROW_ID + rows.len() as u64,
            "guid": guid,
            "delivered_at": jiff::Timestamp::from_second(second).unwrap().to_string(),
            "redelivery": rows.iter().any(|row| row["guid"] == guid),
            "duration": 0.03,
            "status": status,
            "status_code": status_code,
            "event": "push",
            "action": null,
            "installation_id": null,
            "repository_id": 1,
            "throttled_at": null,
        }));
    }
}

/// Records each request, and answers it with an interruption if one is waiting.
async fn intercept(State(github): State<GitHub>, request: Request, next: Next) -> Response {
    let target = format!("{} {}", request.method(), request.uri().path());
    let headers = request.headers().clone();
    github.log().requests.push((target, headers));

    let interruption = github.log().interruptions.pop_front();
    let Some((status, headers)) = interruption else {
        return next.run(request).await;
    };
    let status = StatusCode::from_u16(status).unwrap();
    (status, AppendHeaders(headers), r#"{"message":"No"}"#).into_response()
}

async fn list(
    State(github): State<GitHub>,
    Query(query): Query<HashMap<String, String>>,
) -> Response {
    let log = github.log();
    let page_size = MAX_PAGE_SIZE.min(query["per_page"].parse().unwrap());
    let end = match query.get("cursor") {
        Some(cursor) => cursor.strip_prefix("v1=").unwrap().parse().unwrap(),
        None => log.rows.len(),
    };
    let start = end.saturating_sub(page_size);

    let mut headers = Vec::new();
    if start > 0 {
        let host = match log.link_host {
            Some(host) => host.to_string(),
            None => "unused.invalid".to_owned(),
        };
        let first = format!("http://{host}/repositories/1/hooks/7/deliveries?per_page=100");
        let next = format!("{first}&cursor=v1%3D{start}");
        let links = format!(r#"<{first}>; rel="first", <{next}>; rel="next""#);
        headers.push(("link", links));
    }
    let newest_first: Vec<_> = log.rows[start..end].iter().rev().collect();
    (AppendHeaders(headers), Json(newest_first)).into_response()
}

async fn redeliver(State(github): State<GitHub>, Path(row_id): Path<u64>) -> StatusCode {
    let row = github.log().rows[(row_id - FIRST_ROW_ID) as usize].clone();
    let guid = row["guid"].as_str().unwrap();
    let number = guid.strip_prefix("id-").unwrap().parse().unwrap();

    let receiver = github.log().receiver;
    let status = match receiver {
        Some(addr) => Http::new().deliver(addr, &push(number)).await.status,
        None => 502,
    };
    github.log().redelivered.push(number);
    if !github.log().is_lagging {
        github.tried(number, status, Duration::ZERO);
    }
    StatusCode::ACCEPTED
}
