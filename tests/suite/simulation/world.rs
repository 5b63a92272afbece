//! What all processes of a simulation share: the store's contents, the clock and the trace.

use std::collections::{HashMap, HashSet};
use std::mem;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::process::Process;
use super::scenario::Scenario;
use super::trace::{Event, Trace};
use crate::support::*;

pub const INBOX: &str = "simulation";

pub struct World {
    pub scenario: Scenario,
    pub store: MemoryInbox,
    pub workers: Vec<Arc<Process>>,
    /// The tickets of the transactions that have asked to complete, and have not yet committed.
    pub open_transactions: Mutex<HashSet<Ticket>>,
    /// The delivery that has each receipt key, and the one that has each entry number.
    pub delivery_by_key: Mutex<HashMap<Digest, usize>>,
    pub delivery_by_entry: Mutex<HashMap<i64, usize>>,
    /// The delivery of each run of a handler so far.
    pub runs: Mutex<Vec<usize>>,
    /// The number of calls to the store so far.
    pub calls: AtomicUsize,
    claim_by_token: Mutex<HashMap<i64, usize>>,
    /// Calls that will reach the store although nobody waits for them.
    late_calls: Mutex<JoinSet<()>>,
    started: Instant,
    trace: Mutex<Trace>,
}

impl World {
    pub fn new(scenario: Scenario) -> Arc<Self> {
        let workers = (0..scenario.workers.len()).map(|worker| Process::new(Some(worker)));
        Arc::new(Self {
            workers: workers.collect(),
            scenario,
            store: MemoryInbox::new(),
            open_transactions: Mutex::default(),
            delivery_by_key: Mutex::default(),
            delivery_by_entry: Mutex::default(),
            runs: Mutex::default(),
            calls: AtomicUsize::new(0),
            claim_by_token: Mutex::default(),
            late_calls: Mutex::default(),
            started: Instant::now(),
            trace: Mutex::default(),
        })
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub async fn sleep_until(&self, time: Duration) {
        sleep_until(self.started + time).await;
    }

    pub fn record(&self, event: Event) {
        self.trace.lock().unwrap().0.push((self.now(), event));
    }

    pub fn take_trace(&self) -> Trace {
        mem::take(&mut self.trace.lock().unwrap())
    }

    /// Returns the number by which the trace knows the claim that has this token.
    pub fn claim_number(&self, token: i64) -> usize {
        let mut claims = self.claim_by_token.lock().unwrap();
        let next_number = claims.len();
        *claims.entry(token).or_insert(next_number)
    }

    pub fn delivery_of(&self, entry: i64) -> usize {
        self.delivery_by_entry.lock().unwrap()[&entry]
    }

    /// Runs `call` after `delay`, whatever becomes of its caller.
    pub fn call_late(&self, delay: Duration, call: impl Future + Send + 'static) {
        self.late_calls.lock().unwrap().spawn(async move {
            sleep(delay).await;
            call.await;
        });
    }

    pub async fn finish_late_calls(&self) {
        let late_calls = mem::take(&mut *self.late_calls.lock().unwrap());
        late_calls.join_all().await;
    }
}
