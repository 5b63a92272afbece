//! What GitHub's delivery log says of each delivery, kept from one sweep to the next.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer};
use tokio::time::Instant;

/// One attempt in GitHub's log. A redelivery is a new row with the same guid.
#[derive(Deserialize)]
pub(super) struct Row {
    id: u64,
    guid: String,
    #[serde(deserialize_with = "timestamp")]
    pub(super) delivered_at: SystemTime,
    redelivery: bool,
    /// Free text; only `OK` is a success.
    status: String,
    status_code: u16,
    event: String,
    installation_id: Option<u64>,
}

fn timestamp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    let timestamp: jiff::Timestamp = String::deserialize(deserializer)?
        .parse()
        .map_err(serde::de::Error::custom)?;
    timestamp.try_into().map_err(serde::de::Error::custom)
}

/// A delivery that has never succeeded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missed {
    /// The delivery id.
    pub guid: String,
    /// The event.
    pub event: String,
    /// The App's installation.
    pub installation: Option<u64>,
    /// When GitHub first tried, as far back as the sweep looked.
    pub first_tried_at: SystemTime,
    /// What the receiver answered to the last try; 0 or a 5xx of GitHub's own when it did not.
    pub status_code: u16,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// An App gets one guid for several installations.
    deliveries: HashMap<(String, Option<u64>), History>,
    latest_success: Option<SystemTime>,
}

pub(super) struct History {
    pub(super) missed: Missed,
    /// The time and id of its first and last row.
    first: (SystemTime, u64),
    last: (SystemTime, u64),
    redeliveries: BTreeSet<u64>,
    /// It succeeded, or the store holds it.
    pub(super) is_settled: bool,
    /// How many redeliveries there are once our requests show in the log, and when we last asked.
    asked: Option<(usize, Instant)>,
}

pub(super) enum Standing {
    Refused,
    GivenUp,
    Waiting,
    Due,
}

const MOST_REDELIVERIES: usize = 3;

impl Ledger {
    pub(super) fn enter(&mut self, row: Row) {
        let Row {
            id,
            guid,
            delivered_at,
            redelivery,
            status,
            status_code,
            event,
            installation_id: installation,
        } = row;
        let at = (delivered_at, id);
        let history = self
            .deliveries
            .entry((guid.clone(), installation))
            .or_insert_with(|| History {
                missed: Missed {
                    guid,
                    event,
                    installation,
                    first_tried_at: delivered_at,
                    status_code,
                },
                first: at,
                last: at,
                redeliveries: BTreeSet::new(),
                is_settled: false,
                asked: None,
            });
        history.first = history.first.min(at);
        history.missed.first_tried_at = history.first.0;
        if at > history.last {
            (history.last, history.missed.status_code) = (at, status_code);
        }
        history.redeliveries.extend(redelivery.then_some(id));
        history.is_settled |= status == "OK";
        self.latest_success = self
            .latest_success
            .max((status == "OK").then_some(delivered_at));
    }

    /// Forgets what is too old to redeliver, and what is settled and will not be read again.
    pub(super) fn forget(&mut self, oldest_of_use: SystemTime, read_again_from: SystemTime) {
        self.deliveries.retain(|_, history| {
            history.last.0
                >= if history.is_settled {
                    read_again_from
                } else {
                    oldest_of_use
                }
        });
    }

    /// The deliveries that are not settled, oldest first.
    pub(super) fn unsettled(&mut self, with_refusals: bool) -> Vec<(Standing, &mut History)> {
        let unsettled = self
            .deliveries
            .values_mut()
            .filter(|history| !history.is_settled);
        let mut judged: Vec<_> = unsettled
            .map(|history| {
                (
                    history.standing(with_refusals, self.latest_success),
                    history,
                )
            })
            .collect();
        judged.sort_by_key(|(_, history)| history.first);
        judged
    }
}

impl History {
    pub(super) fn last_row(&self) -> u64 {
        self.last.1
    }

    pub(super) fn note_request(&mut self) {
        self.asked = Some((self.tries() + 1, Instant::now()));
    }

    fn tries(&self) -> usize {
        self.redeliveries
            .len()
            .max(self.asked.map_or(0, |(tries, _)| tries))
    }

    fn standing(&self, with_refusals: bool, latest_success: Option<SystemTime>) -> Standing {
        // Rows show minutes late, and a receiver that is still down must not use up every try. So ask
        // again once the last try has failed and something else has got through since, or much later.
        let is_too_soon = self.asked.is_some_and(|(tries, asked_at)| {
            let receiver_is_back =
                self.redeliveries.len() >= tries && latest_success >= Some(self.last.0);
            !receiver_is_back
                && asked_at.elapsed()
                    < Duration::from_secs(if tries == 1 { 30 * 60 } else { 12 * 3600 })
        });
        if matches!(self.missed.status_code, 400 | 403 | 413 | 415) && !with_refusals {
            Standing::Refused
        } else if self.tries() >= MOST_REDELIVERIES {
            Standing::GivenUp
        } else if is_too_soon {
            Standing::Waiting
        } else {
            Standing::Due
        }
    }
}
