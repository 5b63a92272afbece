//! Several processes on one store.

use futures_util::future::join_all;

use crate::support::*;

async fn three_processes_run_each_delivery_once(store: &str) {
    let (dir, http, name) = (scratch(), Http::new(), unique_name());
    let mut servers = join_all((0..3).map(async |_| {
        Process::listening(&mut cli(
            dir.path(),
            &format!("serve --name {name} {store}"),
        ))
        .await
    }))
    .await;
    for burst in 0..10 {
        let sends = (burst * 20..burst * 20 + 20)
            .flat_map(|number| servers.iter().map(move |server| (number, server.addr)));
        for answer in
            join_all(sends.map(async |(number, addr)| http.deliver(addr, &push(number)).await))
                .await
        {
            assert!(
                matches!(answer.status, 200 | 202 | 409),
                "{store}: {answer:?}"
            );
        }
    }
    eventually(async || {
        servers
            .iter()
            .map(|server| server.handled().len())
            .sum::<usize>()
            >= 200
    })
    .await;
    join_all(servers.iter_mut().map(Process::terminate)).await;
    let mut handled: Vec<_> = servers.iter().flat_map(Process::handled).collect();
    handled.sort_by_key(|id| id[3..].parse::<usize>().unwrap());
    assert_eq!(
        handled,
        Vec::from_iter((0..200).map(|number| format!("id-{number}"))),
        "{store}"
    );
}

#[tokio::test]
async fn on_one_sqlite_file() {
    three_processes_run_each_delivery_once("--inbox sqlite:shared.db").await;
    three_processes_run_each_delivery_once("--dedupe sqlite:shared.db").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn on_postgres_pgbouncer_and_redis() {
    for database in [
        Database::new().await,
        Database::on("TEST_PGBOUNCER_URL").await,
    ] {
        three_processes_run_each_delivery_once(&format!(
            "--inbox {} --order-by repository",
            database.url
        ))
        .await;
        three_processes_run_each_delivery_once(&format!("--dedupe {}", database.url)).await;
    }
    for redis in ["TEST_REDIS_URL", "TEST_REDIS_CLUSTER_URL"] {
        three_processes_run_each_delivery_once(&format!("--dedupe {}", server(redis))).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_node_whose_clock_is_ahead_takes_over_nothing_early() {
    let (dir, http, database) = (scratch(), Http::new(), Database::new().await);
    for store in [
        format!("--inbox {}", database.url),
        format!("--dedupe {}", database.url),
        format!("--dedupe {}", server("TEST_REDIS_URL")),
    ] {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let hangs = serve(
            axum::Router::new()
                .fallback(move || (counter.fetch_add(1, SeqCst), std::future::pending::<()>()).1),
        )
        .await;
        let arguments = format!(
            "serve --name {} {store} --lease 20s --forward http://{hangs}/",
            unique_name()
        );
        let punctual = Process::listening(&mut cli(dir.path(), &arguments)).await;
        let (client, addr) = (http.clone(), punctual.addr);
        tokio::spawn(async move { client.try_send(addr, push(1).signed(&secrets())).await });
        eventually(async || calls.load(SeqCst) == 1).await;

        let clock = [
            ("LD_PRELOAD", &*server("TEST_FAKETIME_LIBRARY")),
            ("FAKETIME", "+30s"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
        ]
        .map(|(name, value)| (name, value.to_owned()));
        let ahead = Process::listening(cli(dir.path(), &arguments).envs(clock)).await;
        let answer = http.deliver(ahead.addr, &push(1)).await;
        let its_time: jiff::Timestamp = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(answer.headers["date"].as_bytes())
            .unwrap();
        assert!(
            its_time.as_second() > jiff::Timestamp::now().as_second() + 20,
            "its clock is not ahead"
        );
        sleep(ms(600)).await;
        assert!(
            matches!(answer.status, 202 | 409) && calls.load(SeqCst) == 1,
            "{store}: {answer:?}"
        );
    }
}

pub async fn completions_survive_a_change_of_mode(store: impl InboxStore + ReceiptStore + Clone) {
    let (inbox, seen) = (Inbox::new("test", store.clone()), Seen::default());
    let inline = github()
        .dedupe("test", store)
        .build()
        .unwrap()
        .layer(seen.clone());
    answer(inline.clone(), push(1).signed(&secrets())).await;
    for (delivery, expected) in [
        (push(1), Outcome::Duplicate),
        (push(1).id("new"), Outcome::Replay),
        (push(2), Outcome::Accepted),
    ] {
        assert_eq!(
            answer(github().inbox(&inbox).unwrap(), delivery.signed(&secrets()))
                .await
                .outcome,
            Some(expected)
        );
    }
    inbox.worker(seen.succeeding()).drain().await.unwrap();
    assert_eq!(
        answer(inline, push(2).signed(&secrets())).await.outcome,
        Some(Outcome::Duplicate)
    );
    assert_eq!(seen.ids(), ["id-1", "id-2"]);
}
