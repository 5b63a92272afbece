//! The fault run: real processes under load, while one thing after another fails.
//!
//! Each test prints its figures. `TEST_ROUNDS` repeats its faults, with outages of random length.

mod fault;
mod load;
mod site;
mod verdict;

use std::time::Instant;

use self::fault::Fault;
use self::load::{Load, Sent};
use self::site::{Site, WORKERS};
use self::verdict::{Figures, assert_each_ran_once_and_in_order};
use super::census::wait_for_usual_connections;
use super::driver::on_each_driver;
use crate::support::*;

#[test]
#[ignore = "needs servers; run scripts/test"]
fn under_kills_freezes_crashes_and_cuts() {
    on_each_driver(async |driver| {
        let faults = [
            Fault::KilledReceiver,
            Fault::KilledWorker,
            Fault::FrozenWorker,
            Fault::CutReplies,
            Fault::QuickRestart,
            Fault::CrashedDatabase,
        ];
        endure(Site::with_one_server(driver).await, &faults).await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn under_locks_a_missing_standby_and_silent_connections() {
    on_each_driver(async |driver| {
        let faults = [
            Fault::LockedTables,
            Fault::MissingStandby,
            Fault::SilentConnections,
        ];
        endure(Site::with_a_standby(driver).await, &faults).await;
    });
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn under_failovers() {
    on_each_driver(async |driver| {
        // The servers swap roles each time, so the first and the third fault hit the URL's first
        // host. That is the harder case, since a client tries it before the promoted one.
        let faults = [
            Fault::SilentPrimary,
            Fault::RefusingPrimary,
            Fault::FrozenPrimary,
        ];
        endure(Site::with_a_standby(driver).await, &faults).await;
    });
}

#[test]
#[ignore = "needs servers and the right to mount a file system; run scripts/test"]
fn under_a_full_disk() {
    on_each_driver(async |driver| {
        endure(Site::on_a_small_disk(driver).await, &[Fault::FullDisk]).await;
    });
}

async fn endure(mut site: Site, faults: &[Fault]) {
    let load = Load::start(site.receiver_addrs());
    wait_until_each_worker_works(&site, 0).await;

    let mut rng = fastrand::Rng::with_seed(4);
    let mut totals = vec![Figures::default(); faults.len()];
    for round in 0..rounds(1) {
        for (&fault, total) in faults.iter().zip(&mut totals) {
            sleep(ms(rng.u64(50..300))).await;
            let outage = match round {
                0 => fault.usual_outage(),
                _ => fault.usual_outage().mul_f64(3.0 * rng.f64()),
            };
            let figures = endure_one(&mut site, &load, fault, outage).await;
            figures.assert_acceptable(fault, site.driver);
            total.add(figures);
        }
    }

    let sent = load.stop().await;
    let mut table = String::new();
    for (fault, total) in faults.iter().zip(totals) {
        let fault = format!("{fault:?}");
        table += &format!("{:14} {fault:17} {total}\n", site.driver.name());
    }
    print!("\n{table}");
    assert_each_ran_once_and_in_order(&site, &sent).await;
    site.terminate().await;
}

async fn endure_one(site: &mut Site, load: &Load, fault: Fault, outage: Duration) -> Figures {
    let first_during = load.next_number();
    fault.cause(site, load, outage).await;
    let ended = Instant::now();
    let first_after = load.next_number();

    // Newer deliveries queue behind those that have waited for the fault to end.
    wait_until_one_is_handled(site, load.first_unanswered()).await;
    let handling_again = ended.elapsed();
    eventually(async || load.each_receiver_has_acknowledged(first_after)).await;
    // Whatever hangs is still hanging, so the processes have to get past it by themselves.
    wait_until_all_is_handled(site, load, first_during).await;
    wait_until_each_worker_works(site, first_after).await;

    site.repair().await;
    wait_for_usual_connections(&site.primary().postgres).await;
    // The next fault must not inherit a backlog.
    wait_until_all_is_handled(site, load, first_during).await;
    let sent = load.answers_from(first_during).await;
    Figures::new(&sent, ended, handling_again, site.census.take_peak())
}

/// Waits for one more effect of a delivery from number `first` on.
async fn wait_until_one_is_handled(site: &Site, first: usize) {
    let effects = site.effects().await;
    let before = effects.from(first).await.len();
    eventually(async || effects.from(first).await.len() > before).await;
}

/// Waits for the effects of all deliveries from number `first` on that have been sent so far and
/// get acknowledged. This never ends if one was lost.
async fn wait_until_all_is_handled(site: &Site, load: &Load, first: usize) {
    let mut missing = load.answers_from(first).await;
    missing.retain(Sent::is_acknowledged);
    let effects = site.effects().await;
    eventually(async || {
        for effect in effects.from(first).await {
            missing.retain(|sent| sent.number != effect.number);
        }
        missing.is_empty()
    })
    .await;
}

async fn wait_until_each_worker_works(site: &Site, first: usize) {
    let effects = site.effects().await;
    for worker in WORKERS {
        eventually(async || {
            let effects = effects.from(first).await;
            effects.iter().any(|effect| effect.worker == worker)
        })
        .await;
    }
}
