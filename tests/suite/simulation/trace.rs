//! The record of a simulation.
//!
//! Deliveries and workers are named by their index in the scenario. Claims and runs are numbered as
//! they happen, because a claim's token differs from one play of a seed to the next.

use std::fmt;

use super::scenario::{Action, StoreFault, WorkerFault};
use crate::support::*;

/// Events in the order in which they happened, each with the time since the start.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace(pub Vec<(Duration, Event)>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The receiver has answered a request.
    Answered {
        delivery: usize,
        outcome: Outcome,
        took: Duration,
    },

    /// A call to the store meets a fault. The receiver's calls have no worker.
    StoreFault {
        worker: Option<usize>,
        call: Call,
        fault: StoreFault,
    },
    WorkerFault {
        worker: usize,
        fault: WorkerFault,
    },
    /// A worker has thawed, or has been started again.
    WorkerBack {
        worker: usize,
    },

    // What the store does, at the moment when it takes effect. The caller may never hear of it.
    Admitted {
        delivery: usize,
        admission: Admission,
    },
    Claimed {
        delivery: usize,
        worker: usize,
        claim: usize,
        crashes: u32,
        is_completed: bool,
    },
    PayloadLeftOut {
        delivery: usize,
    },
    Released {
        claim: usize,
    },
    RenewalRefused {
        delivery: usize,
    },
    Settled {
        delivery: usize,
        claim: usize,
        next: Next,
        settled: Settled,
    },
    /// A handler's effects are committed, together with the completion.
    Committed {
        delivery: usize,
        claim: usize,
    },
    /// A handler's completion is refused, because its ticket is not valid.
    Fenced {
        delivery: usize,
        claim: usize,
    },

    /// A handler is called.
    Started {
        run: usize,
        delivery: usize,
        worker: usize,
        claim: usize,
        action: Action,
    },
    Ended {
        run: usize,
        ending: Ending,
    },

    /// The simulation is over, and the store lists the delivery in this state.
    Listed {
        delivery: usize,
        state: State,
    },
    /// The inbox has drained, and every worker has stopped.
    Finished,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Accept,
    Backlog,
    Claim,
    Release,
    Payload,
    Renew,
    Complete,
    Settle,
    Expire,
}

impl Call {
    pub const ALL: [Self; 9] = [
        Self::Accept,
        Self::Backlog,
        Self::Claim,
        Self::Release,
        Self::Payload,
        Self::Renew,
        Self::Complete,
        Self::Settle,
        Self::Expire,
    ];
}

/// How a run of a handler ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Snoozed,
    Failed,
    FailedPermanently,
    /// It timed out or was cancelled, or its worker was killed.
    Dropped,
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (time, event) in &self.0 {
            writeln!(f, "{:8.3} {event:?}", time.as_secs_f64())?;
        }
        Ok(())
    }
}
