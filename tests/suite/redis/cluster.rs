//! Failovers and resharding in a cluster, as a restricted user.

use futures_util::future::join_all;

use super::servers::{RESTRICTED_USER, Redis, free_port};
use super::{claim, complete, grant, key_of, run_once};
use crate::support::*;

/// Two shards. The first, whose primary is in the store's URL, has a replica.
struct Cluster {
    first: Redis,
    replica: Redis,
    second: Redis,
    store: RedisStore,
}

impl Cluster {
    async fn start() -> Self {
        let bus_port = free_port();
        let (first, replica, second) = tokio::join!(
            start_node(bus_port),
            start_node(free_port()),
            start_node(free_port())
        );
        first.tell("CLUSTER ADDSLOTSRANGE 0 8191").await;
        second.tell("CLUSTER ADDSLOTSRANGE 8192 16383").await;
        // Nodes that start with the same epoch raise it at random, which can undo a failover.
        for (node, epoch) in [(&first, 1), (&second, 2), (&replica, 3)] {
            let set_epoch = format!("CLUSTER SET-CONFIG-EPOCH {epoch}");
            node.tell(&set_epoch).await;
        }
        let meet = format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", first.port);
        second.tell(&meet).await;
        replica.tell(&meet).await;

        let replicate = format!("CLUSTER REPLICATE {}", id(&first).await);
        replica.reports(&replicate, "OK").await;
        replica.reports("INFO", "master_link_status:up").await;
        for node in [&first, &replica, &second] {
            node.reports("CLUSTER INFO", "cluster_state:ok").await;
            node.reports("CLUSTER NODES", "slave").await;
        }

        let url = format!("redis://app:secret@127.0.0.1:{}", first.port);
        let store = RedisStore::connect(&url).await.unwrap();
        Self {
            first,
            replica,
            second,
            store,
        }
    }

    /// Claims receipts in both shards, and waits until the replica has its share.
    async fn start_work(&self) -> Vec<Lease> {
        let leases = join_all((0..20).map(|number| grant(&self.store, number))).await;
        for primary in [&self.first, &self.second] {
            assert_ne!(primary.ask("DBSIZE").await.trim(), "0");
        }
        self.replica.catches_up_with(&self.first).await;
        leases
    }

    /// Checks that the running deliveries complete, and that new ones run.
    async fn finish_work(&self, leases: Vec<Lease>) {
        let running = leases.into_iter().map(|lease| complete(&self.store, lease));
        let new = (20..40).map(|number| run_once(&self.store, number));
        tokio::join!(join_all(running), join_all(new));
    }

    /// Promotes the replica at once, which spares the wait for failure detection and an election.
    async fn take_over(&self) {
        self.replica.tell("CLUSTER FAILOVER TAKEOVER").await;
    }
}

async fn start_node(bus_port: u16) -> Redis {
    let options = format!("--cluster-enabled yes --cluster-port {bus_port} {RESTRICTED_USER}");
    Redis::start(&options).await
}

async fn id(node: &Redis) -> String {
    node.ask("CLUSTER MYID").await.trim().to_owned()
}

async fn slot_of(node: &Redis, number: u8) -> u16 {
    let slot = node
        .ask(&format!("CLUSTER KEYSLOT {}", key_of(number)))
        .await;
    slot.trim().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_follows_a_primary_that_is_demoted() {
    let cluster = Cluster::start().await;
    let leases = cluster.start_work().await;
    cluster.take_over().await;
    cluster.first.reports("INFO", "role:slave").await;
    cluster.finish_work(leases).await;

    // The URL of a replica is as good as any other node's.
    run_once(&cluster.first.store().await, 40).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_outlives_the_node_in_its_url() {
    let mut cluster = Cluster::start().await;
    let leases = cluster.start_work().await;
    cluster.first.process.kill();
    tokio::join!(cluster.finish_work(leases), cluster.take_over());
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_frozen_node_holds_up_only_its_own_shard_until_it_is_replaced() {
    let cluster = Cluster::start().await;
    let leases = cluster.start_work().await;
    let stuck = number_in(&cluster.first).await;
    let healthy = number_in(&cluster.second).await;

    cluster.first.process.signal("STOP");
    tokio::select! {
        biased;
        claim = claim(&cluster.store, stuck) => panic!("a frozen node answered {claim:?}"),
        claim = claim(&cluster.store, healthy) => assert_eq!(claim, Claim::InProgress),
    }
    tokio::join!(cluster.finish_work(leases), cluster.take_over());
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn it_follows_a_slot_while_it_moves() {
    let cluster = Cluster::start().await;
    let Cluster { first, second, .. } = &cluster;
    cluster.start_work().await;
    let number = number_in(first).await;
    first.tell("FLUSHALL").await;
    let lease = grant(&cluster.store, number).await;

    let set_slot = format!("CLUSTER SETSLOT {}", slot_of(first, number).await);
    let import = format!("{set_slot} IMPORTING {}", id(first).await);
    second.tell(&import).await;
    let export = format!("{set_slot} MIGRATING {}", id(second).await);
    first.tell(&export).await;
    let keys = first.ask("KEYS *").await;
    for key in keys.lines() {
        let migrate = format!("MIGRATE 127.0.0.1 {} {key} 0 10000", second.port);
        first.tell(&migrate).await;
    }
    complete(&cluster.store, lease).await;

    let assign = format!("{set_slot} NODE {}", id(second).await);
    second.tell(&assign).await;
    first.tell(&assign).await;
    assert_eq!(claim(&cluster.store, number).await, Claim::Duplicate);
}

/// Returns the number of a receipt that this node holds.
async fn number_in(node: &Redis) -> u8 {
    let keys = node.ask("KEYS *").await;
    (0..=u8::MAX)
        .find(|&number| keys.contains(&key_of(number)))
        .unwrap()
}
