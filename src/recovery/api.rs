//! Calls to GitHub's REST API, within its rate limits.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::{Instant, sleep_until, timeout};

use super::credential::Credential;
use super::error::{RecoveryError, RecoveryErrorKind};
use super::rate_limit;
use crate::body::Buffered;
use crate::error::{BoxError, ConfigError};
use crate::net::client::{Client, read_briefly};

const API_VERSION: &str = "2022-11-28";

/// How long to wait for the head of a response, and then again for its body.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;

const MAX_TRIES_WHEN_RATE_LIMITED: u32 = 6;
const MAX_TRIES_ON_SERVER_ERROR: u32 = 3;

/// GitHub's REST API, on github.com or on an Enterprise Server.
///
/// The credential is sent to that host and to no other.
#[derive(Clone)]
#[must_use]
pub struct GitHubApi {
    client: Client,
    base_url: String,
    credential: Credential,
    /// The pause that each point of the secondary rate limit costs.
    time_per_point: Duration,
    next_call_at: Instant,
}

impl GitHubApi {
    /// The URL of github.com's API.
    pub const GITHUB_COM: &str = "https://api.github.com";

    /// Creates a client for the API at `url`: [`GITHUB_COM`](Self::GITHUB_COM), or
    /// `https://HOST/api/v3` for an Enterprise Server.
    ///
    /// TLS uses your application's rustls crypto provider: the installed default, or else the one
    /// compiled in.
    ///
    /// # Errors
    ///
    /// Returns an error if the URL is not valid, or uses plain `http` for a host other than
    /// loopback. For `https`, it also returns one if there is no crypto provider or no root
    /// certificate.
    pub fn new(url: &str, credential: Credential) -> Result<Self, ConfigError> {
        let (client, uri) = Client::new(url)?;
        let host = uri.host().unwrap_or_default();
        if uri.scheme_str() == Some("http") && !is_loopback(host) {
            return Err(ConfigError::new(
                "the API's URL must use https, or the credential would be sent unencrypted",
            ));
        }

        let api = Self {
            client,
            base_url: url.trim_end_matches('/').to_owned(),
            credential,
            time_per_point: Duration::ZERO,
            next_call_at: Instant::now(),
        };
        if host == "api.github.com" || host.ends_with(".ghe.com") {
            return Ok(api.points_per_minute(rate_limit::POINTS_PER_MINUTE));
        }
        Ok(api)
    }

    /// Spaces calls out to stay under GitHub's secondary rate limit, in which a read costs one
    /// point and a redelivery costs five.
    ///
    /// The default is 900 on the hosts that GitHub runs. Calls to an Enterprise Server are not
    /// spaced out by default, because it has this limit only if its administrator sets one. A wait
    /// that the server asks for is obeyed in any case.
    pub fn points_per_minute(self, points: u32) -> Self {
        Self {
            time_per_point: Duration::from_secs(60) / points.max(1),
            ..self
        }
    }

    /// Requests a path under the API's URL, and returns the response if it is a 2xx.
    pub(super) async fn call(
        &mut self,
        method: Method,
        path: &str,
    ) -> Result<Response<Bytes>, RecoveryError> {
        let mut tries = 0;
        loop {
            tries += 1;
            sleep_until(self.next_call_at).await;
            self.pause_for(self.time_per_point * rate_limit::points(&method));

            let response = self.send(&method, path).await?;
            let wait = rate_limit::requested_wait(&response, tries);
            if let Some(wait) = wait {
                tracing::info!(seconds = wait.as_secs(), "waiting for GitHub's rate limit");
                self.pause_for(wait);
            }

            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            let is_rate_limited = wait.is_some()
                && matches!(
                    status,
                    StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS
                );
            if is_rate_limited && tries < MAX_TRIES_WHEN_RATE_LIMITED {
                continue;
            }
            // A redelivery may have been made despite a server error, so only a read is repeated.
            let is_failed_read = status.is_server_error() && method == Method::GET;
            if is_failed_read && tries < MAX_TRIES_ON_SERVER_ERROR {
                self.pause_for(Duration::from_secs(tries.into()));
                continue;
            }
            return Err(RecoveryError::from_status(status));
        }
    }

    /// Makes the next call wait at least this long.
    fn pause_for(&mut self, pause: Duration) {
        self.next_call_at = self.next_call_at.max(Instant::now() + pause);
    }

    async fn send(&self, method: &Method, path: &str) -> Result<Response<Bytes>, RecoveryError> {
        use RecoveryErrorKind::{Request, Transport};

        let request = self.request(method, path).map_err(|error| {
            RecoveryError::new(Request, "cannot build the request to GitHub's API", error)
        })?;
        let response = self.client.send(request, TIMEOUT).await;
        let (head, body) = response
            .map_err(|error| RecoveryError::new(Transport, "cannot reach GitHub's API", error))?
            .into_parts();

        // Only a successful read needs its whole body. Otherwise the status is the answer.
        let body = if method == Method::GET && head.status.is_success() {
            read_whole(body).await.map_err(|error| {
                RecoveryError::new(Transport, "GitHub's response is incomplete", error)
            })?
        } else {
            read_briefly(body).await
        };
        Ok(Response::from_parts(head, body))
    }

    fn request(&self, method: &Method, path: &str) -> Result<Request<Buffered>, BoxError> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base_url))
            .header(ACCEPT, "application/vnd.github+json")
            .header("x-github-api-version", API_VERSION);
        if method == Method::POST {
            request = request.header(CONTENT_LENGTH, 0);
        }
        if let Some(authorization) = self.credential.authorization()? {
            request = request.header(AUTHORIZATION, authorization);
        }
        Ok(request.body(Buffered::default())?)
    }
}

impl fmt::Debug for GitHubApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GitHubApi").field(&self.base_url).finish()
    }
}

/// Reads a body to its end. Returns an error if it breaks off, stalls or is too large.
async fn read_whole(body: Incoming) -> Result<Bytes, BoxError> {
    let body = Limited::new(body, MAX_BODY_BYTES);
    Ok(timeout(TIMEOUT, body.collect()).await??.to_bytes())
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
