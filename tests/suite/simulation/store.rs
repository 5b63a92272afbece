//! A process's connection to the store. It injects the faults, and records what takes effect.

use std::future::pending;

use tokio::sync::watch;

use super::process::Process;
use super::scenario::{Outage, StoreFault};
use super::trace::{Call, Event};
use super::world::{INBOX, World};
use crate::support::*;

/// Far more calls than any scenario needs. A busy loop would otherwise hold the clock for ever.
const MOST_CALLS: usize = 50_000;

#[derive(Clone)]
pub struct Connection {
    pub world: Arc<World>,
    pub process: Arc<Process>,
}

impl Connection {
    /// Sends `effect` to the store, which runs it once or not at all.
    pub async fn call<T: Send>(
        &self,
        call: Call,
        effect: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let calls = self.world.calls.fetch_add(1, SeqCst);
        assert!(calls < MOST_CALLS, "something calls the store in a loop");
        self.process.run(self.send(call, effect)).await
    }

    async fn send<T: Send>(
        &self,
        call: Call,
        effect: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Some(outage) = self.strikes() else {
            // Calls that are made together may arrive in either order.
            if fastrand::bool() {
                sleep(ms(fastrand::u64(1..4))).await;
            }
            return effect.await;
        };
        let fault = *fastrand::choice(&outage.faults).unwrap();
        let delay = outage.longest_delay.mul_f64(fastrand::f64());
        let worker = self.process.worker;
        self.world.record(Event::StoreFault {
            worker,
            call,
            fault,
        });

        match fault {
            StoreFault::SlowCall => {
                sleep(delay).await;
                effect.await
            }
            StoreFault::SlowAnswer => {
                let answer = effect.await;
                sleep(delay).await;
                answer
            }
            StoreFault::Refused => Err(error(StoreErrorKind::Unavailable)),
            StoreFault::LostAnswer => {
                effect.await?;
                Err(error(StoreErrorKind::Unavailable))
            }
            StoreFault::Failed => Err(error(StoreErrorKind::Other)),
            StoreFault::HungCall => pending().await,
            StoreFault::HungAnswer => {
                effect.await?;
                pending().await
            }
            StoreFault::LateCall => {
                self.world.call_late(delay, effect);
                sleep(delay / 3).await;
                Err(error(StoreErrorKind::Timeout))
            }
        }
    }

    /// Returns the outage that spoils what this process does next, if any.
    fn strikes(&self) -> Option<&Outage> {
        let now = self.world.now();
        self.world.scenario.outages.iter().find(|outage| {
            outage.period.contains(&now)
                && (outage.worker.is_none() || outage.worker == self.process.worker)
                && fastrand::u8(..100) < outage.percent
        })
    }
}

#[async_trait]
impl InboxStore for Connection {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        self.call(Call::Accept, accept(self.world.clone(), entry))
            .await
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        self.call(Call::Claim, claim(self.clone(), request.clone()))
            .await
    }

    async fn release(&self, _receiver: &str, token: i64) -> Result<(), StoreError> {
        self.call(Call::Release, release(self.world.clone(), token))
            .await
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        self.call(Call::Payload, payload(self.world.clone(), entry))
            .await
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        let renew = renew(self.world.clone(), tickets.to_vec(), lease);
        self.call(Call::Renew, renew).await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError> {
        let settle = settle(self.clone(), settlements.to_vec(), keep_payloads);
        self.call(Call::Settle, settle).await
    }

    async fn backlog(&self, _receiver: &str) -> Result<Stats, StoreError> {
        let world = self.world.clone();
        let backlog = async move { world.store.backlog(INBOX).await };
        self.call(Call::Backlog, backlog).await
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.process.wakeups.subscribe()
    }

    async fn expire(&self, _: &str, retention: Duration, limit: u32) -> Result<u64, StoreError> {
        let world = self.world.clone();
        let expire = async move { world.store.expire(INBOX, retention, limit).await };
        self.call(Call::Expire, expire).await
    }
}

/// Receivers and workers make none of these calls, so they meet no faults.
#[async_trait]
impl InboxAdmin for Connection {
    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        self.world.store.receivers().await
    }

    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError> {
        self.world.store.stats(receiver).await
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        self.world.store.list(receiver, filter).await
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        self.world.store.holds(key).await
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.world.store.replay(entries).await
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.world.store.discard(entries).await
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        self.world.store.prune(receiver, age, limit).await
    }
}

/// Commits a handler's effects together with the completion.
pub async fn commit(world: Arc<World>, ticket: Ticket) -> Result<(), StoreError> {
    let delivery = world.delivery_of(ticket.entry);
    let claim = world.claim_number(ticket.token);
    world.open_transactions.lock().unwrap().remove(&ticket);
    let effects = || {
        world.record(Event::Committed { delivery, claim });
        Ok(())
    };
    let result = world.store.complete_with(ticket, effects).await;
    if result.is_err() {
        world.record(Event::Fenced { delivery, claim });
    }
    result.map_err(StoreError::new)
}

async fn accept(world: Arc<World>, entry: NewEntry) -> Result<Admission, StoreError> {
    let delivery = entry.summary.id.parse().unwrap();
    let key = entry.receipt.key;
    let admission = world.store.accept(entry).await?;
    world.delivery_by_key.lock().unwrap().insert(key, delivery);
    world.record(Event::Admitted {
        delivery,
        admission,
    });

    for (process, plan) in world.workers.iter().zip(&world.scenario.workers) {
        if plan.gets_wakeups {
            process.wakeups.send_replace(());
        }
    }
    Ok(admission)
}

async fn claim(connection: Connection, request: JobRequest) -> Result<Vec<Job>, StoreError> {
    let world = &connection.world;
    let mut jobs = world.store.claim(&request).await?;
    for job in &mut jobs {
        let delivery = world.delivery_by_key.lock().unwrap()[&job.key];
        world
            .delivery_by_entry
            .lock()
            .unwrap()
            .insert(job.ticket.entry, delivery);
        world.record(Event::Claimed {
            delivery,
            worker: connection.process.worker.unwrap(),
            claim: world.claim_number(request.token),
            crashes: job.crashes,
            is_completed: job.is_completed,
        });
        let is_damaged = world.scenario.deliveries[delivery].is_damaged;
        if is_damaged || connection.strikes().is_some() || fastrand::u8(..5) == 0 {
            job.payload = None;
            world.record(Event::PayloadLeftOut { delivery });
        }
    }
    Ok(jobs)
}

async fn release(world: Arc<World>, token: i64) -> Result<(), StoreError> {
    world.store.release(INBOX, token).await?;
    let claim = world.claim_number(token);
    world.record(Event::Released { claim });
    Ok(())
}

async fn payload(world: Arc<World>, entry: i64) -> Result<Option<Bytes>, StoreError> {
    if world.scenario.deliveries[world.delivery_of(entry)].is_damaged {
        return Err(error(StoreErrorKind::Damaged));
    }
    world.store.payload(entry).await
}

async fn renew(
    world: Arc<World>,
    tickets: Vec<Ticket>,
    lease: Duration,
) -> Result<Vec<bool>, StoreError> {
    let are_valid = world.store.renew(&tickets, lease).await?;
    for (ticket, is_valid) in tickets.iter().zip(&are_valid) {
        if !is_valid {
            let delivery = world.delivery_of(ticket.entry);
            world.record(Event::RenewalRefused { delivery });
        }
    }
    Ok(are_valid)
}

async fn settle(
    connection: Connection,
    settlements: Vec<Settlement>,
    keep_payloads: bool,
) -> Result<Vec<Settled>, StoreError> {
    let world = &connection.world;
    let mut results = Vec::new();
    for settlement in settlements {
        let Settlement { ticket, next, .. } = settlement;
        let is_open = world.open_transactions.lock().unwrap().contains(&ticket);
        let settled = if connection.strikes().is_some() && fastrand::bool() {
            Settled::Locked
        } else if is_open && next == Next::Complete {
            Settled::Uncommitted
        } else {
            world.store.settle(&[settlement], keep_payloads).await?[0]
        };
        world.record(Event::Settled {
            delivery: world.delivery_of(ticket.entry),
            claim: world.claim_number(ticket.token),
            next,
            settled,
        });
        results.push(settled);
    }
    Ok(results)
}

fn error(kind: StoreErrorKind) -> StoreError {
    StoreError::new("a simulated fault").with_kind(kind)
}
