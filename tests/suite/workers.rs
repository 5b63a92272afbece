//! Retries, limits, ordering, crashes and the circuit breaker. Most run on a paused clock.

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::Instant;
use tower_webhook::inbox::OrderBy;
use tower_webhook::worker::CircuitBreaker;

use crate::support::*;

pub async fn inbox_with(deliveries: impl IntoIterator<Item = TestDelivery>) -> Inbox {
    let inbox = Inbox::new("test", MemoryInbox::new());
    for delivery in deliveries {
        inbox.accept(&delivery.delivery()).await.unwrap();
    }
    inbox
}

/// The state and the number of attempts of each entry.
pub async fn states(inbox: &Inbox) -> Vec<(State, u32)> {
    let entries = entries(inbox).await.into_iter();
    entries.map(|entry| (entry.state, entry.attempts)).collect()
}

pub async fn errors(inbox: &Inbox) -> Vec<String> {
    let entries = entries(inbox).await.into_iter();
    entries.filter_map(|entry| entry.error).collect()
}

pub async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Handlers that succeed after this many seconds.
pub fn sleeping(seen: &Seen, seconds: u64) -> Handlers {
    seen.handlers(move |_| async move {
        wait(seconds).await;
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn errors_panics_and_timeouts_are_retried_with_backoff_until_dead() {
    let inbox = inbox_with([push(1)]).await;
    let started = Instant::now();
    let times = Arc::new(Mutex::new(Vec::new()));
    let recorded = times.clone();
    let handlers = Seen::default().handlers(move |delivery| {
        recorded.lock().unwrap().push(started.elapsed().as_secs());
        async move {
            match delivery.attempt() {
                1 => Err("an error".into()),
                2 => Err(Failure::retry_after(ms(100_000), "rate limited").into()),
                3 => std::future::pending().await,
                _ => panic!("on purpose"),
            }
        }
    });
    let worker = inbox.worker(handlers).max_attempts(4);
    let worker = start(worker.handler_timeout(ms(50_000)));
    wait(200).await;
    worker.stop().await;

    let times = times.lock().unwrap().clone();
    assert!(matches!(times[..], [0, 1, 101, 155..=156]), "{times:?}");
    assert_eq!(states(&inbox).await, [(State::Dead, 4)]);
    assert_eq!(errors(&inbox).await, ["the handler panicked: on purpose"]);
}

#[tokio::test]
async fn a_permanent_failure_is_found_through_tower_layers_and_wrappers() {
    let inbox = inbox_with([push(1)]).await;
    let service = ServiceBuilder::new()
        .timeout(HOUR)
        .concurrency_limit(1)
        .service_fn(async |_| Err::<(), _>(std::io::Error::other(Failure::permanent("gone"))));
    let drained = inbox.worker(service).drain().await.unwrap();
    assert_eq!((drained.dead, drained.failed), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_snooze_waits_and_spends_no_attempt() {
    let inbox = inbox_with([push(1)]).await;
    let seen = Seen::default();
    let handlers = seen.handlers(async |_| Err(Failure::snooze(ms(10_000), "not yet").into()));
    let worker = inbox.worker(handlers).max_attempts(1);
    assert_eq!(worker.clone().drain().await.unwrap(), Default::default());

    let worker = start(worker);
    wait(35).await;
    worker.stop().await;
    assert_eq!(seen.count(), 4);
    assert_eq!(states(&inbox).await, [(State::Received, 0)]);
    assert_eq!(errors(&inbox).await, ["not yet"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_ends_although_snoozed_deliveries_are_always_due() {
    let inbox = inbox_with((0..20).map(push)).await;
    let seen = Seen::default();
    let handlers = seen.handlers(async |_| {
        wait(1).await;
        Err(Failure::snooze(Duration::ZERO, "not yet").into())
    });
    inbox.worker(handlers).drain().await.unwrap();
    assert_eq!(seen.count(), 20);
    assert_eq!(states(&inbox).await, [(State::Received, 0); 20]);
}

#[tokio::test(start_paused = true)]
async fn concurrency_and_memory_bound_what_runs_at_once() {
    for (concurrency, memory, seconds) in [(4, u64::MAX, 3), (100, 2000, 6), (u32::MAX, 12_000, 1)]
    {
        let inbox = inbox_with((0..12).map(|_| TestDelivery::new("custom", padded(1000)))).await;
        let started = Instant::now();
        let worker = inbox.worker(sleeping(&Seen::default(), 1));
        let worker = worker.concurrency(concurrency).memory(memory);
        worker.drain().await.unwrap();
        assert_eq!(started.elapsed().as_secs(), seconds);
        assert_eq!(count(&inbox, State::Completed).await, 12);
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_accept_wakes_the_worker_and_a_long_handler_keeps_its_lease() {
    let inbox = inbox_with([]).await;
    let seen = Seen::default();
    let first = start(inbox.worker(sleeping(&seen, 90)).poll_interval(HOUR));
    sleep(ms(100)).await;
    inbox.accept(&push(1).delivery()).await.unwrap();
    sleep(ms(1)).await;
    assert_eq!(seen.count(), 1);

    let second = start(inbox.worker(seen.succeeding()));
    wait(100).await;
    assert_eq!(seen.count(), 1);
    assert_eq!(count(&inbox, State::Completed).await, 1);
    tokio::join!(first.stop(), second.stop());
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_handlers_and_gives_back_what_it_must_cancel() {
    let inbox = inbox_with([push(1), push(2), push(3)]).await;
    let seen = Seen::default();
    let handlers = seen.handlers(async |delivery: Delivery| {
        wait(if delivery.id() == "id-1" { 5 } else { 3600 }).await;
        Ok(())
    });
    let worker = start(inbox.worker(handlers).concurrency(2));
    sleep(ms(10)).await;

    let stopping = Instant::now();
    worker.stop().await;
    assert_eq!(stopping.elapsed().as_secs(), 25);
    assert_eq!(seen.count(), 2);
    let states = states(&inbox).await;
    assert_eq!(states[0], (State::Completed, 1));
    assert_eq!(states[1..], [(State::Received, 0); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_retrying_delivery_blocks_its_key_a_dead_one_releases_it_and_a_replay_joins_the_tail() {
    let inbox = inbox_with([]).await.order_by(OrderBy::repository());
    for delivery in [push_to(1, 1), push_to(2, 1), push_to(3, 2)] {
        inbox.accept(&delivery.delivery()).await.unwrap();
    }
    let seen = Seen::default();
    let handlers = seen.handlers(async |delivery: Delivery| match delivery.id() {
        "id-1" => Err("no".into()),
        _ => Ok(()),
    });
    let worker = inbox.worker(handlers).max_attempts(2);
    worker.clone().drain().await.unwrap();
    assert_eq!(seen.ids(), ["id-1", "id-3"]);

    wait(2).await;
    worker.clone().drain().await.unwrap();
    inbox.accept(&push_to(4, 1).delivery()).await.unwrap();
    inbox.replay(&entries(&inbox).await).await.unwrap();
    worker.drain().await.unwrap();
    assert_eq!(seen.ids()[2..], ["id-1", "id-2", "id-4", "id-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_delivery_that_kills_the_worker_dies_alone() {
    let is_poison = |id: &str| matches!(id, "id-1" | "id-4");
    for max_attempts in [1, 2, 3, 5] {
        let inbox = inbox_with((0..6).map(push)).await;
        let seen = Seen::default();
        let killed = Arc::new(Notify::new());
        let kill = killed.clone();
        let handlers = seen.handlers(move |delivery| {
            if is_poison(delivery.id()) {
                kill.notify_one();
            }
            async {
                sleep(ms(100)).await;
                Ok(())
            }
        });

        for _restart in 0..20 {
            // Dropping a worker's future leaves the store as a killed process would.
            tokio::select! {
                () = killed.notified() => {}
                _ = inbox.worker(handlers.clone()).max_attempts(max_attempts).drain() => {}
            }
            // A second poison delivery in the same batch must not kill the next worker.
            killed.notified().now_or_never();
            wait(31).await;
        }

        for entry in entries(&inbox).await {
            let id = &entry.summary.id;
            if is_poison(id) {
                let runs = seen.ids().iter().filter(|seen| *seen == id).count();
                assert_eq!(entry.state, State::Dead);
                assert_eq!(entry.attempts, max_attempts.max(2));
                assert_eq!(runs as u32, max_attempts.max(2));
            } else {
                assert_eq!(entry.state, State::Completed, "{max_attempts}: {entry:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_probes_instead_of_spending_attempts() {
    let inbox = inbox_with((0..200).map(push)).await;
    let seen = Seen::default();
    let back_up_at = Instant::now() + ms(600_001);
    let handlers = seen.handlers(move |_| async move {
        if Instant::now() < back_up_at {
            return Err("down".into());
        }
        Ok(())
    });
    let worker = inbox.worker(handlers).max_attempts(3);
    let worker = start(worker.circuit_breaker(CircuitBreaker::new()));
    wait(600).await;
    assert!((100..150).contains(&seen.count()), "{} calls", seen.count());
    assert_eq!(count(&inbox, State::Dead).await, 0);

    wait(60).await;
    assert_eq!(count(&inbox, State::Completed).await, 200);
    worker.stop().await;
}

#[tokio::test(start_paused = true)]
async fn poison_deliveries_do_not_hold_the_circuit_open() {
    let inbox = inbox_with((0..4).map(|_| event("poison", json!({})))).await;
    let handlers = Seen::default().handlers(async |delivery: Delivery| match delivery.event() {
        "poison" => Err("no".into()),
        _ => Ok(()),
    });
    let worker = inbox.worker(handlers).max_attempts(5);
    let worker = start(worker.circuit_breaker(CircuitBreaker::new().failures(3)));
    wait(60).await;

    for number in 0..50 {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }
    wait(20).await;
    assert_eq!(count(&inbox, State::Completed).await, 50);
    wait(60).await;
    assert_eq!(count(&inbox, State::Dead).await, 4);
    worker.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_neither_opens_a_circuit_nor_keeps_one_open() {
    let failures: [fn() -> Failure; 3] = [
        || Failure::retry_after(ms(60_000), "rate limited"),
        || Failure::snooze(ms(60_000), "not yet"),
        || Failure::permanent("gone"),
    ];
    for failure in failures {
        // With ten ordinary errors first, the circuit is open and its first probe is 5 s away.
        for (ordinary_errors, seconds) in [(0, 1), (10, 6)] {
            let down = (0..ordinary_errors).map(|_| event("down", json!({})));
            let limited = (0..40).map(|_| event("limited", json!({})));
            let inbox = inbox_with(down.chain(limited).chain([push(1)])).await;
            let handlers = Seen::default().handlers(move |delivery| async move {
                match delivery.event() {
                    "down" => Err("down".into()),
                    "limited" => Err(failure().into()),
                    _ => Ok(()),
                }
            });
            let worker = inbox.worker(handlers).concurrency(1);
            let worker = start(worker.circuit_breaker(CircuitBreaker::new()));
            wait(seconds).await;
            assert_eq!(count(&inbox, State::Completed).await, 1);
            worker.stop().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_stalls_its_worker_past_the_lease_spends_an_attempt() {
    let inbox = Inbox::new("test", MemoryInbox::new());
    inbox.accept(&push(1).delivery()).await.unwrap();
    let stall = service_fn(|_: Delivery| async {
        // The clock jumps, as it does for the worker when a handler blocks their thread.
        tokio::time::advance(Duration::from_secs(60)).await;
        std::future::pending::<Result<(), BoxError>>().await
    });
    let drained = inbox.worker(stall).max_attempts(1).drain().await.unwrap();
    assert_eq!(drained.dead, 1);
}
