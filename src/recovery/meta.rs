//! A source allowlist that is kept up to date from GitHub's `/meta` endpoint.

use std::time::Duration;

use http::Method;
use serde::Deserialize;

use super::api::GitHubApi;
use super::error::{RecoveryError, RecoveryErrorKind};
use crate::error::BoxError;
use crate::source::SourceLayer;

impl GitHubApi {
    /// Returns an allowlist of the addresses that GitHub sends webhooks from.
    ///
    /// A background task fetches the list again after each `interval`, until the layer is dropped.
    /// If that fails, it logs a warning and keeps the last good list.
    ///
    /// # Errors
    ///
    /// Returns an error if the first list cannot be fetched or is not valid.
    pub async fn source_layer(mut self, interval: Duration) -> Result<SourceLayer, RecoveryError> {
        let layer = SourceLayer::new(self.hook_ranges().await?).map_err(invalid_list)?;
        tokio::spawn(self.keep_refreshing(layer.clone(), interval));
        Ok(layer)
    }

    async fn keep_refreshing(mut self, layer: SourceLayer, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            if layer.is_last_clone() {
                return;
            }
            if let Err(error) = self.refresh(&layer).await {
                tracing::warn!(%error, "keeping the last good list of GitHub's addresses");
            }
        }
    }

    async fn refresh(&mut self, layer: &SourceLayer) -> Result<(), RecoveryError> {
        let ranges = self.hook_ranges().await?;
        layer.replace(ranges).map_err(invalid_list)
    }

    async fn hook_ranges(&mut self) -> Result<Vec<String>, RecoveryError> {
        let response = self.call(Method::GET, "/meta").await?;
        let meta: Meta = serde_json::from_slice(response.body()).map_err(invalid_list)?;
        Ok(meta.hooks)
    }
}

#[derive(Deserialize)]
struct Meta {
    hooks: Vec<String>,
}

fn invalid_list(source: impl Into<BoxError>) -> RecoveryError {
    RecoveryError::new(
        RecoveryErrorKind::InvalidResponse,
        "GitHub's response has no usable list of hook addresses",
        source,
    )
}
