//! Sends a test delivery over the network.

use std::time::Duration;

use bytes::Bytes;
use http::Response;

use super::TestDelivery;
use crate::error::BoxError;
use crate::net::client::{Client, read_briefly};
use crate::provider::secrets::Secrets;

const TIMEOUT: Duration = Duration::from_secs(30);

impl TestDelivery {
    /// Signs the delivery with the first secret, and posts it to the URL given to [`to`](Self::to).
    ///
    /// The response may have any status, and a redirect is not followed. Its body is what arrived
    /// within a second of the status, up to 64 KiB.
    ///
    /// ```no_run
    /// use tower_webhook::{Secrets, testing::TestDelivery};
    ///
    /// # async fn run() -> Result<(), tower_webhook::BoxError> {
    /// let ping = TestDelivery::new("ping", "{}").to("http://127.0.0.1:3000/webhook");
    /// let response = ping.post(&Secrets::new("a secret")?).await?;
    /// assert_eq!(response.status(), 200);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Returns a [`ConfigError`](crate::ConfigError) if the delivery cannot be signed or the URL
    /// cannot be used. Returns another error if the receiver cannot be reached, or does not answer
    /// within 30 seconds.
    pub async fn post(&self, secrets: &Secrets) -> Result<Response<Bytes>, BoxError> {
        let request = self.try_signed(secrets)?;
        let (client, _) = Client::new(&request.uri().to_string())?;
        let (head, body) = client.send(request, TIMEOUT).await?.into_parts();
        Ok(Response::from_parts(head, read_briefly(body).await))
    }
}
