//! What must hold after each fault, and at the end of a run.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::time::Instant;

use super::fault::Fault;
use super::load::{REPOSITORIES, Reply, Sent};
use super::site::Site;
use crate::postgres_faults::census::most_connections;
use crate::postgres_faults::driver::Driver;
use crate::support::*;

/// How soon after a fault's end deliveries must be acknowledged and handled again.
const RECOVERY: Duration = Duration::from_secs(10);

/// What happened from the start of a fault until everything was back to normal.
#[derive(Clone, Debug, Default)]
pub struct Figures {
    acknowledged: usize,
    refusals: Vec<Reply>,
    /// From the fault's end until each receiver has acknowledged a new delivery, and the last
    /// refusal is out.
    accepting_again: Duration,
    /// From the fault's end until a delivery that had no answer by then has had its effect.
    handling_again: Duration,
    /// The most connections of any one process's store.
    connections: usize,
}

impl Figures {
    pub fn new(
        sent: &[Sent],
        ended: Instant,
        handling_again: Duration,
        connections: usize,
    ) -> Self {
        let (acknowledged, refused): (Vec<Sent>, Vec<Sent>) =
            sent.iter().partition(|sent| sent.is_acknowledged());

        let mut accepting_at = ended;
        for receiver in 0..2 {
            let first = acknowledged
                .iter()
                .filter(|sent| sent.receiver == receiver && sent.sent_at >= ended)
                .map(|sent| sent.answered_at)
                .min();
            accepting_at = accepting_at.max(first.unwrap());
        }
        for sent in &refused {
            accepting_at = accepting_at.max(sent.answered_at);
        }

        Self {
            acknowledged: acknowledged.len(),
            refusals: refused.iter().map(|sent| sent.reply).collect(),
            accepting_again: accepting_at - ended,
            handling_again,
            connections,
        }
    }

    pub fn assert_acceptable(&self, fault: Fault, driver: Driver) {
        for refusal in &self.refusals {
            let is_excused = match refusal {
                Reply::Status(503) => fault.may_refuse(),
                Reply::ConnectionFailed => fault == Fault::KilledReceiver,
                Reply::Status(_) | Reply::TooLate => false,
            };
            assert!(is_excused, "{fault:?} caused {refusal:?}: {self}");
        }
        assert!(
            self.accepting_again.max(self.handling_again) <= RECOVERY,
            "slow to recover from {fault:?}: {self}"
        );
        assert!(
            (1..=most_connections(driver)).contains(&self.connections),
            "the wrong number of connections under {fault:?}: {self}"
        );
    }

    /// Adds up the requests, and keeps the worst of the other figures.
    pub fn add(&mut self, other: Self) {
        self.acknowledged += other.acknowledged;
        self.refusals.extend(other.refusals);
        self.accepting_again = self.accepting_again.max(other.accepting_again);
        self.handling_again = self.handling_again.max(other.handling_again);
        self.connections = self.connections.max(other.connections);
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:5} acknowledged, {:4} refused, accepting after {:4.1} s, handling after {:4.1} s, \
             {:2} connections",
            self.acknowledged,
            self.refusals.len(),
            self.accepting_again.as_secs_f64(),
            self.handling_again.as_secs_f64(),
            self.connections,
        )
    }
}

pub async fn assert_each_ran_once_and_in_order(site: &Site, sent: &[Sent]) {
    let url = application_url("operator", &[site.primary().postgres.addr()]);
    let inbox = Inbox::new("deployer", site.driver.store(&url).await);
    eventually(async || inbox.stats().await.unwrap().pending() == 0).await;
    assert_eq!(count(&inbox, State::Dead).await, 0);

    let effects = site.effects().await.from(0).await;
    let ran: Vec<_> = effects.iter().map(|effect| effect.number).collect();
    let distinct = BTreeSet::from_iter(&ran);
    assert_eq!(ran.len(), distinct.len(), "an effect happened twice");

    let lost: Vec<_> = sent
        .iter()
        .filter(|sent| sent.is_acknowledged() && !distinct.contains(&sent.number))
        .collect();
    assert!(lost.is_empty(), "lost: {lost:?}");

    let entries = entries(&inbox).await;
    assert_eq!(entries.len(), ran.len(), "one completed without its effect");
    assert_in_the_order_of_storing(&ran, &entries);
    assert_in_the_order_of_sending(&ran, sent);
}

/// Checks that each repository's deliveries ran in the order in which the store numbered them.
fn assert_in_the_order_of_storing(ran: &[usize], entries: &[Entry]) {
    let stored_as: HashMap<_, _> = entries
        .iter()
        .map(|entry| (&entry.summary.id, entry.number))
        .collect();
    for repository in 0..REPOSITORIES {
        let order: Vec<_> = ran
            .iter()
            .filter(|&number| number % REPOSITORIES == repository)
            .map(|number| stored_as[&format!("id-{number}")])
            .collect();
        assert!(order.is_sorted(), "one was overtaken: {order:?}");
    }
}

/// Checks that no delivery ran before one of its repository that had been acknowledged by the time
/// it was sent. This does not rely on the store's numbers.
fn assert_in_the_order_of_sending(ran: &[usize], sent: &[Sent]) {
    let position: HashMap<_, _> = ran.iter().zip(0..).collect();
    for repository in 0..REPOSITORIES {
        let acknowledged: Vec<_> = sent
            .iter()
            .filter(|sent| sent.number % REPOSITORIES == repository && sent.is_acknowledged())
            .collect();
        for earlier in &acknowledged {
            for later in &acknowledged {
                if earlier.number < later.number && earlier.answered_at < later.sent_at {
                    let is_in_order = position[&earlier.number] < position[&later.number];
                    assert!(is_in_order, "{later:?} overtook {earlier:?}");
                }
            }
        }
    }
}
