use std::ops::Range;

use super::claims::BATCH_WINDOW;
use super::*;
use crate::store::{Digest, Job, Next, State};
use crate::worker::CircuitBreaker;

const SECOND: Duration = Duration::from_secs(1);

/// A scheduler on a clock that only the test moves.
struct Harness {
    scheduler: Scheduler,
    now: Instant,
}

impl Harness {
    fn new(config: Config) -> Self {
        let now = Instant::now();
        let scheduler = Scheduler::new(config, now);
        Self { scheduler, now }
    }

    /// Returns a scheduler whose circuit has just opened, and which probes every five seconds.
    fn with_open_circuit() -> Self {
        let mut test = Self::new(Config {
            breaker: Some(CircuitBreaker::new().failures(2)),
            ..Config::default()
        });
        test.claim(jobs(0..2));
        test.end(0, failed(), Health::Down);
        test.end(1, failed(), Health::Down);
        test.settle();
        test
    }

    fn capacity(&self) -> usize {
        self.scheduler.capacity(self.now)
    }

    /// Moves the clock, and returns the handlers to cancel.
    fn wait(&mut self, time: Duration) -> Vec<(Ticket, Cancel)> {
        self.now += time;
        self.scheduler.advance(self.now)
    }

    /// Claims as much as is allowed, is given `jobs`, and returns the entries to run.
    fn claim(&mut self, jobs: Vec<Job>) -> Vec<i64> {
        let capacity = self.capacity();
        assert!(capacity >= jobs.len().max(1), "no room for this claim");
        self.scheduler.start_claim(capacity, 1, self.now);
        let to_run = self.scheduler.claimed(jobs, self.now);
        to_run.iter().map(|job| job.ticket.entry).collect()
    }

    fn end(&mut self, entry: i64, ending: Ending, health: Health) {
        let report = Report {
            ticket: ticket(entry),
            ending,
            health,
        };
        self.scheduler.attempt_ended(report, self.now);
    }

    fn complete(&mut self, entries: Range<i64>) {
        for entry in entries {
            self.end(entry, Ending::Completed, Health::Up);
        }
    }

    /// Records the waiting results as a store would, and returns them.
    fn settle(&mut self) -> Vec<Settlement> {
        let batch = self.scheduler.start_settlement(self.now).unwrap();
        let states = batch.iter().map(|settlement| match settlement.next {
            Next::Complete => Settled::Recorded(State::Completed),
            Next::Dead | Next::Reject => Settled::Recorded(State::Dead),
            _ => Settled::Recorded(State::Failed),
        });
        self.scheduler
            .settled(&states.collect::<Vec<_>>(), self.now);
        batch
    }
}

fn ticket(entry: i64) -> Ticket {
    Ticket { entry, token: 1 }
}

fn job(entry: i64) -> Job {
    Job {
        ticket: ticket(entry),
        key: Digest([0; 16]),
        attempt: 1,
        crashes: 0,
        is_completed: false,
        size: 100,
        payload: None,
    }
}

fn jobs(entries: Range<i64>) -> Vec<Job> {
    entries.map(job).collect()
}

fn crashed_twice(entry: i64, attempt: u32) -> Job {
    Job {
        attempt,
        crashes: 2,
        ..job(entry)
    }
}

fn failed() -> Ending {
    Ending::Failed {
        delay: SECOND,
        error: "down".to_owned(),
    }
}

fn snoozed() -> Ending {
    Ending::Snoozed {
        delay: SECOND,
        cause: "later".to_owned(),
    }
}

#[test]
fn an_idle_worker_polls_for_one_delivery_and_then_asks_for_a_batch() {
    let mut test = Harness::new(Config::default());
    test.claim(vec![]);
    assert_eq!(test.capacity(), 0);

    let interval = Duration::from_millis(250);
    let deadline = test.scheduler.next_deadline(test.now);
    assert_eq!(deadline, Some(test.now + interval));
    test.wait(interval);
    assert_eq!(test.capacity(), 1);

    test.claim(jobs(0..1));
    assert_eq!(test.capacity(), 7);
}

#[test]
fn quick_handlers_leave_room_for_a_whole_batch() {
    let mut test = Harness::new(Config::default());
    test.claim(jobs(0..8));
    test.complete(0..3);
    assert_eq!(test.capacity(), 0);
    test.complete(3..8);
    assert_eq!(test.capacity(), 8);
}

#[test]
fn slow_handlers_hold_up_the_next_claim_only_for_a_moment() {
    let mut test = Harness::new(Config::default());
    test.claim(jobs(0..8));
    test.complete(0..3);
    let deadline = test.scheduler.next_deadline(test.now);
    assert_eq!(deadline, Some(test.now + BATCH_WINDOW));
    test.wait(BATCH_WINDOW);
    assert_eq!(test.capacity(), 3);
}

#[test]
fn results_do_not_pile_up_behind_a_slow_store() {
    let mut test = Harness::new(Config::default());
    for batch in [0..8, 8..16] {
        test.claim(jobs(batch.clone()));
        test.complete(batch);
    }
    assert_eq!(test.capacity(), 0);
    assert_eq!(test.settle().len(), 16);
    assert_eq!(test.capacity(), 8);
}

#[test]
fn running_bodies_use_up_the_memory() {
    let mut test = Harness::new(Config {
        memory: 250,
        ..Config::default()
    });
    test.claim(jobs(0..3));
    test.wait(SECOND);
    assert_eq!(test.capacity(), 0);
    test.complete(0..1);
    assert_eq!(test.scheduler.start_claim(1, 1, test.now), 50);
}

#[test]
fn a_store_that_fails_gets_a_rest_and_no_result_is_lost() {
    let mut test = Harness::new(Config::default());
    test.claim(jobs(0..8));
    test.complete(0..8);
    assert!(test.scheduler.start_settlement(test.now).is_some());
    test.scheduler.settlement_failed(test.now);
    assert!(test.scheduler.start_settlement(test.now).is_none());
    assert_eq!(test.capacity(), 0);

    test.wait(STORE_BACKOFF);
    assert_eq!(test.settle().len(), 8);
    assert_eq!(test.scheduler.totals().completed, 8);
}

#[test]
fn a_failed_claim_is_repeated_without_waiting_for_the_poll() {
    let mut test = Harness::new(Config {
        poll_interval: Duration::MAX,
        ..Config::default()
    });
    test.claim(vec![]);
    test.scheduler.set_expects_work(true);
    test.scheduler.start_claim(8, 1, test.now);
    test.scheduler.claim_failed(test.now);
    assert_eq!(test.capacity(), 0);
    test.wait(STORE_BACKOFF);
    assert_eq!(test.capacity(), 0, "the lost claim must be released first");
    assert_eq!(test.scheduler.start_release(test.now), Some(1));
    test.scheduler.released();
    assert_eq!(test.capacity(), 1);
}

#[test]
fn a_delivery_that_was_running_during_two_crashes_runs_alone() {
    let mut test = Harness::new(Config::default());
    assert_eq!(test.claim(vec![job(0), crashed_twice(1, 3)]), [0]);
    assert!(!test.settle()[0].next.spends_attempt());
    test.wait(SECOND);
    assert_eq!(test.capacity(), 0);

    test.complete(0..1);
    test.settle();
    assert_eq!(test.capacity(), 1);
    assert_eq!(test.claim(vec![crashed_twice(1, 3)]), [1]);
    test.wait(SECOND);
    assert_eq!(test.capacity(), 0);

    test.complete(1..2);
    test.settle();
    test.claim(jobs(2..3));
    assert_eq!(test.capacity(), 7);
}

#[test]
fn a_delivery_that_crashed_alone_on_its_last_attempt_does_not_run_again() {
    let mut test = Harness::new(Config::default());
    assert_eq!(test.claim(vec![crashed_twice(0, 26), job(1)]), [1]);
    assert_eq!(test.settle()[0].next, Next::Reject);
    test.wait(SECOND);
    assert_eq!(test.capacity(), 7);
}

#[test]
fn a_delivery_that_its_handler_completed_is_only_recorded() {
    let mut test = Harness::new(Config::default());
    let completed = Job {
        is_completed: true,
        ..crashed_twice(0, 26)
    };
    assert!(test.claim(vec![completed]).is_empty());
    assert_eq!(test.settle()[0].next, Next::Complete);
}

#[test]
fn a_handler_is_cancelled_when_its_lease_is_refused_or_runs_out() {
    let mut test = Harness::new(Config::default());
    test.claim(jobs(0..2));
    assert_eq!(test.scheduler.start_renewal(test.now), None);

    test.wait(10 * SECOND);
    let tickets = test.scheduler.start_renewal(test.now).unwrap();
    test.wait(2 * SECOND);
    let are_held = tickets.iter().map(|ticket| ticket.entry == 0).collect();
    test.scheduler.renewed(are_held, test.now);
    assert_eq!(test.wait(Duration::ZERO), [(ticket(1), Cancel::LeaseLost)]);

    // The lease runs from when the renewal was asked for, not from its answer.
    assert_eq!(test.wait(27 * SECOND), []);
    assert!(test.scheduler.start_renewal(test.now).is_some());
    assert_eq!(test.wait(SECOND), [(ticket(0), Cancel::LeaseLost)]);
}

#[test]
fn a_lease_that_the_worker_never_asked_to_renew_is_lost_to_a_stall() {
    let mut test = Harness::new(Config::default());
    test.claim(jobs(0..1));
    assert_eq!(test.wait(30 * SECOND), [(ticket(0), Cancel::Stalled)]);
}

#[test]
fn a_result_whose_lease_ran_out_is_recorded_before_the_next_claim() {
    let mut test = Harness::new(Config::default());
    test.claim(jobs(0..1));
    test.complete(0..1);
    assert_eq!(test.wait(30 * SECOND), []);
    assert_eq!(test.capacity(), 0);
    test.settle();
    assert_eq!(test.capacity(), 8);
}

#[test]
fn a_lease_from_a_slow_claim_is_renewed_ahead_of_the_others() {
    let mut test = Harness::new(Config::default());
    test.claim(jobs(0..1));
    test.scheduler.start_claim(7, 1, test.now);
    test.wait(25 * SECOND);
    test.scheduler.start_renewal(test.now).unwrap();
    test.scheduler.renewed(vec![true], test.now);

    test.scheduler.claimed(jobs(1..2), test.now);
    let renewal = test.scheduler.start_renewal(test.now);
    assert_eq!(renewal, Some(vec![ticket(0), ticket(1)]));
}

#[test]
fn stopping_releases_a_claim_in_flight_and_cancels_after_the_grace_period() {
    let mut test = Harness::new(Config::default());
    test.claim(jobs(0..1));
    test.scheduler.start_claim(7, 1, test.now);
    test.scheduler.stop(test.now);
    assert!(test.scheduler.claimed(jobs(1..2), test.now).is_empty());
    assert!(!test.settle()[0].next.spends_attempt());

    assert_eq!(test.wait(24 * SECOND), []);
    assert_eq!(test.capacity(), 0);
    assert_eq!(test.wait(SECOND), [(ticket(0), Cancel::Shutdown)]);
}

#[test]
fn an_open_circuit_allows_one_probe_at_a_time_until_one_succeeds() {
    let mut test = Harness::with_open_circuit();
    for entry in 2..4 {
        test.wait(4 * SECOND);
        assert_eq!(test.capacity(), 0);
        test.wait(SECOND);
        assert_eq!(test.capacity(), 1);
        test.claim(vec![job(entry)]);
        assert_eq!(test.scheduler.probe_delay(), Some(10 * SECOND));
        assert_eq!(test.capacity(), 0);
        test.end(entry, failed(), Health::Down);
        test.settle();
    }
    test.wait(5 * SECOND);
    test.claim(jobs(4..5));
    test.complete(4..5);
    assert_eq!(test.capacity(), 8);
    assert_eq!(test.scheduler.probe_delay(), None);
}

#[test]
fn a_probe_that_shows_nothing_is_followed_by_another_at_once() {
    let mut test = Harness::with_open_circuit();
    test.wait(5 * SECOND);
    test.claim(jobs(2..3));
    test.end(2, snoozed(), Health::Unknown);
    test.settle();
    assert_eq!(test.capacity(), 1);
}

#[test]
fn a_drain_looks_past_snoozed_deliveries_that_are_due_again_and_then_ends() {
    let mut test = Harness::new(Config::default());
    test.scheduler.drain();
    test.claim(jobs(0..1));
    test.end(0, snoozed(), Health::Unknown);
    test.settle();

    test.wait(SECOND);
    assert_eq!(test.claim(jobs(0..2)), [1]);
    test.complete(1..2);
    test.settle();
    test.claim(vec![]);
    test.wait(Duration::ZERO);
    assert!(test.scheduler.is_stopping());

    let released = test.settle().remove(0);
    assert_eq!(
        (released.ticket, released.next.spends_attempt()),
        (ticket(0), false)
    );
    assert!(test.scheduler.is_idle());
    let totals = test.scheduler.totals();
    assert_eq!((totals.completed, totals.failed), (1, 0));
}
