//! A worker claims only what its service is ready for.

use std::future::{Ready, ready};
use std::task::{Context, Poll};

use tokio::sync::Semaphore;
use tokio::time::Instant;
use tower::limit::ConcurrencyLimit;

use crate::support::*;
use crate::workers::{inbox_with, sleeping, states, wait};

/// A service whose `poll_ready` is a function of the number of calls so far.
#[derive(Clone)]
struct ReadyIf<F> {
    poll: F,
    calls: Arc<AtomicUsize>,
}

fn ready_if<F>(poll: F) -> ReadyIf<F>
where
    F: Fn(usize, &mut Context<'_>) -> Poll<Result<(), BoxError>>,
{
    let calls = Arc::default();
    ReadyIf { poll, calls }
}

impl<F> Service<Delivery> for ReadyIf<F>
where
    F: Fn(usize, &mut Context<'_>) -> Poll<Result<(), BoxError>>,
{
    type Response = ();
    type Error = BoxError;
    type Future = Ready<Result<(), BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        (self.poll)(self.calls.load(SeqCst), cx)
    }

    fn call(&mut self, _: Delivery) -> Self::Future {
        self.calls.fetch_add(1, SeqCst);
        ready(Ok(()))
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_concurrency_limit_costs_no_claim_and_no_timeout() {
    let inbox = inbox_with((0..12).map(push)).await;
    let service = ConcurrencyLimit::new(sleeping(&Seen::default(), 10), 2);
    let worker = inbox.worker(service).max_attempts(1);
    let started = Instant::now();
    let draining = tokio::spawn(worker.handler_timeout(ms(11_000)).drain());

    wait(15).await;
    assert_eq!(count(&inbox, State::Processing).await, 2);
    assert_eq!(draining.await.unwrap().unwrap().completed, 12);
    assert_eq!(started.elapsed().as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn behind_a_buffered_rate_limit_only_what_fits_in_the_buffer_is_claimed() {
    let inbox = inbox_with((0..12).map(push)).await;
    let service = ServiceBuilder::new()
        .buffer(1)
        .rate_limit(1, ms(10_000))
        .service(Seen::default().succeeding());
    let worker = inbox.worker(service).max_attempts(1);
    let draining = tokio::spawn(worker.handler_timeout(ms(25_000)).drain());

    wait(15).await;
    // One is in the buffer's queue, and its task has taken another out.
    assert_eq!(count(&inbox, State::Processing).await, 2);
    assert_eq!(draining.await.unwrap().unwrap().completed, 12);
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_a_limiter_that_others_are_using() {
    let inbox = inbox_with([push(1)]).await;
    let permits = Arc::new(Semaphore::new(0));
    let service = ConcurrencyLimit::with_semaphore(Seen::default().succeeding(), permits.clone());
    let draining = tokio::spawn(inbox.worker(service).drain());

    wait(3600).await;
    assert_eq!(states(&inbox).await, [(State::Received, 0)]);
    permits.add_permits(1);
    assert_eq!(draining.await.unwrap().unwrap().completed, 1);
}

#[tokio::test(start_paused = true)]
async fn a_drain_does_not_wait_for_the_service_once_the_inbox_is_empty() {
    let inbox = inbox_with([push(1)]).await;
    let once = ready_if(|calls, _| match calls {
        0 => Poll::Ready(Ok(())),
        _ => Poll::Pending,
    });
    assert_eq!(inbox.worker(once).drain().await.unwrap().completed, 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_or_busy_worker_holds_no_spare_permit() {
    let inbox = inbox_with([]).await;
    let permits = Arc::new(Semaphore::new(4));
    let handlers = sleeping(&Seen::default(), 10);
    let service = ConcurrencyLimit::with_semaphore(handlers, permits.clone());
    let worker = start(inbox.worker(service).concurrency(2));
    sleep(ms(1100)).await;
    assert_eq!(permits.available_permits(), 4);

    for number in 0..3 {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }
    sleep(ms(1100)).await;
    assert_eq!(permits.available_permits(), 2);
    worker.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_never_ready_gets_nothing_and_does_not_delay_shutdown() {
    let inbox = inbox_with([push(1)]).await;
    let worker = start(inbox.worker(ready_if(|_, _| Poll::Pending)));
    wait(3600).await;
    let stopping = Instant::now();
    worker.stop().await;
    assert_eq!(stopping.elapsed(), Duration::ZERO);
    assert_eq!(states(&inbox).await, [(State::Received, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_limiter_that_reserves_nothing_is_obeyed_at_no_cost_in_attempts() {
    let inbox = inbox_with((0..5).map(push)).await;
    let twice = ready_if(|calls, _| match calls {
        0 | 1 => Poll::Ready(Ok(())),
        _ => Poll::Pending,
    });
    let worker = start(inbox.worker(twice).handler_timeout(ms(1000)));
    wait(100).await;
    worker.stop().await;
    let states = states(&inbox).await;
    assert_eq!(states[..2], [(State::Completed, 1); 2]);
    assert_eq!(states[2..], [(State::Received, 0); 3]);
}

#[tokio::test(start_paused = true)]
async fn an_error_or_a_panic_from_poll_ready_is_reported_and_costs_no_attempt() {
    for panics in [false, true] {
        let inbox = inbox_with([push(1)]).await;
        let is_broken = Arc::new(AtomicBool::new(true));
        let service = ready_if({
            let is_broken = is_broken.clone();
            move |_, _| match is_broken.load(SeqCst) {
                true if panics => panic!("no connection"),
                true => Poll::Ready(Err("no connection".into())),
                false => Poll::Ready(Ok(())),
            }
        });
        let worker = inbox.worker(service).max_attempts(1);
        let error = worker.clone().drain().await.unwrap_err().to_string();
        assert!(error.ends_with("no connection"), "{error}");

        let worker = start(worker);
        wait(3).await;
        assert_eq!(states(&inbox).await, [(State::Received, 0)]);
        is_broken.store(false, SeqCst);
        wait(2).await;
        assert_eq!(states(&inbox).await, [(State::Completed, 1)]);
        worker.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_breaks_after_a_claim_costs_no_attempt() {
    let inbox = inbox_with([push(1), push(2)]).await;
    let service = ready_if(|calls, _| match calls {
        0 => Poll::Ready(Ok(())),
        _ => Poll::Ready(Err("no connection".into())),
    });
    let worker = start(inbox.worker(service).max_attempts(1));
    wait(10).await;
    worker.stop().await;
    let expected = [(State::Completed, 1), (State::Received, 0)];
    assert_eq!(states(&inbox).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_drain_records_what_is_running_before_it_returns_a_readiness_error() {
    let inbox = inbox_with([push(1), push(2)]).await;
    let seen = Seen::default();
    let mut slow = seen.handlers(async |_| {
        wait(1).await;
        Ok(())
    });
    let ready_once = ready_if(move |_, _| match seen.count() {
        0 => Poll::Ready(Ok(())),
        _ => Poll::Ready(Err("no connection".into())),
    });
    let service = ready_once.map_future(move |_| slow.call(push(0).delivery()));
    let worker = inbox.worker(service).concurrency(3);

    assert!(worker.drain().await.is_err());
    let expected = [(State::Completed, 1), (State::Received, 0)];
    assert_eq!(states(&inbox).await, expected);
}
