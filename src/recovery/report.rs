//! The result of a sweep.

use std::time::SystemTime;

/// What one sweep found and did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Report {
    /// The number of rows read from the delivery log.
    pub rows: u64,
    /// The deliveries that GitHub agreed to redeliver, oldest first. In a dry run, those that it
    /// would have been asked for.
    pub requested: Vec<Missed>,
    /// The deliveries that GitHub refused to redeliver.
    pub rejected: Vec<Missed>,
    /// The deliveries that have been redelivered three times without success.
    pub given_up: Vec<Missed>,
    /// The number skipped because the store already has them.
    pub held: u64,
    /// The number skipped because the receiver refused them on purpose.
    pub refused: u64,
    /// The number that an earlier sweep asked for, and that are not due for another try yet.
    pub waiting: u64,
}

/// A delivery that has never succeeded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missed {
    /// The delivery's id.
    pub guid: String,
    /// The name of its event.
    pub event: String,
    /// The id of the App's installation, if it has one.
    pub installation: Option<u64>,
    /// The time of the earliest try that the sweep saw.
    pub first_tried_at: SystemTime,
    /// The receiver's status on the last try. If the receiver did not answer, GitHub records 0 or
    /// a 5xx of its own.
    pub status_code: u16,
}
