//! What the delivery log says about each delivery, kept from one sweep to the next.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::log::Row;
use super::report::Missed;

const MAX_REDELIVERIES: usize = 3;

// How long a delivery waits for its next redelivery while the receiver seems to be down.
const WAIT_AFTER_FIRST_REQUEST: Duration = Duration::from_secs(30 * 60);
const WAIT_AFTER_LATER_REQUESTS: Duration = Duration::from_secs(12 * 60 * 60);

#[derive(Default)]
pub(super) struct Histories {
    /// By guid and installation, because an App gets the same guid for several installations.
    deliveries: HashMap<(String, Option<u64>), History>,
    latest_success: Option<SystemTime>,
}

/// What a sweep should do about a delivery that has not succeeded.
pub(super) enum Verdict {
    /// Skip it, because the receiver refused it on purpose.
    Refused,
    /// Skip it, because its redeliveries are used up.
    GivenUp,
    /// Leave it for a later sweep.
    Waiting,
    /// Ask for it again.
    Due,
}

impl Histories {
    /// Adds a row. Rows may come in any order, and more than once.
    pub(super) fn record(&mut self, row: &Row) {
        if row.is_success() {
            self.latest_success = self.latest_success.max(Some(row.delivered_at));
        }
        self.deliveries
            .entry((row.guid.clone(), row.installation_id))
            .or_insert_with(|| History::new(row))
            .record(row);
    }

    /// Forgets the deliveries from before `window_start`, and the settled ones whose rows a sweep
    /// that starts at `read_from` will not see again.
    pub(super) fn prune(&mut self, window_start: SystemTime, read_from: SystemTime) {
        self.deliveries.retain(|_, history| {
            let keep_from = if history.is_settled {
                read_from
            } else {
                window_start
            };
            history.last.time >= keep_from
        });
    }

    /// Returns the deliveries that are not settled, oldest first.
    pub(super) fn unsettled(&mut self, include_refusals: bool) -> Vec<(Verdict, &mut History)> {
        let mut unsettled = Vec::new();
        for history in self.deliveries.values_mut() {
            if !history.is_settled {
                let verdict = history.verdict(include_refusals, self.latest_success);
                unsettled.push((verdict, history));
            }
        }
        unsettled.sort_by_key(|(_, history)| history.first);
        unsettled
    }
}

/// The history of GitHub's attempts to make one delivery.
pub(super) struct History {
    pub(super) missed: Missed,
    /// Whether it needs no recovery, because it has succeeded or the store has it.
    pub(super) is_settled: bool,
    first: Position,
    last: Position,
    /// The ids of the rows that are redeliveries.
    redeliveries: BTreeSet<u64>,
    last_request: Option<Request>,
}

/// A row's place in the log. The id orders rows that have the same time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    time: SystemTime,
    row_id: u64,
}

/// A redelivery that we have requested. It can take minutes to appear in the log.
struct Request {
    /// Which redelivery it asked for, counting from one.
    number: usize,
    sent_at: Instant,
}

impl History {
    pub(super) fn last_row_id(&self) -> u64 {
        self.last.row_id
    }

    /// Notes that we have just asked for a redelivery.
    pub(super) fn record_request(&mut self) {
        self.last_request = Some(Request {
            number: self.redelivery_count() + 1,
            sent_at: Instant::now(),
        });
    }

    fn new(row: &Row) -> Self {
        Self {
            missed: Missed {
                guid: row.guid.clone(),
                event: row.event.clone(),
                installation: row.installation_id,
                first_tried_at: row.delivered_at,
                status_code: row.status_code,
            },
            is_settled: false,
            first: Position::of(row),
            last: Position::of(row),
            redeliveries: BTreeSet::new(),
            last_request: None,
        }
    }

    fn record(&mut self, row: &Row) {
        let position = Position::of(row);
        if position < self.first {
            self.first = position;
            self.missed.first_tried_at = row.delivered_at;
        }
        if position > self.last {
            self.last = position;
            self.missed.status_code = row.status_code;
        }
        if row.redelivery {
            self.redeliveries.insert(row.id);
        }
        if row.is_success() {
            self.is_settled = true;
        }
    }

    /// Counts the redeliveries, including those of ours that the log does not show yet.
    fn redelivery_count(&self) -> usize {
        match &self.last_request {
            Some(request) => request.number.max(self.redeliveries.len()),
            None => self.redeliveries.len(),
        }
    }

    fn verdict(&self, include_refusals: bool, latest_success: Option<SystemTime>) -> Verdict {
        let was_refused = matches!(self.missed.status_code, 400 | 403 | 413 | 415);
        if was_refused && !include_refusals {
            Verdict::Refused
        } else if self.redelivery_count() >= MAX_REDELIVERIES {
            Verdict::GivenUp
        } else if self.must_wait(latest_success) {
            Verdict::Waiting
        } else {
            Verdict::Due
        }
    }

    /// Keeps a receiver that is still down from using up every redelivery.
    ///
    /// We ask again once the log shows that our last request failed and that another delivery has
    /// succeeded since. Without that sign, we ask again only after a long wait.
    fn must_wait(&self, latest_success: Option<SystemTime>) -> bool {
        let Some(request) = &self.last_request else {
            return false;
        };
        let is_in_log = self.redeliveries.len() >= request.number;
        if is_in_log && latest_success >= Some(self.last.time) {
            return false;
        }
        let wait = match request.number {
            1 => WAIT_AFTER_FIRST_REQUEST,
            _ => WAIT_AFTER_LATER_REQUESTS,
        };
        request.sent_at.elapsed() < wait
    }
}

impl Position {
    fn of(row: &Row) -> Self {
        Self {
            time: row.delivered_at,
            row_id: row.id,
        }
    }
}
