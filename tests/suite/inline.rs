use futures_util::future::join_all;
use tower_webhook::dedupe::DedupeLayer;

use crate::support::*;

/// An inline receiver whose handler records its delivery and then does `act`.
fn receiver<F>(
    dedupe: DedupeLayer,
    seen: &Seen,
    act: impl Fn(Delivery) -> F + Clone + Send + 'static,
) -> impl Service<
    Request<Buffered>,
    Response = Response<body::ResponseBody<String>>,
    Error = &'static str,
    Future: Send,
> + Clone
+ Send
+ 'static
where
    F: Future<Output = Result<u16, &'static str>> + Send + 'static,
{
    let seen = seen.clone();
    github()
        .dedupe_with(dedupe)
        .build()
        .unwrap()
        .layer(service_fn(move |request: Request<Buffered>| {
            let delivery: &Delivery = request.extensions().get().unwrap();
            seen.note(delivery);
            let acting = act(delivery.clone());
            async {
                Ok(Response::builder()
                    .status(acting.await?)
                    .body(String::new())
                    .unwrap())
            }
        }))
}

fn request() -> Request<Buffered> {
    push(1).signed(&secrets())
}

fn taking(
    time: Duration,
) -> impl Fn(Delivery) -> futures_util::future::BoxFuture<'static, Result<u16, &'static str>> + Clone
{
    move |_| Box::pin(async move { Ok((sleep(time).await, 200).1) })
}

#[tokio::test]
async fn the_memory_store_conforms() {
    testing::conformance::receipts(MemoryStore::new()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn of_64_concurrent_twins_one_runs() {
    for round in 0..20 {
        let app = App::new(github());
        // In odd rounds the twins share only their bytes.
        let twin = |index| {
            push(1)
                .id(format!("id-{}", index * (round % 2)))
                .signed(&secrets())
        };
        let answers =
            join_all((0..64).map(|index| tokio::spawn(app.service.clone().oneshot(twin(index)))))
                .await;
        let outcomes: Vec<Outcome> = answers
            .into_iter()
            .map(|answer| *answer.unwrap().unwrap().extensions().get().unwrap())
            .collect();
        assert!(outcomes.iter().all(|outcome| matches!(
            outcome,
            Outcome::Processed | Outcome::InProgress | Outcome::Duplicate | Outcome::Replay
        )));
        assert_eq!(app.seen.count(), 1);
    }
}

#[tokio::test]
async fn only_bytes_that_cannot_honestly_repeat_are_replays() {
    let (toggle, dispatch) = (
        event("issues", json!({"action": "labeled"})),
        event("workflow_dispatch", json!({})),
    );
    for (guard, expected) in [
        (ReplayGuard::default(), [1, 2, 2]),
        (ReplayGuard::AllEvents, [1, 1, 1]),
        (ReplayGuard::Off, [2, 2, 2]),
    ] {
        for (delivery, runs) in [push(1), toggle.clone(), dispatch.clone()]
            .into_iter()
            .zip(expected)
        {
            let seen = Seen::default();
            let service = receiver(
                DedupeLayer::new("test", MemoryStore::new()).replay_guard(guard),
                &seen,
                taking(ms(0)),
            );
            let mut outcomes = Vec::new();
            for id in ["a", "a", "b"] {
                outcomes.extend(
                    answer(service.clone(), delivery.clone().id(id).signed(&secrets()))
                        .await
                        .outcome,
                );
            }
            assert_eq!(
                outcomes,
                [
                    Outcome::Processed,
                    Outcome::Duplicate,
                    if runs == 1 {
                        Outcome::Replay
                    } else {
                        Outcome::Processed
                    }
                ]
            );
            assert_eq!(seen.count(), runs);
        }
    }
}

#[tokio::test]
async fn two_hooks_collapse_but_two_apps_events_or_services_do_not() {
    let (store, seen) = (MemoryStore::new(), Seen::default());
    let send = async |name: &str, kind: &str, payload: Value| {
        let service = receiver(DedupeLayer::new(name, store.clone()), &seen, taking(ms(0)));
        answer(service, event(kind, payload).id("same").signed(&secrets()))
            .await
            .outcome
            .unwrap()
    };
    assert_eq!(send("bot", "star", json!({})).await, Outcome::Processed);
    assert_eq!(
        send("bot", "star", json!({"organization": {"id": 1}})).await,
        Outcome::Duplicate
    );
    assert_eq!(send("bot", "watch", json!({})).await, Outcome::Processed);
    assert_eq!(send("other", "star", json!({})).await, Outcome::Processed);
    for installation in [1, 2] {
        assert_eq!(
            send("bot", "star", json!({"installation": {"id": installation}})).await,
            Outcome::Processed
        );
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_did_not_answer_2xx_runs_again() {
    let seen = Seen::default();
    let service = receiver(
        DedupeLayer::new("test", MemoryStore::new()),
        &seen,
        async |delivery: Delivery| match delivery.attempt() {
            1 => Err("passed through"),
            2 => Ok(422),
            3 => Ok(500),
            4 => panic!("on purpose"),
            5 => std::future::pending().await,
            _ => Ok(201),
        },
    );
    assert_eq!(
        service.clone().oneshot(request()).await.unwrap_err(),
        "passed through"
    );
    for (status, text) in [
        (422, ""),
        (500, ""),
        (500, "panicked"),
        (500, "timed out"),
        (201, ""),
        (200, "duplicate"),
    ] {
        let answer = answer(service.clone(), request()).await;
        assert!(
            answer.status == status && answer.text.contains(text),
            "{answer:?}"
        );
    }
    assert_eq!(seen.count(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_runs_three_times_its_lease_runs_once() {
    let seen = Seen::default();
    let service = receiver(
        DedupeLayer::new("test", MemoryStore::new()),
        &seen,
        taking(ms(90_000)),
    );
    let first = tokio::spawn(service.clone().oneshot(request()));
    for _ in 0..8 {
        sleep(ms(11_000)).await;
        let twin = answer(service.clone(), request()).await;
        assert!(
            twin.status == 409 && twin.headers.contains_key("retry-after"),
            "{twin:?}"
        );
    }
    assert_eq!(
        (
            first.await.unwrap().unwrap().status().as_u16(),
            seen.count()
        ),
        (200, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_cancels_no_handler_but_a_takeover_does() {
    for is_taken_over in [false, true] {
        let (store, seen) = (SpyStore::default(), Seen::default());
        let first = tokio::spawn(answer(
            receiver(
                DedupeLayer::new("test", store.clone()),
                &seen,
                taking(ms(90_000)),
            ),
            request(),
        ));
        sleep(ms(1)).await;
        store.is_down.store(true, SeqCst);
        sleep(ms(45_000)).await;
        if is_taken_over {
            answer(
                receiver(
                    DedupeLayer::new("test", store.inner.clone()),
                    &seen,
                    taking(ms(0)),
                ),
                request(),
            )
            .await;
        }
        store.is_down.store(false, SeqCst);
        let first = first.await.unwrap();
        assert_eq!(
            (first.status, first.text.contains("lost its lease")),
            if is_taken_over {
                (500, true)
            } else {
                (200, false)
            }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_down_or_slow_never_fails_open() {
    let app = App::new(github());
    for fault in [&app.store.is_down, &app.store.hangs] {
        fault.store(true, SeqCst);
        let (started, answer) = (tokio::time::Instant::now(), app.send(request()).await);
        assert!(
            answer.status == 503
                && answer.headers.contains_key("retry-after")
                && !answer.text.contains("inner-error-text"),
            "{answer:?}"
        );
        assert!(started.elapsed() <= ms(5000) && app.seen.count() == 0);
        fault.store(false, SeqCst);
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_that_cannot_be_recorded_is_answered_logged_and_recorded_later() {
    capture_logs();
    let (store, seen) = (SpyStore::default(), Seen::default());
    let is_down = store.is_down.clone();
    let service = receiver(DedupeLayer::new("test", store.clone()), &seen, move |_| {
        std::future::ready(Ok((is_down.store(true, SeqCst), 204).1))
    });
    assert_eq!(answer(service.clone(), request()).await.status, 204);
    assert!(logs().contains("unrecorded"), "{}", logs());
    store.is_down.store(false, SeqCst);
    sleep(ms(3000)).await;
    assert_eq!(
        answer(service, request()).await.outcome,
        Some(Outcome::Duplicate)
    );
}

#[tokio::test]
async fn a_future_dropped_at_any_await_leaves_no_receipt_stuck_or_falsely_completed() {
    for polls in 0.. {
        let (seen, finished, dedupe) = (
            Seen::default(),
            Arc::new(AtomicUsize::new(0)),
            DedupeLayer::new("test", SpyStore::default()),
        );
        let counter = finished.clone();
        let service = receiver(dedupe.clone(), &seen, move |_| {
            let counter = counter.clone();
            async move {
                Ok((
                    tokio::task::yield_now().await,
                    counter.fetch_add(1, SeqCst),
                    200,
                )
                    .2)
            }
        });
        let (mut future, mut is_done) = (Box::pin(service.clone().oneshot(request())), false);
        for _ in 0..polls {
            is_done = is_done
                || std::future::poll_fn(|cx| future.as_mut().poll(cx).is_ready().into()).await;
        }
        drop(future);
        dedupe.idle().await;
        assert_eq!(
            finished.load(SeqCst),
            usize::from(polls > 0),
            "the run did not outlive its request"
        );
        assert_eq!(answer(service, request()).await.status, 200);
        assert_eq!((seen.count(), finished.load(SeqCst)), (1, 1));
        if is_done {
            return assert!(polls > 4, "the store's await points were not reached");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_memory_store_evicts_the_oldest_completed_and_says_so() {
    capture_logs();
    let (store, seen) = (MemoryStore::with_capacity(3), Seen::default());
    let (slow, quick) = (
        receiver(
            DedupeLayer::new("test", store.clone()),
            &seen,
            taking(ms(9000)),
        ),
        receiver(DedupeLayer::new("test", store), &seen, taking(ms(0))),
    );
    let send = async |number| {
        answer(quick.clone(), push(number).signed(&secrets()))
            .await
            .outcome
            .unwrap()
    };
    let start_slow = async |number| {
        (
            tokio::spawn(slow.clone().oneshot(push(number).signed(&secrets()))),
            sleep(ms(1)).await,
        )
    };
    start_slow(0).await;
    for number in 1..=3 {
        send(number).await;
    }
    assert!(logs().contains("evicts"), "{}", logs());
    assert_eq!(
        [send(0).await, send(2).await, send(3).await, send(1).await],
        [
            Outcome::InProgress,
            Outcome::Duplicate,
            Outcome::Duplicate,
            Outcome::Processed
        ]
    );

    start_slow(4).await;
    start_slow(5).await;
    assert_eq!(
        [send(6).await, send(0).await],
        [Outcome::Unavailable, Outcome::InProgress]
    );
}

#[tokio::test(start_paused = true)]
async fn receipts_last_for_their_retention() {
    let app = App::new(github());
    for (days, expected) in [
        (0, Outcome::Processed),
        (29, Outcome::Duplicate),
        (2, Outcome::Processed),
    ] {
        sleep(HOUR * 24 * days).await;
        assert_eq!(app.outcome(&push(1)).await, expected);
    }
}
