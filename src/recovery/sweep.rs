use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::LINK;
use http::{HeaderMap, Method};

use super::api::GitHubApi;
use super::error::RecoveryError;
use super::hook::HookId;
use super::ledger::{Ledger, Missed, Row, Standing};
use crate::delivery::Scope;
use crate::inbox::Inbox;
use crate::provider::Provider;
use crate::store::{ReceiptStore, STORE_TIMEOUT, timed};

/// Sweeps one hook's delivery log, and asks again for what never succeeded, oldest first and at most
/// three times each. Progress is logged at `INFO`.
#[must_use]
pub struct Recovery {
    api: GitHubApi,
    hook: HookId,
    known: Known,
    window: Duration,
    with_refusals: bool,
    is_dry_run: bool,
    ledger: Ledger,
    /// The newest row of the last sweep, by GitHub's clock.
    read_until: Option<SystemTime>,
}

/// Where to look for deliveries whose reply alone was lost.
#[derive(Default)]
struct Known {
    inbox: Option<Inbox>,
    receipts: Option<(String, Arc<dyn ReceiptStore>)>,
    tenant: Option<String>,
}

/// What one sweep found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Report {
    /// Rows read from the log.
    pub rows: u64,
    /// Asked for again, in order; in a dry run, what would have been.
    pub requested: Vec<Missed>,
    /// GitHub would not redeliver these.
    pub rejected: Vec<Missed>,
    /// Redelivered three times without success.
    pub given_up: Vec<Missed>,
    /// Skipped because the store holds them.
    pub held: u64,
    /// Skipped because the receiver refused them on purpose.
    pub refused: u64,
    /// Asked for in an earlier sweep, and not yet due again.
    pub waiting: u64,
}

/// Rows show in the log minutes late, so each sweep reads this far back into the one before.
const OVERLAP: Duration = Duration::from_secs(30 * 60);

impl Recovery {
    /// Looks back seven days, which is all that GitHub keeps.
    pub fn new(api: GitHubApi, hook: HookId) -> Self {
        let window = Duration::from_secs(7 * 24 * 3600);
        Self {
            api,
            hook,
            known: Known::default(),
            window,
            with_refusals: false,
            is_dry_run: false,
            ledger: Ledger::default(),
            read_until: None,
        }
    }

    /// Skips deliveries that this inbox holds.
    pub fn inbox(mut self, inbox: &Inbox) -> Self {
        self.known.inbox = Some(inbox.clone());
        self
    }

    /// Skips deliveries that have completed inline, under this receiver's name.
    pub fn receipts(mut self, name: impl Into<String>, store: impl ReceiptStore) -> Self {
        self.known.receipts = Some((name.into(), Arc::new(store)));
        self
    }

    /// The tenant that this hook's deliveries are stored under.
    pub fn tenant(mut self, name: impl Into<String>) -> Self {
        self.known.tenant = Some(name.into());
        self
    }

    /// How far back to look. Keep it shorter than the receipts' retention.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// Also asks for what the receiver refused with 400, 403, 413 or 415, for example after widening a policy.
    pub fn include_refusals(self) -> Self {
        Self {
            with_refusals: true,
            ..self
        }
    }

    /// Reports, and asks for nothing.
    pub fn dry_run(self) -> Self {
        Self {
            is_dry_run: true,
            ..self
        }
    }

    /// Sweeps once. A later sweep reads only what is new, with an overlap.
    pub async fn sweep(&mut self) -> Result<Report, RecoveryError> {
        let mut report = Report {
            rows: self.read_log().await?,
            ..Report::default()
        };
        let mut due = Vec::new();
        for (standing, history) in self.ledger.unsettled(self.with_refusals) {
            history.is_settled = self.known.holds(&history.missed).await?;
            match standing {
                _ if history.is_settled => report.held += 1,
                Standing::Refused => report.refused += 1,
                Standing::GivenUp => report.given_up.push(history.missed.clone()),
                Standing::Waiting => report.waiting += 1,
                Standing::Due => due.push(history),
            }
        }

        let total = due.len();
        for (done, history) in due.into_iter().enumerate() {
            if !self.is_dry_run {
                if done % 100 == 0 {
                    tracing::info!(done, total, "asking for redeliveries");
                }
                let asked = self
                    .api
                    .call(
                        Method::POST,
                        &format!("{}/{}/attempts", self.hook.path, history.last_row()),
                    )
                    .await;
                // Any other failure would be the same for all the rest.
                let is_about_this_one = |error: &RecoveryError| {
                    error
                        .status()
                        .is_some_and(|status| matches!(status.as_u16(), 400 | 404 | 410 | 422))
                };
                let was_taken = asked.map(|_| true).or_else(|error| {
                    if is_about_this_one(&error) {
                        Ok(false)
                    } else {
                        Err(error)
                    }
                })?;
                history.note_request();
                if !was_taken {
                    report.rejected.push(history.missed.clone());
                    continue;
                }
            }
            report.requested.push(history.missed.clone());
        }
        let (requested, rejected, given_up) = (
            report.requested.len(),
            report.rejected.len(),
            report.given_up.len(),
        );
        tracing::info!(
            report.rows,
            requested,
            rejected,
            given_up,
            report.held,
            report.refused,
            report.waiting,
            "swept"
        );
        Ok(report)
    }

    /// Sweeps now and after each `interval`, until `shutdown` resolves. A sweep that fails is logged and tried again.
    pub async fn run_until(mut self, interval: Duration, shutdown: impl Future) {
        let sweeps = async {
            loop {
                if let Err(error) = self.sweep().await {
                    tracing::error!(%error, "the sweep failed");
                }
                tokio::time::sleep(interval).await;
            }
        };
        tokio::select! {
            _ = shutdown => {}
            () = sweeps => {}
        }
    }

    /// Pages from the newest row back; the API has no filter by time.
    async fn read_log(&mut self) -> Result<u64, RecoveryError> {
        let oldest_of_use = SystemTime::now()
            .checked_sub(self.window)
            .unwrap_or(UNIX_EPOCH);
        let from = self
            .read_until
            .map_or(oldest_of_use, |until| oldest_of_use.max(until - OVERLAP));
        self.ledger.forget(oldest_of_use, from);

        let (mut query, mut queries) = (Some("per_page=100".to_owned()), HashSet::new());
        let (mut read, mut newest) = (0, self.read_until);
        while let Some(page) = query.take().filter(|query| queries.insert(query.clone())) {
            let response = self
                .api
                .call(Method::GET, &format!("{}?{page}", self.hook.path))
                .await?;
            let rows: Vec<Row> = serde_json::from_slice(response.body()).map_err(|error| {
                RecoveryError::new(
                    "the answer is no list of deliveries; check the API's URL",
                    error,
                )
            })?;
            if rows.last().is_some_and(|row| row.delivered_at >= from) {
                query = next_query(response.headers());
            }
            for row in rows.into_iter().filter(|row| row.delivered_at >= from) {
                (read, newest) = (read + 1, newest.max(Some(row.delivered_at)));
                self.ledger.enter(row);
            }
            if queries.len() % 10 == 0 {
                tracing::info!(rows = read, "reading the delivery log");
            }
        }
        self.read_until = newest;
        Ok(read)
    }
}

impl Known {
    async fn holds(&self, missed: &Missed) -> Result<bool, RecoveryError> {
        let key = |name: &str| {
            Scope::new(
                name,
                Provider::github().name(),
                &missed.event,
                self.tenant.as_deref(),
            )
            .key(&missed.guid, missed.installation)
        };
        let holds = async {
            if let Some(inbox) = &self.inbox
                && inbox.store().holds(key(inbox.name())).await?
            {
                return Ok(true);
            }
            match &self.receipts {
                Some((name, store)) => store.is_completed(key(name)).await,
                None => Ok(false),
            }
        };
        timed(STORE_TIMEOUT, holds)
            .await
            .map_err(|error| RecoveryError::new("the store failed", error))
    }
}

/// Only the query of the next page's link is used, so no `Link` header can send the credential elsewhere.
fn next_query(headers: &HeaderMap) -> Option<String> {
    let mut links = headers
        .get_all(LINK)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split('<'));
    let (url, _) = links.find_map(|link| {
        link.split_once('>')
            .filter(|(_, parameters)| parameters.contains(r#"rel="next""#))
    })?;
    Some(url.split_once('?')?.1.to_owned())
}

impl fmt::Debug for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recovery")
            .field("api", &self.api)
            .field("hook", &self.hook)
            .finish_non_exhaustive()
    }
}
