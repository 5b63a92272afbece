//! Everything that a seed decides before the simulation starts.

use std::ops::Range;

use fastrand::Rng;

use crate::support::*;

/// Deliveries arrive and faults begin within this time.
const BUSY_MILLIS: u64 = 12_000;

/// A short outage lasts no longer than this. It must refuse no delivery and cost no lease.
const SHORT_OUTAGE_MILLIS: u64 = 2_000;

/// The default of `Worker::max_attempts`. No scenario's faults may use up this many.
pub const DEFAULT_ATTEMPTS: u32 = 25;

pub const HANDLER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Scenario {
    pub seed: u64,
    pub severity: Severity,
    /// A delivery is known by its index here. The last one is sent after the inbox has drained.
    pub deliveries: Vec<DeliveryPlan>,
    pub workers: Vec<WorkerPlan>,
    pub outages: Vec<Outage>,
    pub lease: Duration,
    pub max_attempts: u32,
    pub max_backlog: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// One short outage of the store, such as a restart.
    ShortOutage,
    /// The store fails in every way, for longer than a lease. The workers stay up.
    StoreFaults,
    /// The workers also die and freeze.
    AllFaults,
}

#[derive(Debug, Clone)]
pub struct DeliveryPlan {
    pub ordering_key: Option<u8>,
    /// When it is sent and redelivered.
    pub sent_at: Vec<Duration>,
    /// What its handler does in each run. The last step is repeated.
    pub steps: Vec<Step>,
    /// Whether its handler's effects are written in the transaction that completes it.
    pub is_transactional: bool,
    /// Whether the store cannot read its payload.
    pub is_damaged: bool,
}

/// The handler works for a while, and then acts.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub work: Duration,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Succeed,
    Fail,
    FailPermanently,
    Panic,
    Snooze,
    Hang,
    /// Completes the delivery in a transaction.
    Commit,
    CommitAndFail,
    CommitAndHang,
    /// Its effects fail, which undoes the completion.
    RollBack,
    /// Returns `Ok` with the transaction still open, and commits a moment later.
    CommitSoon,
    /// Returns `Ok` with the transaction still open, and commits after the worker has given up.
    CommitTooLate,
}

impl Action {
    pub const ALL: [Self; 12] = [
        Self::Succeed,
        Self::Fail,
        Self::FailPermanently,
        Self::Panic,
        Self::Snooze,
        Self::Hang,
        Self::Commit,
        Self::CommitAndFail,
        Self::CommitAndHang,
        Self::RollBack,
        Self::CommitSoon,
        Self::CommitTooLate,
    ];

    fn is_transactional(self) -> bool {
        use Action::*;
        !matches!(
            self,
            Succeed | Fail | FailPermanently | Panic | Snooze | Hang
        )
    }
}

#[derive(Debug, Clone)]
pub struct WorkerPlan {
    pub concurrency: u32,
    pub poll_interval: Duration,
    /// Whether the store tells it of new deliveries. If not, it finds them by polling.
    pub gets_wakeups: bool,
    pub has_circuit_breaker: bool,
    pub interruptions: Vec<Interruption>,
}

/// The worker runs for `uptime`, meets the fault, and is back after `downtime`.
#[derive(Debug, Clone, Copy)]
pub struct Interruption {
    pub uptime: Duration,
    pub fault: WorkerFault,
    pub downtime: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorkerFault {
    Kill,
    Freeze,
    ShutDown,
}

impl WorkerFault {
    pub const ALL: [Self; 3] = [Self::Kill, Self::Freeze, Self::ShutDown];
}

/// A time during which calls to the store go wrong.
#[derive(Debug, Clone)]
pub struct Outage {
    pub period: Range<Duration>,
    /// The only worker that it affects. If this is `None`, it affects every process.
    pub worker: Option<usize>,
    /// The share of calls that meet one of the faults.
    pub percent: u8,
    pub faults: Vec<StoreFault>,
    /// The longest time for which a fault delays a call.
    pub longest_delay: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoreFault {
    /// The call is delayed on its way to the store.
    SlowCall,
    /// The call takes effect, and its answer is delayed.
    SlowAnswer,
    /// The connection is refused.
    Refused,
    /// The call takes effect, and then the connection is lost.
    LostAnswer,
    /// The call fails in a way that a retry is not expected to mend.
    Failed,
    /// The call never arrives, and never returns.
    HungCall,
    /// The call takes effect, and never returns.
    HungAnswer,
    /// The call times out, and takes effect after its caller has given up.
    LateCall,
}

impl StoreFault {
    pub const ALL: [Self; 8] = [
        Self::SlowCall,
        Self::SlowAnswer,
        Self::Refused,
        Self::LostAnswer,
        Self::Failed,
        Self::HungCall,
        Self::HungAnswer,
        Self::LateCall,
    ];

    /// What a quick restart or a dropped connection causes.
    const MILD: [Self; 4] = [
        Self::SlowCall,
        Self::SlowAnswer,
        Self::Refused,
        Self::LostAnswer,
    ];
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let severity = match rng.u8(..6) {
            0 => Severity::ShortOutage,
            1 | 2 => Severity::StoreFaults,
            _ => Severity::AllFaults,
        };
        let mut scenario = Self {
            seed,
            severity,
            deliveries: (0..rng.u8(3..10)).map(|_| random_delivery(rng)).collect(),
            workers: (0..rng.u8(1..4))
                .map(|_| random_worker(rng, severity))
                .collect(),
            outages: Vec::new(),
            lease: ms(rng.u64(2_000..6_000)),
            max_attempts: pick(rng, &[1, 2, 3, DEFAULT_ATTEMPTS]),
            max_backlog: None,
        };

        if severity == Severity::ShortOutage {
            // It begins just before a delivery arrives, so that it is sure to be noticed.
            let start = scenario.deliveries[0].sent_at[0].saturating_sub(ms(rng.u64(..100)));
            scenario.outages.push(short_outage(rng, start));
            scenario.lease = Terms::default().lease;
        } else {
            for _ in 0..rng.u8(1..4) {
                let outage = long_outage(rng, scenario.workers.len());
                scenario.outages.push(outage);
            }
            if rng.u8(..5) == 0 {
                scenario.max_backlog = Some(rng.u64(1..4));
            }
        }
        scenario.deliveries.push(last_delivery());
        scenario
    }

    /// When the last outage ends.
    pub fn outages_end(&self) -> Duration {
        let ends = self.outages.iter().map(|outage| outage.period.end);
        ends.max().unwrap_or_default()
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_delivery(rng: &mut Rng) -> DeliveryPlan {
    // Times are bunched, so that deliveries arrive together and are claimed in batches.
    let first_sent_at = ms(rng.u64(..4) * BUSY_MILLIS / 4 + rng.u64(..20));
    let mut sent_at = vec![first_sent_at];
    while rng.u8(..3) == 0 {
        sent_at.push(first_sent_at + ms(rng.u64(..BUSY_MILLIS / 2)));
    }

    let is_transactional = rng.bool();
    let mut actions = Vec::new();
    while actions.len() < 3 && rng.u8(..3) == 0 {
        let action = pick(rng, &Action::ALL);
        let is_possible = if is_transactional {
            action != Action::Succeed
        } else {
            !action.is_transactional()
        };
        if is_possible {
            actions.push(action);
        }
    }
    actions.push(if is_transactional {
        Action::Commit
    } else {
        Action::Succeed
    });

    DeliveryPlan {
        ordering_key: pick(rng, &[None, Some(0), Some(0), Some(1)]),
        sent_at,
        steps: actions
            .into_iter()
            .map(|action| random_step(rng, action))
            .collect(),
        is_transactional,
        is_damaged: rng.u8(..40) == 0,
    }
}

fn random_step(rng: &mut Rng, action: Action) -> Step {
    let longest = pick(rng, &[5, 500, 500, 6_000]);
    Step {
        work: ms(rng.u64(1..longest)),
        action,
    }
}

/// It shares the busiest ordering key, so it runs only if that key has been freed.
fn last_delivery() -> DeliveryPlan {
    let step = Step {
        work: ms(1),
        action: Action::Succeed,
    };
    DeliveryPlan {
        ordering_key: Some(0),
        sent_at: Vec::new(),
        steps: vec![step],
        is_transactional: false,
        is_damaged: false,
    }
}

fn random_worker(rng: &mut Rng, severity: Severity) -> WorkerPlan {
    let mut interruptions = Vec::new();
    if severity == Severity::AllFaults {
        for _ in 0..rng.u8(..3) {
            interruptions.push(Interruption {
                uptime: ms(rng.u64(..BUSY_MILLIS / 2)),
                fault: pick(rng, &WorkerFault::ALL),
                downtime: ms(rng.u64(1..8_000)),
            });
        }
    }
    WorkerPlan {
        concurrency: rng.u32(1..5),
        poll_interval: ms(rng.u64(1_000..3_000)),
        gets_wakeups: rng.u8(..4) > 0,
        has_circuit_breaker: rng.u8(..4) == 0,
        interruptions,
    }
}

fn short_outage(rng: &mut Rng, start: Duration) -> Outage {
    Outage {
        period: start..start + ms(rng.u64(..=SHORT_OUTAGE_MILLIS)),
        worker: None,
        percent: pick(rng, &[50, 100]),
        faults: some_of(rng, &StoreFault::MILD),
        longest_delay: ms(500),
    }
}

fn long_outage(rng: &mut Rng, workers: usize) -> Outage {
    let start = ms(rng.u64(..BUSY_MILLIS));
    Outage {
        period: start..start + ms(rng.u64(..8_000)),
        worker: (rng.u8(..3) == 0).then(|| rng.usize(..workers)),
        percent: pick(rng, &[30, 60, 100]),
        faults: some_of(rng, &StoreFault::ALL),
        longest_delay: ms(pick(rng, &[500, 9_000])),
    }
}

/// An outage has only a few kinds of fault. With all at once, the worst would hide the others.
fn some_of(rng: &mut Rng, faults: &[StoreFault]) -> Vec<StoreFault> {
    (0..rng.u8(1..4)).map(|_| pick(rng, faults)).collect()
}
