//! When a delivery runs again, and when it must run alone.

use std::time::Duration;

use super::failure::FailureKind;
use crate::store::{Job, Next};

#[derive(Debug, Clone, Copy)]
pub(super) struct Retries {
    pub(super) max_attempts: u32,
    pub(super) first_delay: Duration,
    pub(super) longest_delay: Duration,
}

impl Default for Retries {
    /// About 13 hours in all, which outlasts a night's outage.
    fn default() -> Self {
        Self {
            max_attempts: 25,
            first_delay: Duration::from_secs(1),
            longest_delay: Duration::from_secs(3600),
        }
    }
}

impl Retries {
    pub(super) fn after(&self, attempt: u32, advice: FailureKind) -> Next {
        match advice {
            _ if attempt >= self.max_attempts => Next::Dead,
            FailureKind::Permanent => Next::Dead,
            FailureKind::RetryAfter(delay) | FailureKind::Snooze(delay) => Next::Retry(delay),
            FailureKind::Transient { least_delay } | FailureKind::Throttled { least_delay } => {
                Next::Retry(least_delay.max(self.backoff(attempt)))
            }
        }
    }

    /// Jitter only lengthens a wait, so the total never falls short of what the settings promise.
    fn backoff(&self, attempt: u32) -> Duration {
        let delay = self
            .first_delay
            .saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1)))
            .min(self.longest_delay);
        delay.saturating_add((delay / 10).mul_f64(fastrand::f64()))
    }

    /// Whether this delivery may be what keeps killing the process. A crash cannot be pinned on one
    /// of several running deliveries, so a suspect runs alone.
    pub(super) fn suspects(&self, job: &Job) -> bool {
        !job.is_completed
            && (job.crashes >= 2 || (job.crashes == 1 && job.attempt >= self.max_attempts))
    }

    /// Whether its last attempt was as a suspect, and took the process down with nobody else to blame.
    pub(super) fn convicts(&self, job: &Job) -> bool {
        !job.is_completed && job.crashes >= 2 && job.attempt > self.max_attempts
    }
}

#[test]
fn the_default_retries_last_a_night_and_jitter_only_lengthens_them() {
    let retries = Retries::default();
    let delays: Vec<_> = (1..)
        .map_while(
            |attempt| match retries.after(attempt, FailureKind::ORDINARY) {
                Next::Retry(delay) => Some(delay.as_secs_f64()),
                _ => None,
            },
        )
        .collect();
    assert_eq!(delays.len(), 24);
    for (doublings, delay) in delays.iter().enumerate() {
        let exact = 2_f64.powi(doublings as i32).min(3600.0);
        assert!((exact..=exact * 1.1).contains(delay), "{delay} for {exact}");
    }
    assert!(delays.iter().sum::<f64>() > 13.0 * 3600.0);
}
