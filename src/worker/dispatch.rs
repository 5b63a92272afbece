//! A worker's loop. A claim, a settlement and a renewal can each be in flight, and each covers a whole batch.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower_service::Service;

use super::attempt::{Cancel, Ended, Runner, give_back};
use super::breaker::{Circuit, CircuitBreaker};
use crate::delivery::Delivery;
use crate::error::BoxError;
use crate::runtime::{after, renewal_period};
use crate::store::{
    InboxStore, Job, JobRequest, Next, Settlement, State, StoreError, Ticket, Topic, timed,
};

/// What [`Worker::drain`](super::Worker::drain) did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// Deliveries completed.
    pub completed: u64,
    /// Attempts that failed and will be retried.
    pub failed: u64,
    /// Deliveries that became dead letters.
    pub dead: u64,
}

#[derive(Debug, Clone)]
pub(super) struct Pace {
    pub(super) concurrency: u32,
    pub(super) memory: u64,
    pub(super) topics: Option<Arc<[Topic]>>,
    pub(super) lease: Duration,
    pub(super) poll_interval: Duration,
    pub(super) grace: Duration,
    pub(super) breaker: Option<CircuitBreaker>,
}

pub(super) struct Dispatcher<S> {
    handler: S,
    runner: Arc<Runner>,
    pace: Pace,
    circuit: Circuit,
    tasks: JoinSet<Ended>,
    /// Every claim, from the store's grant until the store has recorded its end.
    held: HashMap<Ticket, Held>,
    unsettled: Vec<Settlement>,
    running_bytes: u64,
    may_be_work: bool,
    /// A suspect of crashing the process is next, or is running: claim singly, and only when idle.
    is_isolating: bool,
    /// Until then, a claim waits for the handlers just started: quick ones leave room for a whole batch.
    gathers_until: Option<Instant>,
    /// After a store error, nothing is sent before this.
    store_rests_until: Option<Instant>,
    /// Set at shutdown: when to cancel what still runs.
    grace_ends: Option<Instant>,
    tally: Drained,
}

struct Held {
    lease_ends: Instant,
    size: u64,
    cancel: Option<oneshot::Sender<Cancel>>,
}

/// A store call in flight, with what its answer is about.
type Call<About, Answer> = Fuse<BoxFuture<'static, (About, Result<Answer, StoreError>)>>;

impl<S> Dispatcher<S>
where
    S: Service<Delivery, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
{
    pub(super) fn new(handler: S, runner: Arc<Runner>, pace: Pace) -> Self {
        Self {
            handler,
            runner,
            circuit: Circuit::new(pace.breaker),
            pace,
            tasks: JoinSet::new(),
            held: HashMap::new(),
            unsettled: Vec::new(),
            running_bytes: 0,
            may_be_work: true,
            is_isolating: false,
            gathers_until: None,
            store_rests_until: None,
            grace_ends: None,
            tally: Drained::default(),
        }
    }

    /// Without `shutdown` it drains: it returns when idle, or at the first store error.
    pub(super) async fn run(
        mut self,
        shutdown: Option<impl Future>,
    ) -> Result<Drained, StoreError> {
        let is_draining = shutdown.is_none();
        let mut shutdown = pin!(shutdown.map_or_else(Fuse::terminated, |shutdown| shutdown.fuse()));
        let mut wakeups = self.runner.inbox.settings.store.wakeups();
        let (mut claim, mut settle, mut renew): (Call<_, _>, Call<_, _>, Call<_, _>) =
            (Fuse::terminated(), Fuse::terminated(), Fuse::terminated());
        let (mut next_poll, mut next_renewal) =
            (Instant::now(), after(renewal_period(self.pace.lease)));
        let mut timer = pin!(sleep_until(next_poll));

        loop {
            if settle.is_terminated()
                && !self.unsettled.is_empty()
                && self.store_rests_until.is_none()
            {
                settle = self.settle();
            }
            if claim.is_terminated() && self.may_be_work && self.room() > 0 {
                claim = self.claim();
            }
            if claim.is_terminated()
                && self.held.is_empty()
                && (is_draining || self.grace_ends.is_some())
            {
                return Ok(self.tally);
            }

            let result = tokio::select! {
                (asked, jobs) = &mut claim, if !claim.is_terminated() => jobs.map(|jobs| {
                    self.start(asked, jobs);
                    if let Some(until) = self.gathers_until.filter(|&until| until < timer.deadline()) {
                        timer.as_mut().reset(until);
                    }
                }),
                (settlements, states) = &mut settle, if !settle.is_terminated() => self.settled(settlements, states),
                (asked, are_good) = &mut renew, if !renew.is_terminated() => are_good.map(|are_good| self.renewed(asked, are_good)),
                Some(first) = self.tasks.join_next() => {
                    let all: Vec<_> = std::iter::once(first).chain(std::iter::from_fn(|| self.tasks.try_join_next())).collect();
                    // Handlers' panics are caught, so a task fails only while the runtime shuts down.
                    all.into_iter().try_for_each(|ended| ended.map(|ended| self.ended(ended))).map_err(StoreError::new)?;
                    Ok(())
                }
                Ok(()) = wakeups.changed(), if !self.may_be_work => {
                    self.may_be_work = true;
                    Ok(())
                }
                _ = &mut shutdown, if self.grace_ends.is_none() && !is_draining => {
                    self.grace_ends = Some(after(self.pace.grace));
                    timer.as_mut().reset(Instant::now());
                    Ok(())
                }
                () = &mut timer => {
                    let now = Instant::now();
                    if now >= next_poll {
                        (self.may_be_work, next_poll) = (true, after(self.pace.poll_interval));
                    }
                    if now >= next_renewal {
                        next_renewal = after(renewal_period(self.pace.lease));
                        if renew.is_terminated() && !self.held.is_empty() {
                            renew = self.renew();
                        }
                    }
                    timer.as_mut().reset(self.enforce_deadlines(now).fold(next_poll.min(next_renewal), Instant::min));
                    Ok(())
                }
            };

            if let Err(error) = result {
                let is_out_of_time = self.grace_ends.is_some_and(|grace_ends| {
                    grace_ends <= Instant::now() && self.tasks.is_empty()
                });
                if is_draining || is_out_of_time {
                    return Err(error);
                }
                error.report();
                self.store_rests_until = Some(after(Duration::from_millis(200)));
                timer.as_mut().reset(Instant::now());
            }
        }
    }

    /// How many more deliveries to claim now.
    fn room(&self) -> u32 {
        let is_alone = self.is_isolating || self.circuit.next_probe().is_some();
        // Results are recorded while the next batch runs, but they must not pile up.
        let is_behind = self.held.len() - self.tasks.len() > self.pace.concurrency as usize;
        if self.grace_ends.is_some()
            || self.store_rests_until.is_some()
            || is_behind
            || (self.gathers_until.is_some() && !self.tasks.is_empty())
            || self.running_bytes >= self.pace.memory
        {
            0
        } else if is_alone {
            u32::from(
                self.held.is_empty()
                    && self
                        .circuit
                        .next_probe()
                        .is_none_or(|probe_at| probe_at <= Instant::now()),
            )
        } else {
            self.pace.concurrency - self.tasks.len() as u32
        }
    }

    fn call<About, Answer, F>(
        &self,
        about: About,
        call: impl FnOnce(Arc<dyn InboxStore>) -> F,
    ) -> Call<About, Answer>
    where
        About: Send + 'static,
        Answer: Send + 'static,
        F: Future<Output = Result<Answer, StoreError>> + Send + 'static,
    {
        let inbox = &self.runner.inbox.settings;
        timed(inbox.store_timeout, call(inbox.store.clone()))
            .map(|answer| (about, answer))
            .boxed()
            .fuse()
    }

    fn claim(&mut self) -> Call<(u32, Instant), Vec<Job>> {
        self.may_be_work = false;
        let request = JobRequest {
            receiver: self.runner.inbox.name().to_owned(),
            topics: self.pace.topics.clone(),
            limit: self.room(),
            bytes: self.pace.memory - self.running_bytes,
            lease: self.pace.lease,
        };
        // Our clock starts before the store's, so we give up a lease no later than the store does.
        self.call((request.limit, after(request.lease)), |store| async move {
            store.claim(&request).await
        })
    }

    fn start(&mut self, (asked, lease_ends): (u32, Instant), jobs: Vec<Job>) {
        self.may_be_work |= jobs.len() == asked as usize;
        let (retries, is_alone) = (self.runner.retries, jobs.len() == 1 && self.held.is_empty());
        self.is_isolating = false;
        self.gathers_until = (jobs.len() > 1).then(|| after(Duration::from_millis(1)));
        for job in jobs {
            let mut held = Held {
                lease_ends,
                size: 0,
                cancel: None,
            };
            let ticket = job.ticket;
            self.is_isolating |= retries.suspects(&job) && !retries.convicts(&job);
            if job.is_completed {
                self.unsettled.push(Settlement {
                    ticket,
                    next: Next::Complete,
                    error: None,
                    counts: true,
                });
            } else if retries.convicts(&job) {
                let error = "the process died or stalled during each of the last attempts";
                tracing::error!(
                    entry = ticket.entry,
                    outcome = "dead",
                    error_kind = "crash",
                    error,
                    "handled"
                );
                self.unsettled.push(Settlement {
                    ticket,
                    next: Next::Dead,
                    error: Some(error.to_owned()),
                    counts: false,
                });
            } else if self.grace_ends.is_some() || (retries.suspects(&job) && !is_alone) {
                self.unsettled.push(give_back(ticket));
            } else {
                let (cancel, cancelled) = oneshot::channel();
                (held.size, held.cancel) = (job.size, Some(cancel));
                self.running_bytes += job.size;
                let (runner, handler, penalty) = (
                    self.runner.clone(),
                    self.handler.clone(),
                    self.circuit.probe_penalty(),
                );
                self.tasks
                    .spawn(async move { runner.run(handler, job, penalty, cancelled).await });
            }
            self.held.insert(ticket, held);
        }
    }

    fn ended(
        &mut self,
        Ended {
            settlement,
            is_destination_up,
        }: Ended,
    ) {
        self.running_bytes -= self
            .held
            .get(&settlement.ticket)
            .map_or(0, |held| held.size);
        match is_destination_up {
            Some(true) => self.circuit.succeeded(),
            Some(false) => self.circuit.failed(settlement.ticket.entry),
            None => {}
        }
        self.unsettled.push(settlement);
    }

    fn settle(&mut self) -> Call<Arc<[Settlement]>, Vec<Option<State>>> {
        let (settlements, keep): (Arc<[_]>, _) = (
            std::mem::take(&mut self.unsettled).into(),
            self.runner.inbox.settings.keep_payloads,
        );
        self.call(settlements.clone(), |store| async move {
            store.settle(&settlements, keep).await
        })
    }

    fn settled(
        &mut self,
        settlements: Arc<[Settlement]>,
        states: Result<Vec<Option<State>>, StoreError>,
    ) -> Result<(), StoreError> {
        let states = states.inspect_err(|_| self.unsettled.extend_from_slice(&settlements))?;
        for (settlement, state) in settlements.iter().zip(states) {
            self.held.remove(&settlement.ticket);
            match state {
                Some(State::Completed) => self.tally.completed += 1,
                Some(State::Dead) => self.tally.dead += 1,
                Some(_) => self.tally.failed += u64::from(settlement.counts),
                None => tracing::warn!(
                    entry = settlement.ticket.entry,
                    "the result was refused: it was recorded already, or another worker took over"
                ),
            }
        }
        // The next in a line may be due now, and memory may have been the limit.
        self.may_be_work = true;
        Ok(())
    }

    fn renew(&self) -> Call<(Arc<[Ticket]>, Instant), Vec<bool>> {
        let (tickets, lease): (Arc<[_]>, _) =
            (self.held.keys().copied().collect(), self.pace.lease);
        self.call((tickets.clone(), after(lease)), |store| async move {
            store.renew(&tickets, lease).await
        })
    }

    fn renewed(&mut self, (tickets, lease_ends): (Arc<[Ticket]>, Instant), are_good: Vec<bool>) {
        for (ticket, is_good) in tickets.iter().zip(are_good) {
            match self.held.get_mut(ticket) {
                Some(held) if is_good => held.lease_ends = lease_ends,
                Some(held) => held.cancel(Cancel::LeaseLost),
                None => {}
            }
        }
    }

    /// Acts on the deadlines that have passed, and gives those to come.
    fn enforce_deadlines(&mut self, now: Instant) -> impl Iterator<Item = Instant> {
        self.store_rests_until.take_if(|until| *until <= now);
        self.gathers_until.take_if(|until| *until <= now);
        for held in self.held.values_mut() {
            if self.grace_ends.is_some_and(|grace_ends| grace_ends <= now) {
                held.cancel(Cancel::Shutdown);
            } else if held.lease_ends <= now {
                held.cancel(Cancel::LeaseLost);
            }
        }
        let others = [
            self.gathers_until,
            self.store_rests_until,
            self.grace_ends,
            self.circuit.next_probe(),
        ]
        .into_iter()
        .flatten();
        self.held
            .values()
            .map(|held| held.lease_ends)
            .chain(others)
            .filter(move |&deadline| deadline > now)
    }
}

impl Held {
    fn cancel(&mut self, reason: Cancel) {
        // The handler may have ended already.
        self.cancel.take().map(|cancel| cancel.send(reason).ok());
    }
}
