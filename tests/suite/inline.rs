//! Deduplication around a handler that runs while the sender waits.

use std::future::{pending, poll_fn, ready};
use std::task::Poll;

use futures_util::future::join_all;
use tokio::time::Instant;
use tower::util::BoxCloneService;
use tower_webhook::body::ResponseBody;
use tower_webhook::dedupe::DedupeLayer;

use crate::support::*;

/// Three times the default lease.
const THREE_LEASES: Duration = Duration::from_secs(90);

#[tokio::test]
async fn the_memory_store_passes_the_conformance_suite() {
    testing::conformance::receipts(MemoryStore::new()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_one_of_64_concurrent_copies_runs() {
    for round in 0..20 {
        let app = App::new(github());
        let copies_share_an_id = round % 2 == 0;
        let mut tasks = Vec::new();
        for index in 0..64 {
            let id = if copies_share_an_id { 0 } else { index };
            let request = push(1).id(format!("id-{id}")).signed(&secrets());
            tasks.push(tokio::spawn(app.service.clone().oneshot(request)));
        }

        for result in join_all(tasks).await {
            let response = result.unwrap().unwrap();
            let outcome: &Outcome = response.extensions().get().unwrap();
            assert!(matches!(
                outcome,
                Outcome::Processed | Outcome::InProgress | Outcome::Duplicate | Outcome::Replay
            ));
        }
        assert_eq!(app.seen.count(), 1);
    }
}

#[tokio::test]
async fn the_replay_guard_decides_whether_a_body_may_repeat_under_a_new_id() {
    use Outcome::{Duplicate, Processed, Replay};

    let unique = push(1);
    let toggle = event("issues", json!({"action": "labeled"}));
    let dispatch = event("workflow_dispatch", json!({}));
    for (guard, delivery, under_new_id, runs) in [
        (ReplayGuard::default(), &unique, Replay, 1),
        (ReplayGuard::default(), &toggle, Processed, 2),
        (ReplayGuard::default(), &dispatch, Processed, 2),
        (ReplayGuard::AllEvents, &unique, Replay, 1),
        (ReplayGuard::AllEvents, &toggle, Replay, 1),
        (ReplayGuard::AllEvents, &dispatch, Replay, 1),
        (ReplayGuard::Off, &unique, Processed, 2),
        (ReplayGuard::Off, &toggle, Processed, 2),
        (ReplayGuard::Off, &dispatch, Processed, 2),
    ] {
        let seen = Seen::default();
        let dedupe = dedupe_in(MemoryStore::new()).replay_guard(guard);
        let service = quick_receiver(dedupe, &seen);
        for (id, expected) in [("a", Processed), ("a", Duplicate), ("b", under_new_id)] {
            let outcome = outcome(&service, delivery.clone().id(id)).await;
            assert_eq!(outcome, expected, "{guard:?}");
        }
        assert_eq!(seen.count(), runs);
    }
}

#[tokio::test]
async fn an_id_is_shared_across_hooks_but_not_across_events_receivers_or_apps() {
    use Outcome::{Duplicate, Processed};

    let store = MemoryStore::new();
    for (receiver_name, event_name, payload, expected) in [
        ("bot", "star", json!({}), Processed),
        ("bot", "star", json!({"organization": {"id": 1}}), Duplicate),
        ("bot", "watch", json!({}), Processed),
        ("other", "star", json!({}), Processed),
        ("bot", "star", json!({"installation": {"id": 1}}), Processed),
        ("bot", "star", json!({"installation": {"id": 2}}), Processed),
    ] {
        let case = format!("{receiver_name} {event_name} {payload}");
        let dedupe = DedupeLayer::new(receiver_name, store.clone());
        let service = quick_receiver(dedupe, &Seen::default());
        let delivery = event(event_name, payload).id("same");
        assert_eq!(outcome(&service, delivery).await, expected, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_delivery_runs_again_until_its_handler_answers_2xx() {
    let seen = Seen::default();
    let handler = async |delivery: Delivery| match delivery.attempt() {
        1 => Err("passed through"),
        2 => Ok(422),
        3 => Ok(500),
        4 => panic!("on purpose"),
        5 => pending().await,
        _ => Ok(201),
    };
    let service = receiver(dedupe_in(MemoryStore::new()), &seen, handler);

    let error = service.clone().oneshot(request()).await.unwrap_err();
    assert_eq!(error, "passed through");
    for (status, text) in [
        (422, ""),
        (500, ""),
        (500, "panicked"),
        (500, "timed out"),
        (201, ""),
        (200, "duplicate"),
    ] {
        let answer = answer(service.clone(), request()).await;
        assert_eq!(answer.status, status, "{answer:?}");
        assert!(answer.text.contains(text), "{answer:?}");
    }
    assert_eq!(seen.count(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_takes_three_times_its_lease_runs_once() {
    let seen = Seen::default();
    let service = slow_receiver(dedupe_in(MemoryStore::new()), &seen, THREE_LEASES);
    let first = tokio::spawn(answer(service.clone(), request()));

    for _ in 0..8 {
        sleep(Duration::from_secs(11)).await;
        let copy = answer(service.clone(), request()).await;
        assert_eq!(copy.status, 409, "{copy:?}");
        assert!(copy.headers.contains_key("retry-after"), "{copy:?}");
    }
    assert_eq!(first.await.unwrap().status, 200);
    assert_eq!(seen.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_store_outage_does_not_cancel_a_running_handler() {
    let store = SpyStore::default();
    let first = start_handler_and_let_its_lease_expire(&store).await;
    store.is_down.store(false, SeqCst);

    let first = first.await.unwrap();
    assert_eq!(first.status, 200, "{first:?}");
    assert!(!first.text.contains("lost its lease"), "{first:?}");
}

#[tokio::test(start_paused = true)]
async fn a_handler_is_cancelled_when_another_receiver_takes_over() {
    let store = SpyStore::default();
    let first = start_handler_and_let_its_lease_expire(&store).await;
    // This receiver shares the receipts, but is not affected by the outage.
    let other = quick_receiver(dedupe_in(store.inner.clone()), &Seen::default());
    answer(other, request()).await;
    store.is_down.store(false, SeqCst);

    let first = first.await.unwrap();
    assert_eq!(first.status, 500, "{first:?}");
    assert!(first.text.contains("lost its lease"), "{first:?}");
}

#[tokio::test(start_paused = true)]
async fn no_handler_runs_while_the_store_is_down_or_hangs() {
    let app = App::new(github());
    for fault in [&app.store.is_down, &app.store.hangs] {
        fault.store(true, SeqCst);
        let started = Instant::now();
        let answer = app.send(request()).await;

        assert_eq!(answer.status, 503, "{answer:?}");
        assert!(answer.headers.contains_key("retry-after"), "{answer:?}");
        assert!(!answer.text.contains("inner-error-text"), "{answer:?}");
        assert!(started.elapsed() <= Duration::from_secs(8));
        assert_eq!(app.seen.count(), 0);
        fault.store(false, SeqCst);
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_during_a_store_outage_is_answered_and_recorded_later() {
    capture_logs();
    let store = SpyStore::default();
    let is_down = store.is_down.clone();
    let service = receiver(dedupe_in(store.clone()), &Seen::default(), move |_| {
        is_down.store(true, SeqCst);
        ready(Ok(204))
    });
    assert_eq!(answer(service.clone(), request()).await.status, 204);
    assert!(logs().contains("unrecorded"), "{}", logs());

    store.is_down.store(false, SeqCst);
    sleep(Duration::from_secs(3)).await;
    let again = answer(service, request()).await;
    assert_eq!(again.outcome, Some(Outcome::Duplicate));
}

#[tokio::test]
async fn a_delivery_runs_exactly_once_wherever_its_first_request_is_dropped() {
    for polls in 0.. {
        let seen = Seen::default();
        let finished = Arc::new(AtomicUsize::new(0));
        let dedupe = dedupe_in(SpyStore::default());
        let counter = finished.clone();
        let service = receiver(dedupe.clone(), &seen, move |_| {
            let counter = counter.clone();
            async move {
                tokio::task::yield_now().await;
                counter.fetch_add(1, SeqCst);
                Ok(200)
            }
        });

        let was_answered = poll_then_drop(service.clone().oneshot(request()), polls).await;
        dedupe.idle().await;
        let expected_runs = if polls == 0 { 0 } else { 1 };
        assert_eq!(
            finished.load(SeqCst),
            expected_runs,
            "a run that has started must finish after its request is dropped"
        );

        assert_eq!(answer(service, request()).await.status, 200);
        assert_eq!(seen.count(), 1);
        assert_eq!(finished.load(SeqCst), 1);
        if was_answered {
            assert!(polls > 4, "the store's await points were not reached");
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_memory_store_evicts_only_completed_receipts_oldest_first() {
    capture_logs();
    let store = MemoryStore::with_capacity(3);
    let seen = Seen::default();
    let slow = slow_receiver(dedupe_in(store.clone()), &seen, Duration::from_secs(9));
    let quick = quick_receiver(dedupe_in(store), &seen);
    let start_slow = async |delivery: TestDelivery| {
        tokio::spawn(slow.clone().oneshot(delivery.signed(&secrets())));
        sleep(ms(1)).await;
    };

    // Push 0 is the oldest but is still running, so push 1 is evicted to make room for push 3.
    start_slow(push(0)).await;
    for number in 1..=3 {
        outcome(&quick, push(number)).await;
    }
    assert!(logs().contains("evicts"), "{}", logs());
    assert_eq!(outcome(&quick, push(0)).await, Outcome::InProgress);
    assert_eq!(outcome(&quick, push(2)).await, Outcome::Duplicate);
    assert_eq!(outcome(&quick, push(3)).await, Outcome::Duplicate);
    assert_eq!(outcome(&quick, push(1)).await, Outcome::Processed);

    // With three running, nothing can be evicted.
    start_slow(push(4)).await;
    start_slow(push(5)).await;
    assert_eq!(outcome(&quick, push(6)).await, Outcome::Unavailable);
    assert_eq!(outcome(&quick, push(0)).await, Outcome::InProgress);
}

#[tokio::test(start_paused = true)]
async fn receipts_expire_after_the_default_retention() {
    let day = 24 * HOUR;
    let app = App::new(github());
    assert_eq!(app.outcome(&push(1)).await, Outcome::Processed);
    sleep(29 * day).await;
    assert_eq!(app.outcome(&push(1)).await, Outcome::Duplicate);
    sleep(2 * day).await;
    assert_eq!(app.outcome(&push(1)).await, Outcome::Processed);
}

type Receiver = BoxCloneService<Request<Buffered>, Response<ResponseBody<String>>, &'static str>;

/// Returns a receiver that records each delivery in `seen` and answers with `handler`'s status.
fn receiver<H, F>(dedupe: DedupeLayer, seen: &Seen, handler: H) -> Receiver
where
    H: Fn(Delivery) -> F + Clone + Send + 'static,
    F: Future<Output = Result<u16, &'static str>> + Send + 'static,
{
    let seen = seen.clone();
    let inner = service_fn(move |request: Request<Buffered>| {
        let delivery: &Delivery = request.extensions().get().unwrap();
        seen.note(delivery);
        let status = handler(delivery.clone());
        async {
            let response = Response::builder().status(status.await?);
            Ok(response.body(String::new()).unwrap())
        }
    });
    let webhook = github().dedupe_with(dedupe).build().unwrap();
    BoxCloneService::new(webhook.layer(inner))
}

/// Returns a receiver whose handler answers 200 after `delay`.
fn slow_receiver(dedupe: DedupeLayer, seen: &Seen, delay: Duration) -> Receiver {
    receiver(dedupe, seen, move |_| async move {
        sleep(delay).await;
        Ok(200)
    })
}

fn quick_receiver(dedupe: DedupeLayer, seen: &Seen) -> Receiver {
    slow_receiver(dedupe, seen, Duration::ZERO)
}

fn dedupe_in(store: impl ReceiptStore + 'static) -> DedupeLayer {
    DedupeLayer::new("test", store)
}

/// Returns the same signed delivery on every call.
fn request() -> Request<Buffered> {
    push(1).signed(&secrets())
}

async fn outcome(service: &Receiver, delivery: TestDelivery) -> Outcome {
    let answer = answer(service.clone(), delivery.signed(&secrets())).await;
    answer.outcome.unwrap()
}

/// Starts a slow handler, then takes `store` down until the lease has expired. The store is still
/// down when this returns.
async fn start_handler_and_let_its_lease_expire(
    store: &SpyStore,
) -> tokio::task::JoinHandle<Answer> {
    let service = slow_receiver(dedupe_in(store.clone()), &Seen::default(), THREE_LEASES);
    let task = tokio::spawn(answer(service, request()));
    sleep(ms(1)).await;
    store.is_down.store(true, SeqCst);
    sleep(THREE_LEASES / 2).await;
    task
}

/// Polls `future` at most `polls` times and drops it. Returns whether it had finished.
async fn poll_then_drop(future: impl Future, polls: usize) -> bool {
    let mut future = Box::pin(future);
    for _ in 0..polls {
        let poll = poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await;
        if poll.is_ready() {
            return true;
        }
    }
    false
}
