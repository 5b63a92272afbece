//! The Redis store.

use std::process::Command;

use crate::support::*;

fn free_port() -> u16 {
    let (_socket, addr) = refusing_port();
    addr.port()
}

async fn redis_cli(port: u16, command: &str) -> String {
    let mut cli = Command::new("redis-cli");
    cli.args(["-p", &port.to_string()]).args(command.split(' '));
    run(&mut cli).await.ok()
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms_on_one_server_and_on_a_cluster() {
    for variable in ["TEST_REDIS_URL", "TEST_REDIS_CLUSTER_URL"] {
        let store = RedisStore::connect(&server(variable)).await.unwrap();
        testing::conformance::receipts(store).await;
    }
}

#[tokio::test]
async fn a_failure_to_connect_keeps_the_drivers_error() {
    let (_socket, addr) = refusing_port();
    let url = format!("redis://{addr}");
    let error = RedisStore::connect(&url).await.unwrap_err();
    assert!(
        error.to_string().starts_with("cannot use Redis: "),
        "{error}"
    );
    let cause = find_source::<::redis::RedisError>(&error).unwrap();
    assert!(cause.is_connection_refusal(), "{cause}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_survives_a_script_flush_and_a_restart_and_reports_eviction() {
    capture_logs();
    let port = free_port();
    let mut redis = start_redis(port, "--maxmemory-policy allkeys-lru").await;
    let url = format!("redis://127.0.0.1:{port}");
    let store = RedisStore::connect(&url).await.unwrap();
    assert!(logs().contains("may evict receipts"), "{}", logs());

    let webhook = github().dedupe("test", store.clone()).build().unwrap();
    let service = webhook.layer(Seen::default());
    let deliver = async |number| answer(service.clone(), push(number).signed(&secrets())).await;
    let commands = ["PING", "SCRIPT FLUSH", "CLIENT KILL TYPE normal"];
    for (number, command) in commands.into_iter().enumerate() {
        redis_cli(port, command).await;
        assert_eq!(deliver(number).await.status, 200, "after {command}");
    }
    let keyspace = redis_cli(port, "INFO keyspace").await;
    assert!(keyspace.contains("keys=6,expires=6"), "{keyspace}");

    // A lease is lost when its receipt is evicted.
    let terms = Terms::default();
    let receipt = Receipt::new(Digest([1; 16]), None);
    let claim = store.claim(receipt, terms).await.unwrap();
    let Claim::Granted { lease, .. } = claim else {
        panic!("expected a grant, got {claim:?}");
    };
    redis_cli(port, "FLUSHALL").await;
    assert!(!store.renew(lease, terms).await.unwrap());
    assert!(!store.complete(lease, terms).await.unwrap());

    redis.kill();
    assert_eq!(deliver(10).await.status, 503);
    let _redis = start_redis(port, "").await;
    eventually(async || deliver(10).await.status == 200).await;
}

#[cfg(feature = "cli")]
#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn rediss_checks_the_certificate() {
    let dir = scratch();
    let certificates = server("TEST_CERTIFICATES");
    let port = free_port();
    let options = format!(
        "--tls-port {port} --tls-auth-clients no \
         --tls-cert-file {certificates}/server.pem --tls-key-file {certificates}/server.key"
    );
    let _redis = start_redis(0, &options).await;

    let arguments = format!("serve --name test --dedupe rediss://localhost:{port}");
    let mut serve = cli(dir.path(), &arguments);
    run(&mut serve).await.fails_with("certificate");

    serve.env("SSL_CERT_FILE", format!("{certificates}/ca.pem"));
    let server = Process::listening(&mut serve).await;
    assert_eq!(Http::new().deliver(server.addr, &push(1)).await.status, 200);
}
