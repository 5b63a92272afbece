//! The HTTP client behind forwarding and GitHub's API. It follows no redirect and uses no proxy.

use std::time::Duration;

use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::uri::Scheme;
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::body::Buffered;
use crate::error::{BoxError, ConfigError, one_line};
use crate::net::tls::{self, Trust};
use crate::runtime::within;

#[derive(Clone)]
pub(crate) struct Client(
    hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Buffered>,
);

impl Client {
    /// A client for this URL, and the URL. Errors never repeat it, since it can hold a token.
    pub(crate) fn new(url: &str) -> Result<(Self, Uri), ConfigError> {
        let uri = url.parse::<Uri>().ok().filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.host().is_some_and(|host| !host.is_empty())
        });
        let uri = uri.ok_or_else(|| {
            ConfigError::new("the URL must look like https://host/path or http://host/path")
        })?;
        if uri
            .authority()
            .is_some_and(|authority| authority.as_str().contains('@'))
        {
            return Err(ConfigError::new(
                "the URL holds a user name or password, which would not be sent",
            ));
        }
        let trust = if uri.scheme() == Some(&Scheme::HTTPS) {
            Trust::System
        } else {
            Trust::Nobody
        };
        let tls = tls::client_config(trust).map_err(|error| ConfigError::new(one_line(&*error)))?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build((tcp, tls).into());
        Ok((Self(client), uri))
    }

    /// The response with the start of its body: whatever arrives in time, up to about `most_bytes`.
    pub(crate) async fn send(
        &self,
        mut request: Request<Buffered>,
        timeout: Duration,
        most_bytes: usize,
    ) -> Result<Response<Bytes>, BoxError> {
        request.headers_mut().insert(
            USER_AGENT,
            const { HeaderValue::from_static(concat!("tower-webhook/", env!("CARGO_PKG_VERSION"))) },
        );
        let started = tokio::time::Instant::now();
        let response = within(timeout, self.0.request(request))
            .await
            .ok_or_else(|| format!("no answer within {timeout:?}"))??;
        let ((head, mut body), mut bytes) = (response.into_parts(), Vec::new());
        let read = async {
            while bytes.len() < most_bytes
                && let Some(Ok(frame)) = body.frame().await
            {
                bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
        };
        within(timeout.saturating_sub(started.elapsed()), read).await;
        Ok(Response::from_parts(head, bytes.into()))
    }
}

pub(crate) fn header_number(
    headers: &HeaderMap,
    name: impl http::header::AsHeaderName,
) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}

/// `Retry-After` in seconds, capped at an hour so that a peer cannot park work for ever.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    header_number(headers, RETRY_AFTER).map(|seconds| Duration::from_secs(seconds.min(3600)))
}
