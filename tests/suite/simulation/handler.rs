//! A handler that does what the scenario says.

use std::future::pending;
use std::panic::resume_unwind;

use super::scenario::{Action, Step};
use super::store::{Connection, commit};
use super::trace::{Call, Ending, Event};
use super::world::World;
use crate::support::*;

/// A worker waits five seconds for an open transaction to commit.
const SOON: Duration = Duration::from_millis(700);
const TOO_LATE: Duration = Duration::from_secs(8);

/// Records the start of a run, and returns the rest of it.
pub fn handle(
    connection: Connection,
    delivery: Delivery,
) -> impl Future<Output = Result<(), BoxError>> {
    let mut run = Run::start(connection.clone(), &delivery);
    async move {
        run.ending = connection.process.run(run.act()).await;
        match run.ending {
            Ending::Succeeded => Ok(()),
            Ending::Snoozed => Err(Failure::snooze(ms(500), "not yet").into()),
            Ending::FailedPermanently => Err(Failure::permanent("never").into()),
            // Unlike `panic!`, this prints nothing.
            _ if run.step.action == Action::Panic => resume_unwind(Box::new("a bug")),
            _ => Err("the destination is down".into()),
        }
    }
}

/// One call of the handler. Dropping it records its end.
struct Run {
    connection: Connection,
    number: usize,
    ticket: Ticket,
    step: Step,
    ending: Ending,
}

impl Run {
    fn start(connection: Connection, delivery: &Delivery) -> Self {
        let world = &connection.world;
        let ticket = delivery.ticket().unwrap();
        let delivery: usize = delivery.id().parse().unwrap();

        let mut runs = world.runs.lock().unwrap();
        let number = runs.len();
        let earlier_runs = runs.iter().filter(|&&other| other == delivery).count();
        runs.push(delivery);
        drop(runs);

        let steps = &world.scenario.deliveries[delivery].steps;
        let step = steps[earlier_runs.min(steps.len() - 1)];
        world.record(Event::Started {
            run: number,
            delivery,
            worker: connection.process.worker.unwrap(),
            claim: world.claim_number(ticket.token),
            action: step.action,
        });
        Self {
            connection,
            number,
            ticket,
            step,
            ending: Ending::Dropped,
        }
    }

    async fn act(&self) -> Ending {
        sleep(self.step.work).await;
        match self.step.action {
            Action::Succeed => Ending::Succeeded,
            Action::Fail | Action::Panic => Ending::Failed,
            Action::FailPermanently => Ending::FailedPermanently,
            Action::Snooze => Ending::Snoozed,
            Action::Hang => pending().await,
            Action::Commit => self.commit().await,
            Action::CommitAndFail => {
                self.commit().await;
                Ending::Failed
            }
            Action::CommitAndHang => {
                self.commit().await;
                pending().await
            }
            Action::RollBack => self.roll_back().await,
            Action::CommitSoon => self.leave_transaction_open(SOON),
            Action::CommitTooLate => self.leave_transaction_open(TOO_LATE),
        }
    }

    async fn commit(&self) -> Ending {
        let commit = commit(self.world().clone(), self.ticket);
        match self.connection.call(Call::Complete, commit).await {
            Ok(()) => Ending::Succeeded,
            Err(_) => Ending::Failed,
        }
    }

    async fn roll_back(&self) -> Ending {
        let effects = || Err::<(), BoxError>("a constraint is violated".into());
        let result = self.world().store.complete_with(self.ticket, effects).await;
        result.unwrap_err();
        Ending::Failed
    }

    fn leave_transaction_open(&self, time: Duration) -> Ending {
        let world = self.world();
        world.open_transactions.lock().unwrap().insert(self.ticket);
        world.call_late(time, commit(world.clone(), self.ticket));
        Ending::Succeeded
    }

    fn world(&self) -> &Arc<World> {
        &self.connection.world
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.world().record(Event::Ended {
            run: self.number,
            ending: self.ending,
        });
    }
}
