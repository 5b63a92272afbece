//! Processes that are killed with SIGKILL while they use a SQLite inbox.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn nothing_acknowledged_is_lost_and_effects_happen_once() {
    let dir = scratch();
    let mut rng = fastrand::Rng::with_seed(3);
    let requests = Arc::new(AtomicUsize::new(0));
    let mut acknowledged = BTreeSet::new();
    let kills = rounds(8);
    for _ in 0..kills {
        let mut bot = Process::listening(&mut example(dir.path(), "durable_bot")).await;
        let senders: Vec<_> = (0..8)
            .map(|_| tokio::spawn(send_until_killed(bot.addr, requests.clone())))
            .collect();
        sleep(ms(rng.u64(20..250))).await;
        bot.kill();
        for sender in senders {
            acknowledged.extend(sender.await.unwrap());
        }
    }

    let bot = Process::listening(&mut example(dir.path(), "durable_bot")).await;
    let store = SqliteStore::open(dir.path().join("bot.db")).await.unwrap();
    let inbox = Inbox::new("durable-bot", store.clone());
    eventually(async || inbox.stats().await.unwrap().pending() == 0).await;
    let effects = store.transaction(read_effects).await.unwrap();
    let handled = BTreeSet::from_iter(effects.clone());
    let entries = entries(&inbox).await;
    println!(
        "{kills} kills, {} acknowledged, {} effects, {} interrupted and retried",
        acknowledged.len(),
        effects.len(),
        entries.iter().filter(|entry| entry.attempts > 1).count(),
    );

    assert!(!acknowledged.is_empty());
    let lost: Vec<_> = acknowledged.difference(&handled).collect();
    assert!(lost.is_empty(), "lost: {lost:?}");
    assert_eq!(effects.len(), handled.len(), "an effect happened twice");
    assert_eq!(count(&inbox, State::Dead).await, 0);
    let total = Http::new().get(bot.addr, "/pushes").await;
    assert_eq!(total.text, format!("{}\n", effects.len()));
}

/// Returns the ids of the deliveries that were acknowledged.
async fn send_until_killed(addr: SocketAddr, requests: Arc<AtomicUsize>) -> Vec<String> {
    let http = Http::new();
    let mut acknowledged = Vec::new();
    loop {
        // Each delivery is sent twice.
        let number = requests.fetch_add(1, SeqCst) / 2;
        let Some(answer) = http.try_send(addr, push(number).signed(&secrets())).await else {
            return acknowledged;
        };
        if answer.status < 300 {
            acknowledged.push(format!("id-{number}"));
        }
    }
}

fn read_effects(db: &rusqlite::Connection) -> Result<Vec<String>, BoxError> {
    let mut statement = db.prepare("SELECT delivery FROM pushes")?;
    let ids = statement.query_map([], |row| row.get(0))?;
    Ok(ids.collect::<Result<_, _>>()?)
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_delivery_that_kills_the_process_every_time_is_the_only_dead_letter() {
    const POISON: &str = "id-2";
    let dir = scratch();
    let store = SqliteStore::open(dir.path().join("webhooks.db"))
        .await
        .unwrap();
    let inbox = Inbox::new("default", store);
    for number in 0..6 {
        inbox.accept(&push(number).delivery()).await.unwrap();
    }

    let poison_calls = Arc::new(AtomicUsize::new(0));
    let calls = poison_calls.clone();
    let router = axum::Router::new().fallback(async move |headers: http::HeaderMap| {
        if headers["x-github-delivery"] == POISON {
            calls.fetch_add(1, SeqCst);
            sleep(HOUR).await;
        }
        sleep(ms(100)).await;
    });
    let destination = serve(router).await;

    // The server is killed whenever it forwards the poison.
    let arguments = format!("serve --max-attempts 3 --lease 1s --forward http://{destination}/");
    let is_drained = async || inbox.stats().await.unwrap().pending() == 0;
    while !is_drained().await {
        let before = poison_calls.load(SeqCst);
        let mut server = Process::spawn(&mut cli(dir.path(), &arguments));
        eventually(async || poison_calls.load(SeqCst) > before || is_drained().await).await;
        server.kill();
    }

    let dead = inbox.list(&Filter::new().state(State::Dead)).await.unwrap();
    assert_eq!(dead.len(), 1, "{dead:?}");
    assert_eq!(dead[0].summary.id, POISON);
    assert_eq!(dead[0].attempts, 3);
    assert_eq!(poison_calls.load(SeqCst), 3);
    assert_eq!(count(&inbox, State::Completed).await, 5);
}
