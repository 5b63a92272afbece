//! Calls to GitHub's REST API, within its rate limits.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION};
use http::{Method, Request, Response, StatusCode};
use tokio::time::{Instant, sleep_until};

use super::credential::Credential;
use super::error::RecoveryError;
use crate::error::{BoxError, ConfigError};
use crate::net::client::{Client, header_number, retry_after};
use crate::runtime::after;

/// GitHub's API on github.com or an Enterprise Server. The credential goes to that host and no other.
#[derive(Clone)]
#[must_use]
pub struct GitHubApi {
    client: Client,
    base: String,
    credential: Credential,
    /// The time that one point of the secondary rate limit takes.
    point: Duration,
    not_before: Instant,
}

const TRIES: u32 = 6;

impl GitHubApi {
    /// The API of github.com.
    pub const GITHUB_COM: &str = "https://api.github.com";

    /// `url` is [`GITHUB_COM`](Self::GITHUB_COM), or `https://HOST/api/v3` for an Enterprise Server.
    /// Plain `http` is refused, except on loopback.
    pub fn new(url: &str, credential: Credential) -> Result<Self, ConfigError> {
        let (client, uri) = Client::new(url)?;
        let host = uri.host().unwrap_or_default();
        let is_loopback = host == "localhost"
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback());
        if uri.scheme_str() == Some("http") && !is_loopback {
            return Err(ConfigError::new(
                "the API's URL must use https, or the credential would travel in clear",
            ));
        }
        let api = Self {
            client,
            base: url.trim_end_matches('/').to_owned(),
            credential,
            point: Duration::ZERO,
            not_before: Instant::now(),
        };
        Ok(if host == "api.github.com" || host.ends_with(".ghe.com") {
            api.points_per_minute(900)
        } else {
            api
        })
    }

    /// Paces calls to stay under the secondary rate limit, in which a read costs one point and a
    /// redelivery five. The default is GitHub's 900; an Enterprise Server, which has the limit off
    /// unless its administrator sets it, is not paced. A limit that the server reports is always obeyed.
    pub fn points_per_minute(self, points: u32) -> Self {
        Self {
            point: Duration::from_secs(60) / points.max(1),
            ..self
        }
    }

    /// A 2xx response for a path under the API's URL.
    pub(super) async fn call(
        &mut self,
        method: Method,
        path: &str,
    ) -> Result<Response<Bytes>, RecoveryError> {
        let mut tries = 0;
        loop {
            tries += 1;
            sleep_until(self.not_before).await;
            self.not_before = after(self.point * if method == Method::GET { 1 } else { 5 });
            let response = self
                .send(&method, path)
                .await
                .map_err(|error| RecoveryError::new("cannot reach GitHub's API", error))?;
            let (status, wait) = (response.status(), rate_limit_wait(&response, tries));
            if let Some(wait) = wait {
                tracing::info!(seconds = wait.as_secs(), "waiting for GitHub's rate limit");
                self.not_before = self.not_before.max(after(wait));
            }
            match status.as_u16() {
                200..300 => return Ok(response),
                403 | 429 if wait.is_some() && tries < TRIES => {}
                // A redelivery that fails so may have been made all the same, so only reads are repeated.
                500.. if method == Method::GET && tries < 3 => {
                    self.not_before = self
                        .not_before
                        .max(after(Duration::from_secs(tries.into())))
                }
                _ => return Err(RecoveryError::refused(status)),
            }
        }
    }

    async fn send(&self, method: &Method, path: &str) -> Result<Response<Bytes>, BoxError> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base));
        let mut request = request
            .header(ACCEPT, "application/vnd.github+json")
            .header("x-github-api-version", "2022-11-28");
        if method == Method::POST {
            request = request.header(http::header::CONTENT_LENGTH, 0);
        }
        if let Some(authorization) = self.credential.authorization()? {
            request = request.header(AUTHORIZATION, authorization);
        }
        self.client
            .send(
                request.body(Default::default())?,
                Duration::from_secs(30),
                16 << 20,
            )
            .await
    }
}

/// How long the response says to hold back, in the order that GitHub's documentation gives.
fn rate_limit_wait(response: &Response<Bytes>, tries: u32) -> Option<Duration> {
    let headers = response.headers();
    let until_reset = || {
        let reset = header_number(headers, "x-ratelimit-reset")
            .filter(|_| header_number(headers, "x-ratelimit-remaining") == Some(0))?;
        Some(Duration::from_secs(
            reset
                .saturating_sub(UNIX_EPOCH.elapsed().ok()?.as_secs())
                .min(3600)
                + 1,
        ))
    };
    let says_so = || {
        String::from_utf8_lossy(response.body())
            .to_lowercase()
            .contains("rate limit")
    };
    let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS
        || (response.status() == StatusCode::FORBIDDEN && says_so());
    retry_after(headers)
        .or_else(until_reset)
        .or(is_limited.then(|| Duration::from_secs(30 << tries)))
}

impl fmt::Debug for GitHubApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GitHubApi").field(&self.base).finish()
    }
}

#[test]
fn a_limit_without_a_time_waits_a_minute_and_then_longer() {
    let response = |status: u16, body: &'static str| {
        Response::builder()
            .status(status)
            .body(Bytes::from(body))
            .unwrap()
    };
    let waits = [1, 2, 3].map(|tries| {
        rate_limit_wait(
            &response(403, "You have exceeded a secondary rate limit"),
            tries,
        )
    });
    assert_eq!(
        waits,
        [60, 120, 240].map(|seconds| Some(Duration::from_secs(seconds)))
    );
    assert_eq!(
        rate_limit_wait(&response(429, ""), 1),
        Some(Duration::from_secs(60))
    );
    assert_eq!(
        rate_limit_wait(&response(403, "Resource not accessible by integration"), 1),
        None
    );
}
