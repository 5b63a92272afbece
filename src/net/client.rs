//! The HTTP client. It follows no redirect and uses no proxy.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::tls;
use crate::body::Buffered;
use crate::error::{BoxError, ConfigError};

const PRODUCT: &str = concat!("tower-webhook/", env!("CARGO_PKG_VERSION"));

/// How long [`read_briefly`] waits for a body.
const BRIEF_READ_TIME: Duration = Duration::from_secs(1);

/// How much of a body [`read_briefly`] reads.
const BRIEF_READ_BYTES: usize = 64 * 1024;

/// The most bodies that are drained at once. Each holds a socket, and a server might never end its
/// bodies.
const MAX_DRAINS: usize = 64;

/// A pool of connections to one server.
#[derive(Clone)]
pub(crate) struct Client {
    transport: Transport,
    drains: Arc<Semaphore>,
}

#[derive(Clone)]
enum Transport {
    /// Needs neither a crypto provider nor root certificates.
    Plain(legacy::Client<HttpConnector, Buffered>),
    Tls(legacy::Client<HttpsConnector<HttpConnector>, Buffered>),
}

impl Client {
    /// Returns a client for the server that `url` names, and the parsed URL.
    ///
    /// An error never quotes the URL, which may contain a token.
    pub(crate) fn new(url: &str) -> Result<(Self, Uri), ConfigError> {
        let uri = parse_url(url)?;
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new());

        let transport = if uri.scheme() == Some(&Scheme::HTTPS) {
            let config = tls::client_config()
                .map_err(|error| ConfigError::caused_by("cannot use https", error))?;
            tcp.enforce_http(false);
            Transport::Tls(builder.build(HttpsConnector::from((tcp, config))))
        } else {
            Transport::Plain(builder.build(tcp))
        };
        let drains = Arc::new(Semaphore::new(MAX_DRAINS));
        Ok((Self { transport, drains }, uri))
    }

    /// Sends a request, and returns as soon as the head of the response has arrived.
    pub(crate) async fn send(
        &self,
        mut request: Request<Buffered>,
        limit: Duration,
    ) -> Result<Response<Incoming>, BoxError> {
        let product = const { HeaderValue::from_static(PRODUCT) };
        request.headers_mut().insert(USER_AGENT, product);
        let response = match &self.transport {
            Transport::Plain(client) => client.request(request),
            Transport::Tls(client) => client.request(request),
        };
        match timeout(limit, response).await {
            Ok(response) => Ok(response?),
            Err(_) => {
                let message = format!("no answer within {limit:?}");
                Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
            }
        }
    }

    /// Discards a body in the background. Its connection is reused if the body ends soon, and
    /// closed otherwise.
    pub(crate) fn drain(&self, body: Incoming) {
        if body.is_end_stream() {
            return;
        }
        if let Ok(permit) = self.drains.clone().try_acquire_owned() {
            tokio::spawn(async move {
                read_briefly(body).await;
                drop(permit);
            });
        }
    }
}

/// Returns the start of a body that is not worth waiting for: what arrives within a second, up to
/// 64 KiB.
pub(crate) async fn read_briefly(mut body: Incoming) -> Bytes {
    let mut bytes = Vec::new();
    let read = async {
        while bytes.len() < BRIEF_READ_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            if let Some(data) = frame.data_ref() {
                bytes.extend_from_slice(data);
            }
        }
    };
    let _ = timeout(BRIEF_READ_TIME, read).await;
    bytes.truncate(BRIEF_READ_BYTES);
    bytes.into()
}

fn parse_url(url: &str) -> Result<Uri, ConfigError> {
    let invalid =
        || ConfigError::new("the URL must look like https://host/path or http://host/path");
    let uri: Uri = url.parse().map_err(|_| invalid())?;
    let authority = uri.authority().ok_or_else(invalid)?;
    if !matches!(uri.scheme_str(), Some("http" | "https")) || authority.host().is_empty() {
        return Err(invalid());
    }
    if authority.as_str().contains('@') {
        return Err(ConfigError::new(
            "the URL contains a user name or password, which would not be sent",
        ));
    }
    // The client would use the scheme's default port instead.
    if authority.as_str() != authority.host() && authority.port().is_none() {
        return Err(ConfigError::new(
            "the URL's port is not a number from 0 to 65535",
        ));
    }
    Ok(uri)
}
