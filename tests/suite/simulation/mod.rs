//! A deterministic simulation of a receiver, an inbox and several workers under faults.
//!
//! A seed picks a [`Scenario`]: the deliveries, what their handlers do, how the store fails, and
//! when workers die or freeze. The real receiver and workers play it on a paused clock, and
//! [`check`] then looks through the trace for a broken promise.
//!
//! `TEST_ROUNDS` sets the number of seeds. `TEST_SEED` runs a single one, and prints its trace.

mod check;
mod cluster;
mod handler;
mod process;
mod scenario;
mod store;
mod trace;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::thread;

use self::check::check;
use self::scenario::{Action, Scenario, StoreFault, WorkerFault};
use self::trace::{Call, Event, Trace};
use crate::support::*;

const SEEDS: usize = 300;

#[test]
fn no_seed_breaks_a_promise() {
    if let Ok(seed) = std::env::var("TEST_SEED") {
        let scenario = Scenario::new(seed.parse().unwrap());
        println!("{scenario:#?}");
        let trace = cluster::play(&scenario);
        println!("{trace}");
        assert_eq!(check(&scenario, &trace), Ok(()));
        return;
    }

    let seeds = rounds(SEEDS) as u64;
    let failures = failures_among(seeds);
    if let Some((seed, problem)) = failures.first() {
        panic!(
            "{} of {seeds} seeds failed. The first is seed {seed}: {problem}\n\
             To see its trace: TEST_SEED={seed} cargo test --test suite simulation::no_seed",
            failures.len()
        );
    }
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    for seed in 0..40 {
        let first = cluster::play(&Scenario::new(seed));
        // Another thread has other hash keys and other random generators.
        let second = thread::spawn(move || cluster::play(&Scenario::new(seed)));
        let second = second.join().unwrap();
        for (one, other) in first.0.iter().zip(&second.0) {
            assert_eq!(one, other, "seed {seed}");
        }
        assert_eq!(first.0.len(), second.0.len(), "seed {seed}");
    }
}

#[test]
fn the_seeds_of_a_short_run_meet_every_fault() {
    let mut missing = BTreeSet::from(CONSEQUENCES.map(str::to_owned));
    for fault in StoreFault::ALL {
        missing.extend(Call::ALL.map(|call| format!("{call:?}: {fault:?}")));
    }
    missing.extend(WorkerFault::ALL.map(|fault| format!("{fault:?}")));
    missing.extend(Action::ALL.map(|action| format!("{action:?}")));

    for seed in 0..SEEDS as u64 {
        let Trace(events) = cluster::play(&Scenario::new(seed));
        for name in events.iter().filter_map(|(_, event)| fault_name(event)) {
            missing.remove(&name);
        }
        if missing.is_empty() {
            return;
        }
    }
    panic!("these never happened: {missing:?}");
}

/// What the faults must lead to now and then, or they would be too mild to test anything.
const CONSEQUENCES: [&str; 13] = [
    "refusal",
    "full inbox",
    "duplicate",
    "redelivery",
    "takeover",
    "claim of a completed entry",
    "payload left out",
    "stale result",
    "locked entry",
    "uncommitted completion",
    "dead letter",
    "fenced completion",
    "lease lost",
];

fn fault_name(event: &Event) -> Option<String> {
    let consequence = match *event {
        Event::StoreFault { call, fault, .. } => return Some(format!("{call:?}: {fault:?}")),
        Event::WorkerFault { fault, .. } => return Some(format!("{fault:?}")),
        Event::Started { action, .. } => return Some(format!("{action:?}")),
        Event::Answered {
            outcome: Outcome::Unavailable,
            ..
        } => "refusal",
        Event::Admitted { admission, .. } => match admission {
            Admission::Full => "full inbox",
            Admission::Duplicate => "duplicate",
            Admission::Known => "redelivery",
            _ => return None,
        },
        Event::Claimed { is_completed, .. } if is_completed => "claim of a completed entry",
        Event::Claimed { crashes: 1.., .. } => "takeover",
        Event::PayloadLeftOut { .. } => "payload left out",
        Event::Settled { settled, .. } => match settled {
            Settled::Stale => "stale result",
            Settled::Locked => "locked entry",
            Settled::Uncommitted => "uncommitted completion",
            Settled::Recorded(State::Dead) => "dead letter",
            _ => return None,
        },
        Event::Fenced { .. } => "fenced completion",
        Event::RenewalRefused { .. } => "lease lost",
        _ => return None,
    };
    Some(consequence.to_owned())
}

/// Plays the seeds below `seeds` on all cores. Returns those that fail, in ascending order.
fn failures_among(seeds: u64) -> Vec<(u64, String)> {
    let threads = thread::available_parallelism().unwrap().get();
    let failures = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for first in 0..threads as u64 {
            let failures = &failures;
            scope.spawn(move || {
                for seed in (first..seeds).step_by(threads) {
                    if let Err(problem) = play_and_check(seed) {
                        failures.lock().unwrap().push((seed, problem));
                    }
                }
            });
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.sort();
    failures
}

fn play_and_check(seed: u64) -> Result<(), String> {
    let scenario = Scenario::new(seed);
    match catch_unwind(|| cluster::play(&scenario)) {
        Ok(trace) => check(&scenario, &trace),
        Err(_panic) => Err("it panicked".to_owned()),
    }
}
