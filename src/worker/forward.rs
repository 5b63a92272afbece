//! A handler that posts deliveries to another server.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use tower_service::Service;

use super::failure::Failure;
use crate::body::Buffered;
use crate::delivery::Delivery;
use crate::error::{BoxError, ConfigError};
use crate::net::client::Client;
use crate::net::retry_after::retry_after;
use crate::provider::secrets::Secrets;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A handler that posts each delivery to a URL as JSON, signed again the way its sender signs.
///
/// The request keeps the delivery's id and event. Of the sender's other headers, it has only those
/// that [`Delivery::header`] returns. The destination's status decides what happens next, and the
/// worker does not wait for the body:
///
/// | status | the delivery is |
/// |---|---|
/// | 2xx | completed |
/// | 400, 405, 406, 410 to 418, 422, 426, 428, 431, 451 | a dead letter at once |
/// | any other, or no answer | retried with backoff |
///
/// Redirects are not followed. A failure that comes with `Retry-After` is always retried, and no
/// sooner than the header says, up to an hour. A 429 does not count against a circuit breaker.
///
/// ```
/// use tower_webhook::store::MemoryInbox;
/// use tower_webhook::worker::Forward;
/// use tower_webhook::{Inbox, Secrets};
///
/// let secrets = Secrets::new("the destination's secret")?;
/// let forward = Forward::new("http://127.0.0.1:8080/github", secrets)?;
/// let worker = Inbox::new("relay", MemoryInbox::new()).worker(forward);
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Forward {
    destination: Arc<Destination>,
    timeout: Duration,
}

struct Destination {
    client: Client,
    uri: Uri,
    secrets: Secrets,
}

impl Forward {
    /// Creates a handler that posts to `url` and signs with the first of `secrets`.
    ///
    /// An `https` server is checked against the system's root certificates, with your
    /// application's rustls crypto provider: the installed default, or else the one compiled in.
    ///
    /// # Errors
    ///
    /// Returns an error if the URL is not an `http` or `https` URL, or contains a user name. For
    /// `https`, it also returns one if there is no crypto provider or no root certificate.
    pub fn new(url: &str, secrets: Secrets) -> Result<Self, ConfigError> {
        let (client, uri) = Client::new(url)?;
        Ok(Self {
            destination: Arc::new(Destination {
                client,
                uri,
                secrets,
            }),
            timeout: DEFAULT_TIMEOUT,
        })
    }

    /// Sets how long to wait for an answer, connecting included. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn post(self, delivery: Delivery) -> Result<(), BoxError> {
        // If the secret cannot sign for this sender, an operator can fix it, so the delivery is
        // retried.
        let request = self.destination.request(&delivery)?;

        let client = &self.destination.client;
        let (head, body) = client.send(request, self.timeout).await?.into_parts();
        client.drain(body);
        if head.status.is_success() {
            return Ok(());
        }
        Err(failure(head.status, &head.headers).into())
    }
}

impl Service<Delivery> for Forward {
    type Response = ();
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, delivery: Delivery) -> Self::Future {
        Box::pin(self.clone().post(delivery))
    }
}

impl fmt::Debug for Forward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The path and the query may contain a token.
        f.debug_struct("Forward")
            .field("host", &self.destination.uri.host())
            .finish_non_exhaustive()
    }
}

impl Destination {
    fn request(&self, delivery: &Delivery) -> Result<Request<Buffered>, BoxError> {
        let payload = delivery.payload();
        let provider = delivery.provider();
        let mut headers = provider.sign(&self.secrets, delivery.id(), delivery.event(), payload)?;
        headers.extend(delivery.facts().headers.iter().cloned());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));

        let mut request = Request::post(&self.uri).body(payload.clone().into())?;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

/// Tells the worker what to do about an answer other than 2xx.
fn failure(status: StatusCode, headers: &HeaderMap) -> Failure {
    let cause = format!("the destination answered {status}");
    let least_delay = retry_after(headers).unwrap_or_default();
    if status == StatusCode::TOO_MANY_REQUESTS {
        Failure::throttled(least_delay, cause)
    } else if rejects_the_request_itself(status) && !headers.contains_key(RETRY_AFTER) {
        Failure::permanent(cause)
    } else {
        Failure::retry_no_sooner_than(least_delay, cause)
    }
}

/// Whether the same request would get this status again, however long we waited.
///
/// Statuses such as 401, 403 and 404 are not among them: a deploy or the rotation of a secret can
/// cause those temporarily. An unknown status is not among them either.
fn rejects_the_request_itself(status: StatusCode) -> bool {
    matches!(
        status.as_u16(),
        400 | 405 | 406 | 410..=418 | 422 | 426 | 428 | 431 | 451
    )
}
