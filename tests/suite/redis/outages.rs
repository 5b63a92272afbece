//! Outages of a single server, and failovers behind a name.

use futures_util::future::join_all;
use tokio::time::timeout;

use super::proxy::Proxy;
use super::servers::Redis;
use super::{claim, complete, grant, key_of, receipt, run_once};
use crate::support::*;

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_follows_a_name_when_the_old_primary_is_demoted() {
    for (serves_stale_data, code) in [("yes", "READONLY"), ("no", "MASTERDOWN")] {
        let old = Redis::start(&format!("--replica-serve-stale-data {serves_stale_data}")).await;
        let new = old.start_replica().await;
        let name = Proxy::to(&old).await;
        let store = name.store().await;
        let running = grant(&store, 1).await;
        new.catches_up_with(&old).await;

        new.tell("REPLICAOF NO ONE").await;
        let (_socket, nobody) = refusing_port();
        old.tell(&format!("REPLICAOF 127.0.0.1 {}", nobody.port()))
            .await;
        let move_the_name = async {
            old.reports("INFO errorstats", code).await;
            name.move_to(&new);
        };
        tokio::join!(run_once(&store, 2), move_the_name);

        complete(&store, running).await;
        assert_eq!(claim(&new.store().await, 1).await, Claim::Duplicate);
        eventually(async || name.open_connections() == 1).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_demoted_primary_gives_no_stale_answer() {
    let old = Redis::start("").await;
    let new = Redis::start("").await;
    let name = Proxy::to(&old).await;
    let claimer = name.store().await;
    let completer = name.store().await;
    // Only the old primary thinks that the first is running. Only the new one knows the second.
    grant(&claimer, 1).await;
    let lease = grant(&new.store().await, 2).await;

    let (_socket, nobody) = refusing_port();
    old.tell(&format!("REPLICAOF 127.0.0.1 {}", nobody.port()))
        .await;
    name.move_to(&new);
    grant(&claimer, 1).await;
    complete(&completer, lease).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_leaves_a_frozen_primary_for_its_replica() {
    let old = Redis::start("").await;
    let new = old.start_replica().await;
    let name = Proxy::to(&old).await;
    let store = name.store().await;
    let running = grant(&store, 1).await;
    new.catches_up_with(&old).await;

    old.process.signal("STOP");
    new.tell("REPLICAOF NO ONE").await;
    name.move_to(&new);
    tokio::join!(complete(&store, running), run_once(&store, 2));
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_silent_connection_is_replaced_by_one_and_none_is_left_behind() {
    let redis = Redis::start("").await;
    let network = Proxy::to(&redis).await;
    let store = network.store().await;

    network.silence();
    join_all((0..100).map(|number| run_once(&store, number))).await;
    assert_eq!(network.accepted_connections(), 2);
    eventually(async || network.open_connections() == 1).await;

    drop(store);
    eventually(async || network.open_connections() == 0).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn silence_is_noticed_even_if_no_caller_waits_for_long() {
    let redis = Redis::start("").await;
    let network = Proxy::to(&redis).await;
    let store = network.store().await;

    network.silence();
    let key = receipt(1).key;
    eventually(async || timeout(ms(500), store.is_completed(key)).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_quick_restart_refuses_nothing() {
    let mut redis = Redis::start("").await;
    let webhook = github().dedupe("test", redis.store().await);
    let seen = Seen::default();
    let service = webhook.build().unwrap().layer(seen.clone());
    let deliver = async |number| answer(service.clone(), push(number).signed(&secrets())).await;
    assert_eq!(deliver(0).await.status, 200);
    redis.tell("SAVE").await;

    redis.process.kill();
    let restart = async {
        sleep(ms(300)).await;
        redis.respawn("");
    };
    let (answers, ()) = tokio::join!(join_all((0..50).map(deliver)), restart);
    for answer in answers {
        assert_eq!(answer.status, 200, "{answer:?}");
    }
    assert_eq!(seen.count(), 50);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_starts_and_waits_while_the_server_loads_its_data() {
    let mut redis = Redis::start("--enable-debug-command yes").await;
    redis.tell("DEBUG POPULATE 10000").await;
    redis.tell("SAVE").await;
    redis.process.kill();
    redis.respawn("--key-load-delay 2000 --loading-process-events-interval-bytes 1024");
    redis.reports("INFO persistence", "\nloading:1").await;

    let store = redis.store().await;
    redis.tell("CONFIG RESETSTAT").await;
    let finish_loading = async {
        redis.reports("INFO errorstats", "LOADING").await;
        redis.tell("CONFIG SET key-load-delay 0").await;
    };
    tokio::join!(run_once(&store, 1), finish_loading);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_waits_while_the_server_cannot_make_writes_durable() {
    let redis = Redis::start("--save 3600 1").await;
    let store = redis.store().await;

    redis.tell("CONFIG SET min-replicas-to-write 1").await;
    let add_a_replica = async {
        redis.reports("INFO errorstats", "NOREPLICAS").await;
        redis.start_replica().await
    };
    let ((), _replica) = tokio::join!(run_once(&store, 1), add_a_replica);

    // A folder in the snapshot's place makes saving fail, as a full disk does.
    let snapshot = redis.dir.path().join("dump.rdb");
    std::fs::create_dir(&snapshot).unwrap();
    redis.ask("BGSAVE").await;
    redis.reports("INFO", "rdb_last_bgsave_status:err").await;
    let make_room = async {
        redis.reports("INFO errorstats", "MISCONF").await;
        std::fs::remove_dir(&snapshot).unwrap();
        redis.tell("SAVE").await;
    };
    tokio::join!(run_once(&store, 2), make_room);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_call_whose_reply_is_lost_counts_once() {
    let redis = Redis::start("").await;
    let network = Proxy::to(&redis).await;
    let store = network.store().await;
    // This loads the scripts, so that the replies to be lost are those of calls that have run.
    run_once(&store, 0).await;

    network.lose_next_reply();
    let lease = grant(&store, 1).await;
    network.lose_next_reply();
    assert!(store.renew(lease, Terms::default()).await.unwrap());
    network.lose_next_reply();
    assert!(store.fail(lease).await.unwrap());

    network.lose_next_reply();
    let Claim::Granted { lease, attempt: 2 } = claim(&store, 1).await else {
        panic!("expected the second attempt");
    };
    network.lose_next_reply();
    complete(&store, lease).await;

    assert_eq!(network.accepted_connections(), 6);
    assert!(!store.complete(lease, Terms::default()).await.unwrap());
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_claim_that_runs_after_its_caller_gave_up_is_released() {
    let redis = Redis::start("").await;
    let store = redis.store().await;
    run_once(&store, 0).await;

    redis.process.signal("STOP");
    timeout(ms(100), claim(&store, 1)).await.unwrap_err();
    redis.process.signal("CONT");

    let state = format!("HGET {} state", key_of(1));
    redis.reports(&state, "failed").await;
    grant(&store, 1).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_full_server_refuses_new_deliveries_and_lets_running_ones_finish() {
    let redis = Redis::start("").await;
    let store = redis.store().await;
    let lease = grant(&store, 1).await;

    redis.tell("CONFIG SET maxmemory 1").await;
    let error = store.claim(receipt(2), Terms::default()).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Full, "{error}");
    assert!(store.renew(lease, Terms::default()).await.unwrap());
    complete(&store, lease).await;

    redis.tell("CONFIG SET maxmemory 0").await;
    run_once(&store, 2).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_lease_from_a_clock_that_was_ahead_still_runs_out() {
    const YEAR_MILLIS: u64 = 365 * 24 * 3600 * 1000;

    let redis = Redis::start("").await;
    let store = redis.store().await;
    grant(&store, 1).await;
    let extend = format!("HINCRBY {} lease_ends {YEAR_MILLIS}", key_of(1));
    redis.ask(&extend).await;

    let mut terms = Terms::default();
    terms.lease = ms(20);
    let claim = async || store.claim(receipt(1), terms).await.unwrap();
    assert_eq!(claim().await, Claim::InProgress);
    sleep(terms.lease * 2).await;
    assert!(matches!(claim().await, Claim::Granted { attempt: 2, .. }));
}
