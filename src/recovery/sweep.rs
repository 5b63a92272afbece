//! The sweep: read the delivery log, then ask for what is missing.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::api::GitHubApi;
use super::error::RecoveryError;
use super::histories::{Histories, Verdict};
use super::hook::HookId;
use super::log::FIRST_PAGE;
use super::report::Report;
use super::stores::Stores;
use crate::inbox::Inbox;
use crate::store::ReceiptStore;

/// The longest that any edition of GitHub keeps its delivery log.
const DEFAULT_WINDOW: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Rows can take minutes to appear in the log, so each sweep reads this far back into the previous
/// one.
const OVERLAP: Duration = Duration::from_secs(30 * 60);

const PAGES_PER_PROGRESS_LINE: usize = 10;
const REQUESTS_PER_PROGRESS_LINE: usize = 100;

/// Reads one hook's delivery log, and asks GitHub to redeliver what never succeeded.
///
/// It asks for the oldest deliveries first, and for each at most three times. Progress is logged
/// at the `INFO` level.
#[must_use]
pub struct Recovery {
    api: GitHubApi,
    hook: HookId,
    stores: Stores,
    window: Duration,
    include_refusals: bool,
    is_dry_run: bool,
    histories: Histories,
    /// The time of the newest row read so far, by GitHub's clock.
    newest_row: Option<SystemTime>,
}

impl Recovery {
    /// Creates a recovery for this hook. Nothing is requested until the first sweep.
    pub fn new(api: GitHubApi, hook: HookId) -> Self {
        Self {
            api,
            hook,
            stores: Stores::default(),
            window: DEFAULT_WINDOW,
            include_refusals: false,
            is_dry_run: false,
            histories: Histories::default(),
            newest_row: None,
        }
    }

    /// Skips the deliveries that this inbox already has.
    pub fn inbox(mut self, inbox: &Inbox) -> Self {
        self.stores.inbox = Some(inbox.clone());
        self
    }

    /// Skips the deliveries that the inline receiver with this name has completed.
    pub fn receipts(mut self, name: impl Into<String>, store: impl ReceiptStore) -> Self {
        self.stores.receipts = Some((name.into(), Arc::new(store)));
        self
    }

    /// Sets the tenant that this hook's deliveries are stored under.
    pub fn tenant(mut self, name: impl Into<String>) -> Self {
        self.stores.tenant = Some(name.into());
        self
    }

    /// Sets how far back to look. The default is seven days, the most that GitHub keeps.
    ///
    /// Keep it shorter than the retention of your receipts. Otherwise a delivery that has
    /// completed and whose receipt has expired could run again.
    pub fn window(mut self, window: Duration) -> Self {
        self.window = window;
        self
    }

    /// Also asks for the deliveries that the receiver refused with 400, 403, 413 or 415. This is
    /// useful after you have widened a policy or raised a limit.
    pub fn include_refusals(mut self) -> Self {
        self.include_refusals = true;
        self
    }

    /// Makes sweeps report what they would ask for, without asking.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }

    /// Sweeps once. Later sweeps read only the new rows and the 30 minutes before them.
    ///
    /// # Errors
    ///
    /// Returns an error if GitHub's API or the store cannot be used. If GitHub refuses to
    /// redeliver a single delivery, that is not an error: see [`Report::rejected`].
    pub async fn sweep(&mut self) -> Result<Report, RecoveryError> {
        let mut report = Report {
            rows: self.read_log().await?,
            ..Report::default()
        };
        self.request_missed(&mut report).await?;
        tracing::info!(
            report.rows,
            requested = report.requested.len(),
            rejected = report.rejected.len(),
            given_up = report.given_up.len(),
            report.held,
            report.refused,
            report.waiting,
            "swept"
        );
        Ok(report)
    }

    /// Sweeps at once and again after each `interval`, until `shutdown` resolves.
    ///
    /// A sweep that fails is logged, and the next one runs as usual.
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

    /// Reads the new rows into the histories, and returns how many it read.
    ///
    /// The API cannot filter by time, so this pages back from the newest row.
    async fn read_log(&mut self) -> Result<u64, RecoveryError> {
        let window_start = SystemTime::now()
            .checked_sub(self.window)
            .unwrap_or(UNIX_EPOCH);
        let read_from = match self.newest_row {
            Some(newest) => window_start.max(newest - OVERLAP),
            None => window_start,
        };
        self.histories.prune(window_start, read_from);

        let mut rows = 0;
        let mut newest_row = self.newest_row;
        let mut query = FIRST_PAGE.to_owned();
        // Remembering the pages ends the loop even if their links form a cycle.
        let mut visited = HashSet::new();
        while visited.insert(query.clone()) {
            let page = self.api.log_page(&self.hook, &query).await?;
            for row in page.rows.iter().filter(|row| row.delivered_at >= read_from) {
                self.histories.record(row);
                newest_row = newest_row.max(Some(row.delivered_at));
                rows += 1;
            }
            if visited.len() % PAGES_PER_PROGRESS_LINE == 0 {
                tracing::info!(rows, "reading the delivery log");
            }
            match (page.rows.last(), page.next) {
                (Some(oldest), Some(next)) if oldest.delivered_at >= read_from => query = next,
                _ => break,
            }
        }

        // This is set only after the last page. Otherwise a failed sweep would make the next one
        // skip rows.
        self.newest_row = newest_row;
        Ok(rows)
    }

    /// Asks for the deliveries that are due, and accounts for every unsettled one in `report`.
    async fn request_missed(&mut self, report: &mut Report) -> Result<(), RecoveryError> {
        let mut due = Vec::new();
        for (verdict, history) in self.histories.unsettled(self.include_refusals) {
            if self.stores.contains(&history.missed).await? {
                history.is_settled = true;
                report.held += 1;
                continue;
            }
            match verdict {
                Verdict::Refused => report.refused += 1,
                Verdict::GivenUp => report.given_up.push(history.missed.clone()),
                Verdict::Waiting => report.waiting += 1,
                Verdict::Due => due.push(history),
            }
        }

        if self.is_dry_run {
            report.requested = due.iter().map(|history| history.missed.clone()).collect();
            return Ok(());
        }

        let total = due.len();
        for (done, history) in due.into_iter().enumerate() {
            if done % REQUESTS_PER_PROGRESS_LINE == 0 {
                tracing::info!(done, total, "asking for redeliveries");
            }
            let agreed = self
                .api
                .redeliver(&self.hook, history.last_row_id())
                .await?;
            history.record_request();
            if agreed {
                report.requested.push(history.missed.clone());
            } else {
                report.rejected.push(history.missed.clone());
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recovery")
            .field("api", &self.api)
            .field("hook", &self.hook)
            .finish_non_exhaustive()
    }
}
