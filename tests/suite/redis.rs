use std::process::Command;

use crate::support::*;

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms_on_one_server_and_on_a_cluster() {
    for url in ["TEST_REDIS_URL", "TEST_REDIS_CLUSTER_URL"] {
        testing::conformance::receipts(RedisStore::connect(&server(url)).await.unwrap()).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_survives_a_script_flush_and_a_restart_and_reports_eviction() {
    capture_logs();
    let port = refusing_port().1.port();
    let mut redis = start_redis(port, "--maxmemory-policy allkeys-lru").await;
    let tell = async |command: &str| {
        run(Command::new("redis-cli")
            .args(["-p", &port.to_string()])
            .args(command.split(' ')))
        .await
        .ok()
    };
    let store = RedisStore::connect(&format!("redis://127.0.0.1:{port}"))
        .await
        .unwrap();
    assert!(logs().contains("may evict receipts"), "{}", logs());

    let service = github()
        .dedupe("test", store.clone())
        .build()
        .unwrap()
        .layer(Seen::default());
    let status = async |number| {
        answer(service.clone(), push(number).signed(&secrets()))
            .await
            .status
    };
    for (number, trouble) in ["PING", "SCRIPT FLUSH", "CLIENT KILL TYPE normal"]
        .into_iter()
        .enumerate()
    {
        tell(trouble).await;
        assert_eq!(status(number).await, 200, "after {trouble}");
    }
    assert!(tell("INFO keyspace").await.contains("keys=6,expires=6"));

    let Claim::Granted { lease, .. } = store
        .claim(
            Receipt {
                key: Digest([1; 16]),
                fingerprint: None,
            },
            Terms::default(),
        )
        .await
        .unwrap()
    else {
        panic!()
    };
    tell("FLUSHALL").await;
    assert!(
        !store.renew(lease, Terms::default()).await.unwrap()
            && !store.complete(lease, Terms::default()).await.unwrap()
    );

    redis.kill();
    assert_eq!(status(10).await, 503);
    let _redis = start_redis(port, "").await;
    eventually(async || status(10).await == 200).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn rediss_checks_the_certificate() {
    let (dir, certificates, port) = (
        scratch(),
        server("TEST_CERTIFICATES"),
        refusing_port().1.port(),
    );
    let _redis = start_redis(0, &format!("--tls-port {port} --tls-auth-clients no --tls-cert-file {certificates}/server.pem --tls-key-file {certificates}/server.key")).await;
    let serve = || {
        cli(
            dir.path(),
            &format!("serve --name test --dedupe rediss://localhost:{port}"),
        )
    };
    run(&mut serve()).await.fails_with("certificate");
    let server =
        Process::listening(serve().env("SSL_CERT_FILE", format!("{certificates}/ca.pem"))).await;
    assert_eq!(Http::new().deliver(server.addr, &push(1)).await.status, 200);
}
