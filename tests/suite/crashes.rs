//! `kill -9`, on SQLite.

use std::collections::BTreeSet;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn nothing_acknowledged_is_lost_and_effects_happen_once() {
    let (dir, mut rng, next) = (
        scratch(),
        fastrand::Rng::with_seed(3),
        Arc::new(AtomicUsize::new(0)),
    );
    let (mut acknowledged, kills) = (BTreeSet::new(), rounds(8));
    for _ in 0..kills {
        let mut bot = Process::listening(&mut example(dir.path(), "durable_bot")).await;
        let sender = |_| {
            let (http, addr, next) = (Http::new(), bot.addr, next.clone());
            tokio::spawn(async move {
                let mut acknowledged = Vec::new();
                loop {
                    // Each delivery is sent twice.
                    let number = next.fetch_add(1, SeqCst) / 2;
                    let Some(answer) = http.try_send(addr, push(number).signed(&secrets())).await
                    else {
                        return acknowledged;
                    };
                    acknowledged.extend((answer.status < 300).then(|| format!("id-{number}")));
                }
            })
        };
        let senders: Vec<_> = (0..8).map(sender).collect();
        sleep(ms(rng.u64(20..250))).await;
        bot.kill();
        acknowledged.extend(
            futures_util::future::try_join_all(senders)
                .await
                .unwrap()
                .into_iter()
                .flatten(),
        );
    }

    let bot = Process::listening(&mut example(dir.path(), "durable_bot")).await;
    let store = SqliteStore::open(dir.path().join("bot.db")).await.unwrap();
    let inbox = Inbox::new("durable-bot", store.clone());
    eventually(async || inbox.stats().await.unwrap().pending() == 0).await;
    let effects: Vec<String> = store
        .transaction(|db| {
            Ok(db
                .prepare("SELECT delivery FROM pushes")?
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()?)
        })
        .await
        .unwrap();
    let distinct = BTreeSet::from_iter(effects.iter().cloned());
    let retried = entries(&inbox)
        .await
        .iter()
        .filter(|entry| entry.attempts > 1)
        .count();
    println!(
        "{kills} kills, {} acknowledged, {} effects, {retried} interrupted and retried",
        acknowledged.len(),
        effects.len()
    );
    assert!(
        !acknowledged.is_empty() && acknowledged.is_subset(&distinct),
        "lost: {:?}",
        acknowledged.difference(&distinct)
    );
    assert_eq!(
        (effects.len(), count(&inbox, State::Dead).await),
        (distinct.len(), 0)
    );
    assert_eq!(
        Http::new().get(bot.addr, "/pushes").await.text,
        format!("{}\n", effects.len())
    );
}

#[tokio::test]
async fn a_delivery_that_kills_the_process_every_time_is_the_only_dead_letter() {
    let (dir, poisoned) = (scratch(), Arc::new(AtomicUsize::new(0)));
    let inbox = Inbox::new(
        "default",
        SqliteStore::open(dir.path().join("webhooks.db"))
            .await
            .unwrap(),
    );
    for number in 0..6 {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }
    let counter = poisoned.clone();
    let destination = serve(
        axum::Router::new().fallback(async move |headers: http::HeaderMap| {
            let is_poison = headers["x-github-delivery"] == "id-2";
            counter.fetch_add(is_poison.into(), SeqCst);
            sleep(if is_poison { HOUR } else { ms(100) }).await;
        }),
    )
    .await;
    while inbox.stats().await.unwrap().pending() > 0 {
        let before = poisoned.load(SeqCst);
        let _server = Process::spawn(&mut cli(
            dir.path(),
            &format!("serve --max-attempts 3 --lease 1s --forward http://{destination}/"),
        ));
        eventually(async || {
            poisoned.load(SeqCst) > before || inbox.stats().await.unwrap().pending() == 0
        })
        .await;
    }
    let dead = inbox.list(&Filter::new().state(State::Dead)).await.unwrap();
    assert_eq!(
        Vec::from_iter(
            dead.iter()
                .map(|entry| (&*entry.summary.id, entry.attempts))
        ),
        [("id-2", 3)]
    );
    assert_eq!(
        (poisoned.load(SeqCst), count(&inbox, State::Completed).await),
        (3, 5)
    );
}
