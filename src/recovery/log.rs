//! A hook's delivery log, as GitHub's API presents it.

use std::time::SystemTime;

use http::header::LINK;
use http::{HeaderMap, Method};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::api::GitHubApi;
use super::error::{RecoveryError, RecoveryErrorKind};
use super::hook::HookId;

/// The query for the newest page, at the largest size that GitHub allows.
pub(super) const FIRST_PAGE: &str = "per_page=100";

pub(super) struct Page {
    /// Newest first.
    pub(super) rows: Vec<Row>,
    /// The query for the next older page.
    pub(super) next: Option<String>,
}

/// One attempt by GitHub to make a delivery. A redelivery is a new row with the same guid.
#[derive(Deserialize)]
pub(super) struct Row {
    pub(super) id: u64,
    pub(super) guid: String,
    #[serde(deserialize_with = "timestamp")]
    pub(super) delivered_at: SystemTime,
    pub(super) redelivery: bool,
    /// Free text, such as `OK` or `timed out`.
    status: String,
    pub(super) status_code: u16,
    pub(super) event: String,
    pub(super) installation_id: Option<u64>,
}

impl Row {
    pub(super) fn is_success(&self) -> bool {
        self.status == "OK"
    }
}

impl GitHubApi {
    pub(super) async fn log_page(
        &mut self,
        hook: &HookId,
        query: &str,
    ) -> Result<Page, RecoveryError> {
        let path = format!("{}?{query}", hook.path);
        let response = self.call(Method::GET, &path).await?;
        let rows = serde_json::from_slice(response.body()).map_err(|error| {
            RecoveryError::new(
                RecoveryErrorKind::InvalidResponse,
                "the response is not a list of deliveries; check the API's URL",
                error,
            )
        })?;
        let next = next_query(response.headers());
        Ok(Page { rows, next })
    }

    /// Asks for the delivery in this row again, and returns whether GitHub agreed.
    ///
    /// Returns an error for a failure that would affect every other delivery too.
    pub(super) async fn redeliver(
        &mut self,
        hook: &HookId,
        row_id: u64,
    ) -> Result<bool, RecoveryError> {
        let path = format!("{}/{row_id}/attempts", hook.path);
        let Err(error) = self.call(Method::POST, &path).await else {
            return Ok(true);
        };
        match error.status().map(u16::from) {
            Some(400 | 404 | 410 | 422) => Ok(false),
            _ => Err(error),
        }
    }
}

/// Returns the query of the link to the next page. The rest of the link is ignored, so that no
/// `Link` header can send the credential to another host.
fn next_query(headers: &HeaderMap) -> Option<String> {
    let (url, _) = headers
        .get_all(LINK)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split('<'))
        .filter_map(|link| link.split_once('>'))
        .find(|(_, parameters)| parameters.contains(r#"rel="next""#))?;
    let (_, query) = url.split_once('?')?;
    Some(query.to_owned())
}

fn timestamp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    let text = String::deserialize(deserializer)?;
    let timestamp: jiff::Timestamp = text.parse().map_err(D::Error::custom)?;
    timestamp.try_into().map_err(D::Error::custom)
}
