//! Several processes on one store.

use futures_util::future::join_all;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use crate::support::*;

/// Sends every delivery to each of three servers that were started with `store_options`.
async fn three_processes_run_each_delivery_once(store_options: &str) {
    const DELIVERIES: usize = 200;
    const BURST: usize = 20;
    let dir = scratch();
    let http = Http::new();
    let arguments = format!("serve --name {} {store_options}", unique_name());
    let start_server = async |_| Process::listening(&mut cli(dir.path(), &arguments)).await;
    let mut servers = join_all((0..3).map(start_server)).await;

    let deliveries: Vec<_> = (0..DELIVERIES).map(push).collect();
    for burst in deliveries.chunks(BURST) {
        let mut requests = Vec::new();
        for delivery in burst {
            for server in &servers {
                requests.push(http.deliver(server.addr, delivery));
            }
        }
        for answer in join_all(requests).await {
            let is_expected = matches!(answer.status, 200 | 202 | 409);
            assert!(is_expected, "{store_options}: {answer:?}");
        }
    }
    eventually(async || servers.iter().flat_map(Process::handled).count() >= DELIVERIES).await;
    join_all(servers.iter_mut().map(Process::terminate)).await;

    let mut handled: Vec<_> = servers.iter().flat_map(Process::handled).collect();
    let mut expected: Vec<_> = (0..DELIVERIES)
        .map(|number| format!("id-{number}"))
        .collect();
    handled.sort();
    expected.sort();
    assert_eq!(handled, expected, "{store_options}");
}

#[tokio::test]
async fn on_one_sqlite_file() {
    three_processes_run_each_delivery_once("--inbox sqlite:shared.db").await;
    three_processes_run_each_delivery_once("--dedupe sqlite:shared.db").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn on_postgres_pgbouncer_and_redis() {
    for variable in ["TEST_POSTGRES_URL", "TEST_PGBOUNCER_URL"] {
        let database = Database::on(variable).await;
        let url = &database.url;
        three_processes_run_each_delivery_once(&format!("--inbox {url} --order-by repository"))
            .await;
        three_processes_run_each_delivery_once(&format!("--dedupe {url}")).await;
    }
    for variable in ["TEST_REDIS_URL", "TEST_REDIS_CLUSTER_URL"] {
        three_processes_run_each_delivery_once(&format!("--dedupe {}", server(variable))).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_node_whose_clock_is_ahead_takes_over_nothing_early() {
    let database = Database::new().await;
    a_fast_clock_respects_the_lease(&format!("--inbox {}", database.url)).await;
    a_fast_clock_respects_the_lease(&format!("--dedupe {}", database.url)).await;
    a_fast_clock_respects_the_lease(&format!("--dedupe {}", server("TEST_REDIS_URL"))).await;
}

async fn a_fast_clock_respects_the_lease(store_options: &str) {
    let dir = scratch();
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let router = axum::Router::new().fallback(async move || {
        counter.fetch_add(1, SeqCst);
        std::future::pending::<()>().await;
    });
    let hanging = serve(router).await;
    let name = unique_name();
    let arguments =
        format!("serve --name {name} {store_options} --lease 20s --forward http://{hanging}/");

    // One node takes a 20-second lease and hangs.
    let punctual = Process::listening(&mut cli(dir.path(), &arguments)).await;
    let addr = punctual.addr;
    tokio::spawn(async move { Http::new().try_send(addr, push(1).signed(&secrets())).await });
    eventually(async || calls.load(SeqCst) == 1).await;

    // By the other node's clock, that lease has expired.
    let mut command = cli(dir.path(), &arguments);
    command
        .env("LD_PRELOAD", server("TEST_FAKETIME_LIBRARY"))
        .env("FAKETIME", "+30s")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
    let ahead = Process::listening(&mut command).await;
    let answer = Http::new().deliver(ahead.addr, &push(1)).await;
    let date = answer.headers["date"].as_bytes();
    let its_time = DateTimeParser::new().parse_timestamp(date).unwrap();
    let lead = its_time.as_second() - Timestamp::now().as_second();
    assert!(lead > 20, "its clock is not ahead");

    sleep(ms(600)).await;
    assert!(
        matches!(answer.status, 202 | 409),
        "{store_options}: {answer:?}"
    );
    assert_eq!(calls.load(SeqCst), 1, "{store_options}");
}
