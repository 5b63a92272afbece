use tokio::time::Instant;
use tower_webhook::inbox::OrderBy;
use tower_webhook::worker::CircuitBreaker;

use crate::support::*;

async fn holding(deliveries: impl IntoIterator<Item = TestDelivery>) -> Inbox {
    let inbox = Inbox::new("test", MemoryInbox::new());
    for delivery in deliveries {
        inbox.accept(&delivery.delivery()).await.unwrap();
    }
    inbox
}

fn taking(seen: &Seen, time: Duration) -> Handlers {
    seen.handlers(move |_| async move {
        sleep(time).await;
        Ok(())
    })
}

#[tokio::test]
async fn handlers_route_to_the_most_specific_function_and_complete_nothing_silently() {
    #[derive(serde::Deserialize)]
    struct Numbered {
        number: u64,
    }
    let payloads = [
        ("issues", json!({"action": "opened", "number": 7})),
        ("issues", json!({"action": "closed"})),
        ("issues", json!({"action": "opened", "number": "x"})),
        ("fork", json!({})),
    ];
    let (inbox, calls) = (
        holding(payloads.map(|(name, payload)| event(name, payload))).await,
        Arc::new(Mutex::new(Vec::new())),
    );
    let (typed, raw) = (calls.clone(), calls.clone());
    let handlers = Handlers::new()
        .on_raw("issues", move |_| {
            raw.lock().unwrap().push(0);
            async { Ok::<_, BoxError>(()) }
        })
        .on("issues.opened", move |_, issue: Numbered| {
            typed.lock().unwrap().push(issue.number);
            async { Ok::<_, std::io::Error>(()) }
        });
    let drained = inbox.worker(handlers).concurrency(1).drain().await.unwrap();
    assert_eq!(
        (
            drained.completed,
            drained.dead,
            calls.lock().unwrap().clone()
        ),
        (2, 2, vec![7, 0])
    );
    let errors: Vec<_> = entries(&inbox)
        .await
        .into_iter()
        .filter_map(|entry| entry.error)
        .collect();
    assert_eq!(
        errors,
        [
            "the payload does not fit at `number`: expected u64",
            "no handler for this event and action"
        ]
    );
}

#[tokio::test]
async fn a_worker_claims_only_its_events() {
    let (inbox, seen) = (
        holding([
            push(1),
            event("issues", json!({"action": "opened"})).id("opened"),
            event("issues", json!({"action": "closed"})),
        ])
        .await,
        Seen::default(),
    );
    inbox
        .worker(seen.succeeding())
        .events(["issues.opened", "deployment"])
        .drain()
        .await
        .unwrap();
    assert_eq!(
        (seen.ids(), count(&inbox, State::Received).await),
        (vec!["opened".to_owned()], 2)
    );
}

#[tokio::test(start_paused = true)]
async fn errors_panics_and_timeouts_are_retried_with_backoff_until_dead() {
    let (inbox, times) = (holding([push(1)]).await, Arc::new(Mutex::new(Vec::new())));
    let (noted, started) = (times.clone(), Instant::now());
    let handlers = Seen::default().handlers(move |delivery| {
        noted.lock().unwrap().push(started.elapsed().as_secs());
        async move {
            match delivery.attempt() {
                1 => Err("an error".into()),
                2 => Err(Failure::retry_after(ms(100_000), "rate limited").into()),
                3 => std::future::pending().await,
                _ => panic!("on purpose"),
            }
        }
    });
    let worker = start(
        inbox
            .worker(handlers)
            .max_attempts(4)
            .handler_timeout(ms(50_000)),
    );
    sleep(ms(200_000)).await;
    worker.stop().await;
    let times = times.lock().unwrap().clone();
    assert!(matches!(times[..], [0, 1, 101, 155..=156]), "{times:?}");
    let entry = entries(&inbox).await.remove(0);
    assert_eq!(
        (entry.state, entry.attempts, entry.error.unwrap()),
        (
            State::Dead,
            4,
            "the handler panicked: on purpose".to_owned()
        )
    );
}

#[tokio::test]
async fn a_permanent_failure_is_found_through_tower_layers_and_wrappers() {
    let inbox = holding([push(1)]).await;
    let handler =
        service_fn(async |_| Err::<(), _>(std::io::Error::other(Failure::permanent("gone"))));
    let drained = inbox
        .worker(
            ServiceBuilder::new()
                .timeout(HOUR)
                .concurrency_limit(1)
                .service(handler),
        )
        .drain()
        .await
        .unwrap();
    assert_eq!((drained.dead, drained.failed), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn concurrency_and_memory_bound_what_runs_at_once() {
    for (concurrency, memory, seconds) in [(4, u64::MAX, 3), (100, 2000, 6)] {
        let (inbox, started) = (
            holding((0..12).map(|_| TestDelivery::new("custom", padded(1000)))).await,
            Instant::now(),
        );
        inbox
            .worker(taking(&Seen::default(), ms(1000)))
            .concurrency(concurrency)
            .memory(memory)
            .drain()
            .await
            .unwrap();
        assert_eq!(
            (
                started.elapsed().as_secs(),
                count(&inbox, State::Completed).await
            ),
            (seconds, 12)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_accept_wakes_the_worker_and_a_long_handler_keeps_its_lease() {
    let (inbox, seen) = (holding([]).await, Seen::default());
    let first = start(inbox.worker(taking(&seen, ms(90_000))).poll_interval(HOUR));
    sleep(ms(100)).await;
    inbox.accept(&push(1).delivery()).await.unwrap();
    sleep(ms(1)).await;
    assert_eq!(seen.count(), 1);
    let second = start(inbox.worker(seen.succeeding()));
    sleep(ms(100_000)).await;
    assert_eq!(
        (seen.count(), count(&inbox, State::Completed).await),
        (1, 1)
    );
    tokio::join!(first.stop(), second.stop());
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_handlers_and_gives_back_what_it_must_cancel() {
    let (inbox, seen) = (holding([push(1), push(2), push(3)]).await, Seen::default());
    let handlers = seen.handlers(async |delivery: Delivery| {
        sleep(if delivery.id() == "id-1" {
            ms(5000)
        } else {
            HOUR
        })
        .await;
        Ok(())
    });
    let worker = start(inbox.worker(handlers).concurrency(2));
    sleep(ms(10)).await;
    let stopping = Instant::now();
    worker.stop().await;
    assert_eq!((stopping.elapsed().as_secs(), seen.count()), (25, 2));
    let states: Vec<_> = entries(&inbox)
        .await
        .iter()
        .map(|entry| (entry.state, entry.attempts))
        .collect();
    assert_eq!(
        states,
        [
            (State::Completed, 1),
            (State::Received, 0),
            (State::Received, 0)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_retrying_delivery_blocks_its_key_a_dead_one_releases_it_and_a_replay_joins_the_tail() {
    let (inbox, seen) = (
        Inbox::new("test", MemoryInbox::new()).order_by(OrderBy::repository()),
        Seen::default(),
    );
    for (number, repository) in [(1, 1), (2, 1), (3, 2)] {
        inbox
            .accept(&push_to(number, repository).delivery())
            .await
            .unwrap();
    }
    let worker = inbox
        .worker(seen.handlers(async |delivery: Delivery| {
            if delivery.id() == "id-1" {
                Err("no".into())
            } else {
                Ok(())
            }
        }))
        .max_attempts(2);
    worker.clone().drain().await.unwrap();
    assert_eq!(seen.ids(), ["id-1", "id-3"]);
    sleep(ms(2000)).await;
    worker.clone().drain().await.unwrap();
    inbox.accept(&push_to(4, 1).delivery()).await.unwrap();
    inbox.replay(&entries(&inbox).await).await.unwrap();
    worker.drain().await.unwrap();
    assert_eq!(seen.ids()[2..], ["id-1", "id-2", "id-4", "id-1"]);
}

/// Dropping a worker's future leaves the store as a killed process would.
#[tokio::test(start_paused = true)]
async fn a_delivery_that_kills_the_worker_dies_alone() {
    for max_attempts in [1, 2, 3, 5] {
        let (inbox, seen, kill) = (
            holding((0..6).map(push)).await,
            Seen::default(),
            Arc::new(tokio::sync::Notify::new()),
        );
        let is_poison = |id: &str| matches!(id, "id-1" | "id-4");
        let killer = kill.clone();
        let handlers = seen.handlers(move |delivery| {
            is_poison(delivery.id()).then(|| killer.notify_one());
            async {
                sleep(ms(100)).await;
                Ok(())
            }
        });
        for _ in 0..20 {
            tokio::select! {
                () = kill.notified() => {}
                _ = inbox.worker(handlers.clone()).max_attempts(max_attempts).drain() => {}
            }
            futures_util::FutureExt::now_or_never(kill.notified());
            sleep(ms(31_000)).await;
        }
        for entry in entries(&inbox).await {
            let runs = seen
                .ids()
                .iter()
                .filter(|id| **id == entry.summary.id)
                .count() as u32;
            match is_poison(&entry.summary.id) {
                true => assert_eq!(
                    (entry.state, entry.attempts, runs),
                    (State::Dead, max_attempts.max(2), max_attempts.max(2))
                ),
                false => assert_eq!(entry.state, State::Completed, "{max_attempts}: {entry:?}"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_probes_instead_of_spending_attempts() {
    let (inbox, seen, is_up) = (
        holding((0..200).map(push)).await,
        Seen::default(),
        Arc::new(AtomicBool::new(false)),
    );
    let destination = is_up.clone();
    let handlers = seen.handlers(move |_| {
        std::future::ready(if destination.load(SeqCst) {
            Ok(())
        } else {
            Err("down".into())
        })
    });
    let worker = start(
        inbox
            .worker(handlers)
            .max_attempts(3)
            .circuit_breaker(CircuitBreaker::new()),
    );
    sleep(ms(600_000)).await;
    assert!((100..150).contains(&seen.count()), "{} calls", seen.count());
    assert_eq!(count(&inbox, State::Dead).await, 0);
    is_up.store(true, SeqCst);
    sleep(ms(60_000)).await;
    assert_eq!(count(&inbox, State::Completed).await, 200);
    worker.stop().await;
}

#[tokio::test(start_paused = true)]
async fn poison_deliveries_do_not_hold_the_circuit_open() {
    let inbox = holding((0..4).map(|_| event("poison", json!({})))).await;
    let handlers = Seen::default().handlers(async |delivery: Delivery| {
        if delivery.event() == "poison" {
            Err("no".into())
        } else {
            Ok(())
        }
    });
    let worker = start(
        inbox
            .worker(handlers)
            .max_attempts(5)
            .circuit_breaker(CircuitBreaker::new().failures(3)),
    );
    sleep(ms(60_000)).await;
    for number in 0..50 {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }
    sleep(ms(20_000)).await;
    assert_eq!(count(&inbox, State::Completed).await, 50);
    sleep(ms(60_000)).await;
    assert_eq!(count(&inbox, State::Dead).await, 4);
    worker.stop().await;
}
