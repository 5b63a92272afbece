//! When a delivery runs again, and when it must run alone.

use std::time::Duration;

use super::ending::Ending;
use super::failure::FailureKind;
use crate::store::Job;

#[derive(Debug, Clone, Copy)]
pub(super) struct RetryPolicy {
    pub(super) max_attempts: u32,
    pub(super) first_delay: Duration,
    pub(super) longest_delay: Duration,
}

impl Default for RetryPolicy {
    /// About 13 hours in all, which outlasts a night's outage.
    fn default() -> Self {
        Self {
            max_attempts: 25,
            first_delay: Duration::from_secs(1),
            longest_delay: Duration::from_secs(3600),
        }
    }
}

impl RetryPolicy {
    /// Decides what follows when attempt number `attempt` returns an error.
    pub(super) fn after_failure(&self, attempt: u32, kind: FailureKind, error: String) -> Ending {
        let delay = match kind {
            FailureKind::Permanent => return Ending::Dead { error },
            FailureKind::Snooze(delay) => {
                return Ending::Snoozed {
                    delay,
                    cause: error,
                };
            }
            FailureKind::RetryAfter(delay) => delay,
            FailureKind::Transient { least_delay } | FailureKind::Throttled { least_delay } => {
                least_delay.max(self.backoff(attempt))
            }
        };
        if attempt >= self.max_attempts {
            Ending::Dead { error }
        } else {
            Ending::Failed { delay, error }
        }
    }

    /// Whether this delivery may be what keeps killing the process.
    ///
    /// If several deliveries are running, nobody can tell which caused a crash. So a suspect runs
    /// alone.
    pub(super) fn needs_isolation(&self, job: &Job) -> bool {
        job.crashes >= 2 || (job.crashes == 1 && job.attempt >= self.max_attempts)
    }

    /// Whether this delivery is out of attempts, and the process died while it ran alone.
    pub(super) fn crashed_in_isolation(&self, job: &Job) -> bool {
        job.crashes >= 2 && job.attempt > self.max_attempts
    }

    /// Jitter only lengthens a wait, so the total never falls short of what the settings promise.
    fn backoff(&self, attempt: u32) -> Duration {
        let factor = 2_u32.saturating_pow(attempt.saturating_sub(1));
        let delay = self.first_delay.saturating_mul(factor);
        let delay = delay.min(self.longest_delay);
        let jitter = (delay / 10).mul_f64(fastrand::f64());
        delay.saturating_add(jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_retries_last_a_night_and_jitter_only_lengthens_them() {
        let policy = RetryPolicy::default();
        let fail = |attempt| policy.after_failure(attempt, FailureKind::ORDINARY, String::new());
        let mut total = Duration::ZERO;
        for attempt in 1..25 {
            let Ending::Failed { delay, .. } = fail(attempt) else {
                panic!("attempt {attempt} is not retried");
            };
            let exact = Duration::from_secs(2_u64.pow(attempt - 1).min(3600));
            assert!((exact..=exact + exact / 10).contains(&delay), "{delay:?}");
            total += delay;
        }
        assert!(matches!(fail(25), Ending::Dead { .. }));
        assert!(total > Duration::from_secs(13 * 3600));
    }
}
