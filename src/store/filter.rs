//! Selects the entries that an inbox lists.

use std::time::SystemTime;

use super::{Entry, State, Summary};

/// Selects entries to list, oldest first. An entry must meet every condition that is set.
///
/// ```
/// use tower_webhook::store::{Filter, State};
///
/// let dead_pushes = Filter::new().state(State::Dead).event("push").limit(20);
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
#[must_use]
pub struct Filter {
    /// See [`state`](Self::state()).
    pub state: Option<State>,
    /// See [`event`](Self::event()).
    pub event: Option<String>,
    /// See [`repository`](Self::repository()).
    pub repository: Option<String>,
    /// See [`secret_label`](Self::secret_label()).
    pub secret_label: Option<String>,
    /// See [`ids`](Self::ids()).
    pub ids: Option<Vec<String>>,
    /// Selects entries whose `(received_at, number)` is greater than this.
    pub after: Option<(SystemTime, i64)>,
    /// See [`until`](Self::until()).
    pub until: Option<SystemTime>,
    /// See [`limit`](Self::limit()).
    pub limit: u32,
}

impl Filter {
    /// Creates a filter that selects the first 100 entries.
    pub fn new() -> Self {
        Self {
            state: None,
            event: None,
            repository: None,
            secret_label: None,
            ids: None,
            after: None,
            until: None,
            limit: 100,
        }
    }

    /// Selects entries in this state.
    pub fn state(mut self, state: State) -> Self {
        self.state = Some(state);
        self
    }

    /// Selects entries by `event`, by `event.action`, or by the start of a dotted event name.
    ///
    /// `customer.subscription` selects `customer.subscription.updated`, but `invoice.payment` does
    /// not select `invoice.payment_failed`. An action matches only as a whole.
    pub fn event(mut self, pattern: impl Into<String>) -> Self {
        self.event = Some(pattern.into());
        self
    }

    /// Selects entries from one repository, given its full name or its numeric id. The name's case
    /// does not matter.
    pub fn repository(mut self, repository: impl ToString) -> Self {
        self.repository = Some(repository.to_string());
        self
    }

    /// Selects entries that were signed with the secret that has this label.
    pub fn secret_label(mut self, label: impl Into<String>) -> Self {
        self.secret_label = Some(label.into());
        self
    }

    /// Selects entries that have one of these delivery ids.
    pub fn ids(mut self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ids = Some(ids.into_iter().map(Into::into).collect());
        self
    }

    /// Selects entries that were received at or after this time.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.after = self.after.max(Some((time, 0)));
        self
    }

    /// Selects entries that were received before this time.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.until = Some(time);
        self
    }

    /// Selects the entries that follow `entry`. Pass the last entry of a page to get the next page.
    pub fn after(mut self, entry: &Entry) -> Self {
        self.after = self.after.max(Some((entry.received_at, entry.number)));
        self
    }

    /// Selects at most this many entries.
    pub fn limit(mut self, entries: u32) -> Self {
        self.limit = entries;
        self
    }

    /// The repository condition as an id, if it is a number.
    pub(super) fn repository_id(&self) -> Option<u64> {
        self.repository.as_ref()?.parse().ok()
    }

    /// Whether `entry` meets every condition. The SQL stores' `list.sql` files do the same.
    pub(super) fn matches(&self, entry: &Entry) -> bool {
        let summary = &entry.summary;
        let position = (entry.received_at, entry.number);
        let label = self.secret_label.as_ref();
        let ids = self.ids.as_ref();

        self.state.is_none_or(|state| state == entry.state)
            && self.matches_event(summary)
            && self.matches_repository(summary)
            && label.is_none_or(|label| *label == summary.secret_label)
            && ids.is_none_or(|ids| ids.contains(&summary.id))
            && self.after.is_none_or(|after| position > after)
            && self.until.is_none_or(|until| entry.received_at < until)
    }

    fn matches_event(&self, summary: &Summary) -> bool {
        let Some(pattern) = &self.event else {
            return true;
        };
        if summary.is_event_under(pattern) {
            return true;
        }
        let action = summary.action.as_ref();
        action.is_some_and(|action| *pattern == format!("{}.{action}", summary.event))
    }

    fn matches_repository(&self, summary: &Summary) -> bool {
        let Some(wanted) = &self.repository else {
            return true;
        };
        if summary.repository_id.is_some() && summary.repository_id == self.repository_id() {
            return true;
        }
        let name = summary.repository.as_ref();
        name.is_some_and(|name| name.eq_ignore_ascii_case(wanted))
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self::new()
    }
}
