//! The promises that a trace must keep.
//!
//! - Nothing acknowledged is lost. A 2xx comes after the commit, and every stored delivery ends as
//!   completed, by a handler that succeeded, or as a dead letter.
//! - Nothing completed runs again, and effects in the completing transaction happen exactly once.
//! - A delivery runs once at a time. So do deliveries with one ordering key, in their order.
//! - A dead letter has a cause. An attempt is spent only if the handler fails, if its worker was
//!   frozen, or if its lease runs out and is taken over. No other fault of the store spends one,
//!   and with the default number of attempts, faults alone make no dead letter.
//! - Every request is answered within GitHub's ten seconds. A short outage refuses nothing, cancels
//!   no handler and loses no lease.
//! - Once the faults stop, the inbox drains and accepts deliveries again.
//!
//! # What a frozen worker may still do
//!
//! A worker that is frozen past its lease cannot cancel its handlers, so they exist beside those of
//! the worker that takes over. At the instant when it thaws, each of them may start or go on until
//! it next has to wait, even if its delivery has been completed since. It is cancelled before any
//! time passes. The store refuses its completion and its result, like any other with an old ticket.

use std::collections::{BTreeMap, BTreeSet};

use super::scenario::{Action, DEFAULT_ATTEMPTS, HANDLER_TIMEOUT, Scenario, Severity, WorkerFault};
use super::trace::{Ending, Event, Trace};
use crate::support::*;

const GITHUB_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns an error with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

/// Returns the first promise that the trace breaks, if any.
pub fn check(scenario: &Scenario, trace: &Trace) -> Result<(), String> {
    let mut checker = Checker {
        scenario,
        now: Duration::ZERO,
        deliveries: vec![History::default(); scenario.deliveries.len()],
        queue: Vec::new(),
        running: BTreeMap::new(),
        frozen: BTreeSet::new(),
        just_thawed: BTreeSet::new(),
        has_finished: false,
    };
    for &(time, event) in &trace.0 {
        if let Err(problem) = checker.step(time, event) {
            return Err(format!("at {:?}, {problem}", checker.now));
        }
    }
    checker.check_end()
}

struct Checker<'a> {
    scenario: &'a Scenario,
    now: Duration,
    deliveries: Vec<History>,
    /// The deliveries that have yet to be settled for good, in the order in which they were queued.
    queue: Vec<usize>,
    running: BTreeMap<usize, Run>,
    frozen: BTreeSet<usize>,
    /// The workers that have thawed at this very instant.
    just_thawed: BTreeSet<usize>,
    has_finished: bool,
}

/// What has happened to one delivery so far.
#[derive(Clone, Default)]
struct History {
    is_stored: bool,
    is_acknowledged: bool,
    is_completed: bool,
    is_dead: bool,
    is_listed: bool,
    /// The claim whose ticket is valid.
    claim: Option<usize>,
    has_effects: bool,
    has_succeeded: bool,
    has_failed_permanently: bool,
    failures: u32,
    takeovers: u32,
}

struct Run {
    delivery: usize,
    worker: usize,
    claim: usize,
    action: Action,
    started_at: Duration,
    was_frozen: bool,
}

impl Checker<'_> {
    fn step(&mut self, time: Duration, event: Event) -> Result<(), String> {
        if time > self.now {
            self.check_running_handlers()?;
            self.just_thawed.clear();
            self.now = time;
        }
        match event {
            Event::Answered {
                delivery,
                outcome,
                took,
            } => self.answered(delivery, outcome, took)?,
            Event::Admitted {
                delivery,
                admission,
            } => self.admitted(delivery, admission)?,
            Event::Claimed {
                delivery, claim, ..
            } => self.claimed(delivery, claim)?,
            Event::Released { claim } => self.released(claim),
            Event::Settled {
                delivery,
                claim,
                settled: Settled::Recorded(state),
                ..
            } => {
                self.settled(delivery, claim, state)?;
            }
            Event::Committed { delivery, claim } => self.committed(delivery, claim)?,
            Event::Started {
                run,
                delivery,
                worker,
                claim,
                action,
            } => {
                let started = Run {
                    delivery,
                    worker,
                    claim,
                    action,
                    started_at: time,
                    was_frozen: self.frozen.contains(&worker),
                };
                self.started(run, started)?;
            }
            Event::Ended { run, ending } => self.ended(run, ending)?,
            Event::WorkerFault {
                worker,
                fault: WorkerFault::Freeze,
            } => self.froze(worker),
            Event::WorkerBack { worker } if self.frozen.contains(&worker) => {
                self.frozen.remove(&worker);
                self.just_thawed.insert(worker);
            }
            Event::Listed { delivery, state } => self.listed(delivery, state)?,
            Event::Finished => self.has_finished = true,
            _ => {}
        }
        Ok(())
    }

    /// Checks the handlers that are awake while time passes.
    fn check_running_handlers(&self) -> Result<(), String> {
        let mut busy = BTreeSet::new();
        for run in self.running.values() {
            if self.frozen.contains(&run.worker) {
                continue;
            }
            let delivery = run.delivery;
            ensure!(
                busy.insert(delivery),
                "delivery {delivery} runs twice at once"
            );
            if let Some(key) = self.ordering_key(delivery) {
                let mut queued = self.queue.iter().copied();
                let first = queued.find(|&other| self.ordering_key(other) == Some(key));
                ensure!(
                    first == Some(delivery),
                    "delivery {delivery} runs out of its turn"
                );
            }
            let holds_lease = self.deliveries[delivery].claim == Some(run.claim);
            ensure!(holds_lease, "delivery {delivery} runs on after a takeover");
        }
        Ok(())
    }

    fn answered(
        &mut self,
        delivery: usize,
        outcome: Outcome,
        took: Duration,
    ) -> Result<(), String> {
        ensure!(
            took < GITHUB_TIMEOUT,
            "the answer to delivery {delivery} took {took:?}"
        );
        let is_short_outage = self.is_short_outage();
        let history = &mut self.deliveries[delivery];
        match outcome {
            Outcome::Accepted => {
                ensure!(
                    history.is_stored,
                    "delivery {delivery} is acknowledged but not stored"
                );
                history.is_acknowledged = true;
            }
            Outcome::Duplicate => {
                ensure!(
                    history.is_completed,
                    "delivery {delivery} is taken for a duplicate"
                );
            }
            Outcome::Unavailable => {
                ensure!(
                    !is_short_outage,
                    "a short outage refuses delivery {delivery}"
                );
            }
            _ => return Err(format!("delivery {delivery} is answered with {outcome:?}")),
        }
        Ok(())
    }

    fn admitted(&mut self, delivery: usize, admission: Admission) -> Result<(), String> {
        let history = &mut self.deliveries[delivery];
        if admission == Admission::Stored {
            ensure!(!history.is_stored, "delivery {delivery} is stored twice");
            history.is_stored = true;
            self.queue.push(delivery);
        } else if admission == Admission::Known && history.is_dead {
            history.is_dead = false;
            self.queue.push(delivery);
        }
        Ok(())
    }

    fn claimed(&mut self, delivery: usize, claim: usize) -> Result<(), String> {
        if self.deliveries[delivery].claim.replace(claim).is_some() {
            ensure!(
                !self.is_short_outage(),
                "a short outage costs delivery {delivery} its lease"
            );
            self.deliveries[delivery].takeovers += 1;
        }
        Ok(())
    }

    fn released(&mut self, claim: usize) {
        for history in &mut self.deliveries {
            if history.claim == Some(claim) {
                history.claim = None;
            }
        }
    }

    fn settled(&mut self, delivery: usize, claim: usize, state: State) -> Result<(), String> {
        let plan = &self.scenario.deliveries[delivery];
        let history = &mut self.deliveries[delivery];
        let was_valid = history.claim.take() == Some(claim);
        ensure!(
            was_valid,
            "delivery {delivery} is settled with an old ticket"
        );

        if state == State::Completed {
            let was_handled = if plan.is_transactional {
                history.has_effects
            } else {
                history.has_succeeded
            };
            ensure!(
                was_handled,
                "delivery {delivery} is completed without its effects"
            );
            history.is_completed = true;
        } else {
            ensure!(
                !history.is_completed,
                "completed delivery {delivery} becomes {state}"
            );
        }
        if state == State::Dead {
            let has_cause = plan.is_damaged || history.may_be_dead(self.scenario.max_attempts);
            ensure!(
                has_cause,
                "delivery {delivery} becomes a dead letter without cause"
            );
            history.is_dead = true;
        }
        if history.is_completed || history.is_dead {
            self.queue.retain(|&other| other != delivery);
        }
        Ok(())
    }

    fn committed(&mut self, delivery: usize, claim: usize) -> Result<(), String> {
        let history = &mut self.deliveries[delivery];
        ensure!(
            !history.is_completed,
            "the effects of delivery {delivery} happen twice"
        );
        let is_valid = history.claim == Some(claim);
        ensure!(
            is_valid,
            "delivery {delivery} is committed with an old ticket"
        );
        history.is_completed = true;
        history.has_effects = true;
        Ok(())
    }

    fn started(&mut self, number: usize, run: Run) -> Result<(), String> {
        let delivery = run.delivery;
        let is_excused = run.was_frozen || self.just_thawed.contains(&run.worker);
        let is_completed = self.deliveries[delivery].is_completed;
        ensure!(
            !is_completed || is_excused,
            "completed delivery {delivery} runs again"
        );
        self.running.insert(number, run);
        Ok(())
    }

    fn ended(&mut self, number: usize, ending: Ending) -> Result<(), String> {
        let run = self.running.remove(&number).unwrap();
        let delivery = run.delivery;
        let has_timed_out = self.now - run.started_at >= HANDLER_TIMEOUT;
        let is_short_outage = self.is_short_outage();
        let history = &mut self.deliveries[delivery];
        match ending {
            Ending::Succeeded if run.action == Action::CommitTooLate => history.failures += 1,
            Ending::Succeeded => history.has_succeeded = true,
            Ending::Snoozed => {}
            Ending::Failed => history.failures += 1,
            Ending::FailedPermanently => history.has_failed_permanently = true,
            Ending::Dropped if has_timed_out || run.was_frozen => history.failures += 1,
            Ending::Dropped => {
                ensure!(
                    !is_short_outage,
                    "a short outage cancels delivery {delivery}"
                );
            }
        }
        Ok(())
    }

    fn froze(&mut self, worker: usize) {
        self.frozen.insert(worker);
        for run in self.running.values_mut() {
            run.was_frozen |= run.worker == worker;
        }
    }

    fn listed(&mut self, delivery: usize, state: State) -> Result<(), String> {
        let history = &mut self.deliveries[delivery];
        let is_right = match state {
            State::Completed => history.is_completed,
            State::Dead => history.is_dead,
            _ => false,
        };
        ensure!(is_right, "delivery {delivery} is left as {state}");
        history.is_listed = true;
        Ok(())
    }

    fn check_end(&self) -> Result<(), String> {
        ensure!(
            self.has_finished,
            "the inbox does not drain, or a worker does not stop"
        );
        for (delivery, history) in self.deliveries.iter().enumerate() {
            ensure!(
                history.is_listed == history.is_stored,
                "delivery {delivery} is lost"
            );
        }
        let last = self.deliveries.last().unwrap();
        ensure!(
            last.is_acknowledged,
            "the drained inbox goes on refusing deliveries"
        );
        ensure!(
            last.is_completed,
            "a delivery fails after the faults have stopped"
        );
        Ok(())
    }

    fn ordering_key(&self, delivery: usize) -> Option<u8> {
        self.scenario.deliveries[delivery].ordering_key
    }

    fn is_short_outage(&self) -> bool {
        self.scenario.severity == Severity::ShortOutage
    }
}

impl History {
    fn may_be_dead(&self, max_attempts: u32) -> bool {
        let is_out_of_attempts =
            max_attempts < DEFAULT_ATTEMPTS && self.failures + self.takeovers >= max_attempts;
        // After one takeover, a delivery always gets to run once more, alone.
        let is_to_blame = self.failures > 0 || self.takeovers >= 2;
        self.has_failed_permanently || (is_out_of_attempts && is_to_blame)
    }
}
