//! Every call has a deadline that fits its work, and leaves nothing behind on the server.

use std::ops::Range;

use futures_util::future::{join_all, try_join};

use super::census::{Census, most_connections, wait_for_usual_connections};
use super::driver::{Driver, on_each_driver};
use crate::support::*;

#[test]
#[ignore = "needs servers; run scripts/test"]
fn locked_tables_cost_four_replicas_few_connections_and_no_attempts() {
    on_each_driver(async |driver| {
        let postgres = Postgres::new().await;
        let replicas = Replicas::with_a_backlog(driver, &postgres).await;
        let lock = postgres.lock_tables().await;
        replicas.ride_out_stall(async { drop(lock) }).await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_missing_standby_costs_four_replicas_few_connections_and_no_attempts() {
    on_each_driver(async |driver| {
        let primary = Postgres::new().await;
        let standby = primary.add_standby().await;
        let replicas = Replicas::with_a_backlog(driver, &primary).await;
        standby.crash().await;
        replicas.ride_out_stall(standby.start()).await;
    });
}

struct Replicas<'a> {
    postgres: &'a Postgres,
    driver: Driver,
    inboxes: Vec<Inbox>,
}

impl<'a> Replicas<'a> {
    const BACKLOG: usize = 40;

    /// Outlasts the store's own deadline for a statement.
    const STALL: Duration = Duration::from_secs(5);

    /// With this, callers give up as often during the stall as they would in minutes by default.
    const IMPATIENT: Duration = Duration::from_millis(250);

    async fn with_a_backlog(driver: Driver, postgres: &'a Postgres) -> Self {
        let mut inboxes = Vec::new();
        for replica in 0..4 {
            let url = application_url(&format!("store-{replica}"), &[postgres.addr()]);
            inboxes.push(Inbox::new("test", driver.store(&url).await));
        }
        for (number, inbox) in inboxes.iter().cycle().take(Self::BACKLOG).enumerate() {
            inbox.accept(&push(number).delivery()).await.unwrap();
        }
        Self {
            postgres,
            driver,
            inboxes,
        }
    }

    /// Receives and works on a database that has stalled, and then awaits `end_stall`.
    async fn ride_out_stall(self, end_stall: impl Future<Output = ()>) {
        let census = Census::default();
        census.watch(self.postgres);
        let seen = Seen::default();
        let mut workers = Vec::new();
        let mut senders = Vec::new();
        for inbox in &self.inboxes {
            let inbox = inbox.clone().store_timeout(Self::IMPATIENT);
            workers.push(start(inbox.worker(seen.succeeding())));
            senders.push(Self::send_in_vain(inbox));
        }
        let _ = tokio::time::timeout(Self::STALL, join_all(senders)).await;
        assert_eq!(seen.count(), 0, "a handler ran without a durable claim");

        end_stall.await;
        let inbox = &self.inboxes[0];
        eventually(async || inbox.stats().await.is_ok_and(|stats| stats.pending() == 0)).await;
        wait_for_usual_connections(self.postgres).await;
        join_all(workers.into_iter().map(Running::stop)).await;

        let peak = census.take_peak();
        let entries = entries(inbox).await;
        let retried = entries.iter().filter(|entry| entry.attempts != 1).count();
        assert!(
            (1..=most_connections(self.driver)).contains(&peak) && retried == 0,
            "a replica had {peak} connections, and {retried} deliveries lost an attempt"
        );
        assert!(entries.len() >= Self::BACKLOG);
        assert_eq!(seen.count(), entries.len());
    }

    async fn send_in_vain(inbox: Inbox) {
        for number in Self::BACKLOG.. {
            inbox.accept(&push(number).delivery()).await.unwrap_err();
        }
    }
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_burst_takes_few_connections_and_is_accepted_though_all_of_them_go_silent() {
    on_each_driver(async |driver| {
        let postgres = Postgres::new().await;
        let proxy = Proxy::to(postgres.addr()).await;
        let url = application_url("store", &[proxy.addr()]);
        let store = driver.store(&url).await;
        let census = Census::default();
        census.watch(&postgres);
        // After a failure, the store checks each connection before it uses it.
        tokio::join!(proxy.cut_replies(3), accept_a_burst(&store, 0..100));

        accept_a_burst(&store, 100..200).await;
        wait_for_usual_connections(&postgres).await;
        proxy.silence_connections();
        accept_a_burst(&store, 200..300).await;
        let peak = census.take_peak();
        assert!(
            peak <= most_connections(driver),
            "it had {peak} connections"
        );
    });
}

/// Accepts these pushes at once, beside as many lookups, which share no batch.
async fn accept_a_burst(store: &PostgresStore, numbers: Range<usize>) {
    let inbox = Inbox::new("test", store.clone());
    join_all(numbers.map(async |number| {
        let delivery = push(number).delivery();
        let lookup = store.is_completed(Digest([0; 16]));
        let (_, accepted) = tokio::join!(lookup, inbox.accept(&delivery));
        accepted.unwrap();
    }))
    .await;
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn the_backlog_is_counted_again_after_a_count_on_a_silent_connection() {
    const MAX_BACKLOG: usize = 5;
    /// After this long, the next delivery starts a count in the background.
    const COUNT_IS_STALE: Duration = Duration::from_millis(5500);

    on_each_driver(async |driver| {
        let postgres = Postgres::new().await;
        let url = application_url("worker", &[postgres.addr()]);
        let working = Inbox::new("test", driver.store(&url).await);
        let worker = start(working.worker(Seen::default().succeeding()));

        let proxy = Proxy::to(postgres.addr()).await;
        let url = application_url("receiver", &[proxy.addr()]);
        let receiving = Inbox::new("test", driver.store(&url).await);
        let receiving = receiving.max_backlog(MAX_BACKLOG as u64, u64::MAX);
        receiving.accept(&push(0).delivery()).await.unwrap();
        // With two connections in the pool, the count and the delivery each get a silent one.
        let both = try_join(receiving.stats(), receiving.stats());
        both.await.unwrap();
        sleep(COUNT_IS_STALE).await;

        proxy.silence_connections();
        eventually(async || receiving.accept(&push(1).delivery()).await.is_ok()).await;
        for number in 2..2 * MAX_BACKLOG {
            // The inbox may seem full for a moment, because a slow count is reused.
            eventually(async || {
                let accepted = receiving.accept(&push(number).delivery()).await;
                if let Err(error) = &accepted {
                    assert_eq!(error.kind(), StoreErrorKind::Full, "{error}");
                }
                accepted.is_ok()
            })
            .await;
        }
        worker.stop().await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn eight_deliveries_of_ten_megabytes_pass_a_link_of_100_megabits() {
    const LARGE: usize = 8;
    const SMALL: usize = 3;
    const SIZE: usize = 10_000_000;

    let body = incompressible_json(SIZE);
    on_each_driver(async |driver| {
        let postgres = Postgres::new().await;
        let proxy = Proxy::to(postgres.addr()).await;
        proxy.throttle(100_000_000);
        let url = application_url("store", &[proxy.addr()]);
        let inbox = Inbox::new("test", driver.store(&url).await);

        let accept_large = async |number: usize| {
            let large = TestDelivery::new("gollum", body.clone()).id(format!("large-{number}"));
            inbox.accept(&large.delivery()).await.unwrap();
        };
        // All at once would need most of the deadline for the link alone.
        for number in (0..LARGE).step_by(2) {
            tokio::join!(accept_large(number), accept_large(number + 1));
        }
        for number in 0..SMALL {
            inbox.accept(&push(number).delivery()).await.unwrap();
        }

        let seen = Seen::default();
        let worker = start(inbox.worker(seen.succeeding()));
        eventually(async || seen.count() == LARGE + SMALL).await;
        worker.stop().await;

        assert!(proxy.bytes_replied() > LARGE * SIZE, "they were compressed");
        let handled = seen.all();
        assert!(handled.iter().all(|delivery| delivery.attempt() == 1));
        let intact = handled.iter().filter(|large| *large.raw_body() == body);
        assert_eq!(intact.count(), LARGE);
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_slow_upload_is_accepted_where_the_store_must_open_a_transaction() {
    const SERIALIZABLE: &str =
        "ALTER DATABASE postgres SET default_transaction_isolation = serializable";

    let body = incompressible_json(1_000_000);
    on_each_driver(async |driver| {
        let postgres = Postgres::new().await;
        postgres.execute(SERIALIZABLE).await;
        let proxy = Proxy::to(postgres.addr()).await;
        let url = application_url("store", &[proxy.addr()]);
        // A loaded machine may need more than one try.
        let inbox = Inbox::new("test", driver.store(&url).await).store_timeout(ms(60_000));

        // The upload takes 2.5 s, during which the server sees an idle transaction.
        proxy.throttle(3_400_000);
        let delivery = TestDelivery::new("gollum", body.clone()).delivery();
        inbox.accept(&delivery).await.unwrap();
    });
}

/// Returns a JSON object of at least `size` bytes.
fn incompressible_json(size: usize) -> Bytes {
    // LZ4 finds no repetition that lies more than 64 KiB back.
    const BLOCK: usize = 128 << 10;

    let block: String = (0..BLOCK).map(|_| fastrand::alphanumeric()).collect();
    let noise = block.repeat(size.div_ceil(BLOCK));
    format!(r#"{{"noise":"{noise}"}}"#).into()
}
