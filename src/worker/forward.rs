use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Uri};
use tower_service::Service;

use super::failure::Failure;
use crate::delivery::Delivery;
use crate::error::{BoxError, ConfigError};
use crate::net::client::{Client, retry_after};
use crate::provider::secrets::Secrets;

/// A handler that posts each delivery to a URL as JSON, signed again the way its sender signs.
///
/// It keeps the id and event, and passes on only the headers that [`Delivery::header`] offers. Any
/// answer but 2xx is a failure, a redirect too. `Retry-After` can lengthen the backoff.
///
/// ```
/// use tower_webhook::store::MemoryInbox;
/// use tower_webhook::worker::Forward;
/// use tower_webhook::{Inbox, Secrets};
///
/// let forward = Forward::new("http://127.0.0.1:8080/github", Secrets::new("the destination's secret")?)?;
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
    /// Signs with the first of `secrets`. An `https` URL is checked against the system's roots.
    pub fn new(url: &str, secrets: Secrets) -> Result<Self, ConfigError> {
        let (client, uri) = Client::new(url)?;
        Ok(Self {
            destination: Arc::new(Destination {
                client,
                uri,
                secrets,
            }),
            timeout: Duration::from_secs(30),
        })
    }

    /// How long to wait for an answer, connecting included. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn post(self, delivery: Delivery) -> Result<(), BoxError> {
        let Destination {
            client,
            uri,
            secrets,
        } = &*self.destination;
        let mut request = Request::post(uri).body(delivery.payload().clone().into())?;
        *request.headers_mut() = delivery.provider().sign(
            secrets,
            delivery.id(),
            delivery.event(),
            delivery.payload(),
        )?;
        request
            .headers_mut()
            .extend(delivery.facts().headers.iter().cloned());
        request.headers_mut().insert(
            CONTENT_TYPE,
            const { HeaderValue::from_static("application/json") },
        );

        // The body is read only so that the connection can be used again.
        let response = client.send(request, self.timeout, 64 << 10).await?;
        if response.status().is_success() {
            return Ok(());
        }
        let cause = format!("the destination answered {}", response.status());
        Err(Failure::retry_no_sooner_than(
            retry_after(response.headers()).unwrap_or_default(),
            cause,
        )
        .into())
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
        // The path and query can hold a token.
        f.debug_struct("Forward")
            .field("host", &self.destination.uri.host())
            .finish_non_exhaustive()
    }
}
