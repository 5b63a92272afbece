//! The Redis store.

mod cluster;
mod connecting;
mod outages;
mod proxy;
mod servers;

use tower_webhook::dedupe::DedupeLayer;

use self::servers::Redis;
use crate::support::*;

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_conforms_on_one_server_and_on_a_cluster() {
    for variable in ["TEST_REDIS_URL", "TEST_REDIS_CLUSTER_URL"] {
        let store = RedisStore::connect(&server(variable)).await.unwrap();
        testing::conformance::receipts(store).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_survives_a_script_flush_and_a_restart_and_reports_eviction() {
    capture_logs();
    let mut redis = Redis::start("--maxmemory-policy allkeys-lru").await;
    let store = redis.store().await;
    assert!(logs().contains("may evict receipts"), "{}", logs());

    let deliver = async |number, store_timeout| {
        let dedupe = DedupeLayer::new("test", store.clone()).store_timeout(store_timeout);
        let webhook = github().dedupe_with(dedupe).build().unwrap();
        let service = webhook.layer(Seen::default());
        answer(service, push(number).signed(&secrets())).await
    };
    let commands = ["PING", "SCRIPT FLUSH", "CLIENT KILL TYPE normal"];
    for (number, command) in commands.into_iter().enumerate() {
        redis.ask(command).await;
        assert_eq!(deliver(number, HOUR).await.status, 200, "after {command}");
    }
    let keyspace = redis.ask("INFO keyspace").await;
    assert!(keyspace.contains("keys=6,expires=6"), "{keyspace}");

    // A lease is lost when its receipt is evicted.
    let lease = grant(&store, 1).await;
    redis.tell("FLUSHALL").await;
    assert!(!store.renew(lease, Terms::default()).await.unwrap());
    assert!(!store.complete(lease, Terms::default()).await.unwrap());

    redis.process.kill();
    assert_eq!(deliver(10, ms(200)).await.status, 503);
    redis.respawn("");
    eventually(async || deliver(10, HOUR).await.status == 200).await;
}

/// Each number has a hash tag of its own, so the receipts spread over a cluster.
fn receipt(number: u8) -> Receipt {
    let mut key = [1; 16];
    key[0] = number;
    let mut fingerprint = key;
    fingerprint[15] = 2;
    Receipt::new(Digest(key), Some(Digest(fingerprint)))
}

/// The name of the Redis key that holds a [`receipt`].
fn key_of(number: u8) -> String {
    format!("webhook:{{{number:02x}01}}{}", receipt(number).key)
}

async fn claim(store: &RedisStore, number: u8) -> Claim {
    let claim = store.claim(receipt(number), Terms::default()).await;
    claim.unwrap()
}

/// Claims a receipt, and checks that this is its first attempt.
async fn grant(store: &RedisStore, number: u8) -> Lease {
    match claim(store, number).await {
        Claim::Granted { lease, attempt: 1 } => lease,
        other => panic!("expected the first attempt at {number}, got {other:?}"),
    }
}

async fn complete(store: &RedisStore, lease: Lease) {
    assert!(store.complete(lease, Terms::default()).await.unwrap());
}

/// Takes a new receipt through its whole life.
async fn run_once(store: &RedisStore, number: u8) {
    let lease = grant(store, number).await;
    complete(store, lease).await;
    assert_eq!(claim(store, number).await, Claim::Duplicate);
}
