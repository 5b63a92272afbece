//! The source allowlist, kept up to date from GitHub's API.

use std::time::Duration;

use http::Method;

use super::api::GitHubApi;
use super::error::RecoveryError;
use crate::source::SourceLayer;

impl GitHubApi {
    /// An allowlist of the addresses that GitHub sends hooks from, fetched now and again at each `interval`.
    ///
    /// A refresh that fails is logged, and the last good list stays. Refreshing ends when the layer is dropped.
    pub async fn source_layer(mut self, interval: Duration) -> Result<SourceLayer, RecoveryError> {
        let unusable = |error| RecoveryError::new("GitHub's list of addresses is unusable", error);
        let layer = SourceLayer::new(self.hook_ranges().await?).map_err(unusable)?;
        let refreshed = layer.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(interval).await;
                if refreshed.is_last_clone() {
                    return;
                }
                if let Err(error) = self
                    .hook_ranges()
                    .await
                    .and_then(|ranges| refreshed.replace(ranges).map_err(unusable))
                {
                    tracing::warn!(%error, "keeping the last good list of GitHub's addresses");
                }
            }
        });
        Ok(layer)
    }

    async fn hook_ranges(&mut self) -> Result<Vec<String>, RecoveryError> {
        #[derive(serde::Deserialize)]
        struct Meta {
            hooks: Vec<String>,
        }
        let meta = serde_json::from_slice::<Meta>(self.call(Method::GET, "/meta").await?.body());
        Ok(meta
            .map_err(|error| RecoveryError::new("GitHub's answer lists no hook addresses", error))?
            .hooks)
    }
}
