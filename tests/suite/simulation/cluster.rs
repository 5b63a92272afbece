//! Plays a scenario: sends its deliveries to a receiver, and runs and interrupts its workers.

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;
use tower_webhook::inbox::OrderBy;
use tower_webhook::worker::CircuitBreaker;

use super::handler::handle;
use super::process::Process;
use super::scenario::{HANDLER_TIMEOUT, Scenario, WorkerFault};
use super::store::Connection;
use super::trace::{Event, Trace};
use super::world::{INBOX, World};
use crate::support::*;

/// A simulation that has not finished by this time is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// How many seconds a drained inbox may go on refusing deliveries.
const RECOVERY_SECONDS: u32 = 10;

/// The default of `Inbox::store_timeout`.
const STORE_TIMEOUT: Duration = Duration::from_secs(8);

const SECOND: Duration = Duration::from_secs(1);

type Receiver = WebhookService<Inbox>;

pub fn play(scenario: &Scenario) -> Trace {
    // The faults draw on this thread's generator, and so does the jitter of the code under test.
    fastrand::seed(!scenario.seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(scenario.clone());
        if timeout(TIME_LIMIT, run(&world)).await.is_ok() {
            world.record(Event::Finished);
        }
        for entry in list(&world).await {
            world.record(Event::Listed {
                delivery: entry.summary.id.parse().unwrap(),
                state: entry.state,
            });
        }
        world.take_trace()
    })
}

async fn run(world: &Arc<World>) {
    let scenario = &world.scenario;
    let receiver = receiver(world);
    let mut requests = JoinSet::new();
    for (delivery, plan) in scenario.deliveries.iter().enumerate() {
        for &time in &plan.sent_at {
            let world = world.clone();
            let receiver = receiver.clone();
            requests.spawn(async move {
                world.sleep_until(time).await;
                send(&world, receiver, delivery).await
            });
        }
    }
    let mut supervisors = JoinSet::new();
    for worker in 0..scenario.workers.len() {
        supervisors.spawn(supervise(world.clone(), worker));
    }

    requests.join_all().await;
    let workers = supervisors.join_all().await;
    world.sleep_until(scenario.outages_end()).await;
    world.finish_late_calls().await;

    // The faults are over. The inbox must drain, and then work as if nothing had happened.
    wait_until_drained(world).await;
    let last_delivery = scenario.deliveries.len() - 1;
    for _ in 0..RECOVERY_SECONDS {
        if send(world, receiver.clone(), last_delivery).await == Outcome::Accepted {
            break;
        }
        sleep(SECOND).await;
    }
    wait_until_drained(world).await;

    // A worker whose last result is still stuck in a hung call cannot know that it was recorded.
    let may_be_stuck = world.now() < scenario.outages_end() + STORE_TIMEOUT;
    for worker in workers {
        let result = worker.shut_down().await;
        assert!(result.is_ok() || may_be_stuck, "{result:?}");
    }
}

fn receiver(world: &Arc<World>) -> Receiver {
    let connection = Connection {
        world: world.clone(),
        process: Process::new(None),
    };
    let mut inbox = Inbox::new(INBOX, connection).order_by(OrderBy::repository());
    if let Some(entries) = world.scenario.max_backlog {
        inbox = inbox.max_backlog(entries, u64::MAX);
    }
    github().inbox(&inbox).unwrap()
}

async fn send(world: &World, receiver: Receiver, delivery: usize) -> Outcome {
    let payload = match world.scenario.deliveries[delivery].ordering_key {
        Some(key) => format!(r#"{{"repository":{{"id":{key},"full_name":"acme/app{key}"}}}}"#),
        None => "{}".to_owned(),
    };
    let request = TestDelivery::new("custom", payload).id(delivery.to_string());

    let sent_at = world.now();
    let response = receiver.oneshot(request.signed(&secrets())).await.unwrap();
    let outcome = *response.extensions().get().unwrap();
    world.record(Event::Answered {
        delivery,
        outcome,
        took: world.now() - sent_at,
    });
    outcome
}

/// Starts a worker, puts it through its interruptions, and returns it running.
async fn supervise(world: Arc<World>, worker: usize) -> RunningWorker {
    let mut running = RunningWorker::start(&world, worker);
    for interruption in &world.scenario.workers[worker].interruptions {
        sleep(interruption.uptime).await;
        let fault = interruption.fault;
        world.record(Event::WorkerFault { worker, fault });
        match fault {
            WorkerFault::Freeze => {
                world.workers[worker].freeze();
                sleep(interruption.downtime).await;
                world.workers[worker].thaw();
            }
            WorkerFault::Kill => {
                running.kill().await;
                sleep(interruption.downtime).await;
                running = RunningWorker::start(&world, worker);
            }
            WorkerFault::ShutDown => {
                // During an outage, it may be unable to record its last results.
                let _ = running.shut_down().await;
                sleep(interruption.downtime).await;
                running = RunningWorker::start(&world, worker);
            }
        }
        world.record(Event::WorkerBack { worker });
    }
    running
}

struct RunningWorker {
    /// Dropping this asks the worker to stop.
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), StoreError>>,
}

impl RunningWorker {
    fn start(world: &Arc<World>, worker: usize) -> Self {
        let scenario = &world.scenario;
        let plan = &scenario.workers[worker];
        let process = world.workers[worker].clone();
        let connection = Connection {
            world: world.clone(),
            process: process.clone(),
        };
        let inbox = Inbox::new(INBOX, connection.clone());
        let handler = service_fn(move |delivery| handle(connection.clone(), delivery));
        let mut worker = inbox
            .worker(handler)
            .concurrency(plan.concurrency)
            .poll_interval(plan.poll_interval)
            .lease(scenario.lease)
            .max_attempts(scenario.max_attempts)
            .backoff(ms(200), SECOND)
            .handler_timeout(HANDLER_TIMEOUT)
            .shutdown_grace(SECOND);
        if plan.has_circuit_breaker {
            worker = worker.circuit_breaker(CircuitBreaker::new().failures(2).probe_every(SECOND));
        }

        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move { process.run(worker.run_until(stopped)).await });
        Self { stop, task }
    }

    async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }

    async fn shut_down(self) -> Result<(), StoreError> {
        drop(self.stop);
        self.task.await.unwrap()
    }
}

async fn wait_until_drained(world: &World) {
    while !is_drained(world).await {
        sleep(SECOND).await;
    }
}

async fn is_drained(world: &World) -> bool {
    if world.store.backlog(INBOX).await.unwrap().pending() > 0 {
        return false;
    }
    // A delivery that was completed in a transaction keeps its payload until it is settled.
    for entry in list(world).await {
        let payload = world.store.payload(entry.number).await.unwrap();
        if entry.state == State::Completed && payload.is_some() {
            return false;
        }
    }
    true
}

async fn list(world: &World) -> Vec<Entry> {
    world.store.list(INBOX, &Filter::new()).await.unwrap()
}
