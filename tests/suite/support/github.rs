//! A stand-in for GitHub's deliveries API, with the paths, fields and statuses of its OpenAPI description.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use axum::response::IntoResponse;
use http::HeaderMap;

use super::*;

#[derive(Clone, Default)]
pub struct GitHub(pub Arc<Mutex<Log>>);

#[derive(Default)]
pub struct Log {
    /// Oldest first.
    pub rows: Vec<Value>,
    /// Where redeliveries go; without it they fail.
    pub receiver: Option<SocketAddr>,
    /// Answers to give before any real one.
    pub interruptions: VecDeque<(u16, Vec<(&'static str, String)>)>,
    /// The host that `Link` headers name.
    pub link_host: Option<SocketAddr>,
    /// Redeliveries do not show in the log.
    pub is_lagging: bool,
    /// Each request's method and path, and its headers.
    pub requests: Vec<(String, HeaderMap)>,
    pub redelivered: Vec<usize>,
}

/// Row ids lie beyond what a double holds.
const FIRST_ID: u64 = 1 << 60 | 1;

impl GitHub {
    pub fn log(&self) -> std::sync::MutexGuard<'_, Log> {
        self.0.lock().unwrap()
    }

    /// Records an attempt to deliver `push(number)`.
    pub fn tried(&self, number: usize, status_code: u16, age: Duration) {
        let (rows, guid) = (&mut self.log().rows, format!("id-{number}"));
        let time =
            jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - age.as_secs() as i64)
                .unwrap();
        rows.push(json!({
            "id": FIRST_ID + rows.len() as u64, "guid": guid, "delivered_at": time.to_string(), "redelivery": rows.iter().any(|row| row["guid"] == guid),
            "duration": 0.03, "status": if (200..300).contains(&status_code) { "OK" } else { "Invalid HTTP Response" }, "status_code": status_code,
            "event": "push", "action": null, "installation_id": null, "repository_id": 1, "throttled_at": null,
        }));
    }

    /// The URL of an Enterprise Server's API.
    pub async fn start(&self) -> String {
        let github = self.clone();
        format!(
            "http://{}/api/v3",
            serve(
                axum::Router::new().fallback(async move |request: axum::extract::Request| github
                    .respond(request.into_parts().0)
                    .await)
            )
            .await
        )
    }

    async fn respond(&self, request: http::request::Parts) -> axum::response::Response {
        self.log().requests.push((
            format!("{} {}", request.method, request.uri.path()),
            request.headers.clone(),
        ));
        if let Some((status, headers)) = self.log().interruptions.pop_front() {
            return (
                StatusCode::from_u16(status).unwrap(),
                axum::response::AppendHeaders(headers),
                r#"{"message":"No"}"#,
            )
                .into_response();
        }
        let hooks = [
            "/api/v3/repos/acme/app/hooks/7",
            "/api/v3/orgs/acme/hooks/7",
            "/api/v3/app/hook",
        ];
        match (
            request.method.as_str(),
            hooks.iter().find_map(|hook| {
                request
                    .uri
                    .path()
                    .strip_prefix(hook)?
                    .strip_prefix("/deliveries")
            }),
        ) {
            ("GET", Some("")) => self.page(
                request
                    .uri
                    .query()
                    .unwrap()
                    .split('&')
                    .map(|pair| pair.split_once('=').unwrap())
                    .collect(),
            ),
            ("POST", Some(rest)) => {
                let row = rest[1..]
                    .strip_suffix("/attempts")
                    .unwrap()
                    .parse::<u64>()
                    .unwrap()
                    - FIRST_ID;
                let number = self.log().rows[row as usize]["guid"].as_str().unwrap()[3..]
                    .parse()
                    .unwrap();
                let receiver = self.log().receiver;
                let status = if let Some(addr) = receiver {
                    Http::new().deliver(addr, &push(number)).await.status
                } else {
                    502
                };
                self.log().redelivered.push(number);
                if !self.log().is_lagging {
                    self.tried(number, status, Duration::ZERO);
                }
                StatusCode::ACCEPTED.into_response()
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }

    fn page(&self, query: HashMap<&str, &str>) -> axum::response::Response {
        let log = self.log();
        let end = query.get("cursor").map_or(log.rows.len(), |cursor| {
            cursor.strip_prefix("v1%3D").unwrap().parse().unwrap()
        });
        let start = end.saturating_sub(query["per_page"].parse::<usize>().unwrap().min(100));
        let base = format!(
            "http://{}/repositories/1/hooks/7/deliveries?per_page=100",
            log.link_host
                .map_or("unused.invalid".into(), |host| host.to_string())
        );
        let link = (start > 0).then(|| {
            (
                "link",
                format!(r#"<{base}>; rel="first", <{base}&cursor=v1%3D{start}>; rel="next""#),
            )
        });
        (
            axum::response::AppendHeaders(link),
            axum::Json(Value::from_iter(log.rows[start..end].iter().rev().cloned())),
        )
            .into_response()
    }
}
