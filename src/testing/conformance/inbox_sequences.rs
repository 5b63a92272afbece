//! Makes random calls on an inbox store and on the model, and compares their answers.

use std::time::Duration;

use fastrand::Rng;

use super::fixtures::{HOUR, SIZE, STEPS, TestInbox};
use super::inbox_model::Model;
use crate::store::{Entry, Filter, Next, Settlement, State, StoreError, Ticket};

/// Payloads, counts and lists by state take many calls, so they are compared only this often.
const STEPS_PER_FULL_COMPARISON: u32 = 16;

pub(super) async fn run(inbox: TestInbox<'_>, seed: u64) -> Result<(), StoreError> {
    let mut sequence = Sequence {
        inbox,
        model: Model::default(),
        rng: Rng::with_seed(seed),
        tickets: Vec::new(),
        entries: Vec::new(),
        step: String::new(),
    };
    for step in 1..=STEPS {
        sequence.step = format!("seed {seed}, step {step}");
        sequence.make_random_call().await?;
        sequence.compare_entries().await?;
        if step % STEPS_PER_FULL_COMPARISON == 0 {
            sequence.compare_payloads().await?;
            sequence.compare_states().await?;
        }
    }
    Ok(())
}

struct Sequence<'a> {
    inbox: TestInbox<'a>,
    model: Model,
    rng: Rng,
    /// Every ticket that the store has issued, valid or not.
    tickets: Vec<Ticket>,
    /// What the store listed after the last call.
    entries: Vec<Entry>,
    /// Names the step in a failed assertion.
    step: String,
}

impl Sequence<'_> {
    async fn make_random_call(&mut self) -> Result<(), StoreError> {
        let wait = if self.rng.bool() {
            HOUR
        } else {
            Duration::ZERO
        };
        let recent_ticket = self.rng.choice(self.tickets.iter().rev().take(5)).copied();
        let roll = self.rng.u8(..20);
        let entry = self.rng.choice(&self.entries).cloned();
        match (roll, recent_ticket, entry) {
            (0..=4, _, _) => self.accept().await,
            (5..=10, Some(ticket), _) => self.settle(ticket, wait).await,
            (11, Some(ticket), _) => self.renew(ticket, wait).await,
            (12, _, Some(entry)) => self.replay(&entry).await,
            (13, _, Some(entry)) => self.discard(&entry).await,
            (14, _, _) => self.prune(wait).await,
            _ => self.claim(wait).await,
        }
    }

    async fn accept(&mut self) -> Result<(), StoreError> {
        // The ranges are small, so that many deliveries collide.
        let id = self.rng.u8(..10);
        let body = self.rng.bool().then(|| self.rng.u8(..6));
        let ordering_key = self.rng.bool().then(|| self.rng.u8(..2));
        let mut entry = self.inbox.entry(id, body, ordering_key);
        entry.has_room = self.rng.u8(..10) > 0;

        let is_held = self.inbox.store.holds(entry.receipt.key).await?;
        assert_eq!(
            is_held,
            self.model.holds(entry.receipt.key),
            "{}",
            self.step
        );
        let admission = self.inbox.store.accept(entry.clone()).await?;
        assert_eq!(admission, self.model.accept(entry), "{}", self.step);
        Ok(())
    }

    async fn claim(&mut self, lease: Duration) -> Result<(), StoreError> {
        let step = &self.step;
        let limit = self.rng.u32(1..4);
        let mut claimable = self.model.claimable();
        let jobs = self.inbox.claim(limit, lease).await?;
        assert_eq!(jobs.len(), claimable.len().min(limit as usize), "{step}");

        for job in jobs {
            assert!(claimable.contains(&job.key), "{step}: {job:?} is not due");
            claimable.retain(|&key| key != job.key);
            let row = self.model.claim(job.key, job.ticket, lease);
            assert_eq!(job.attempt, row.attempts, "{step}");
            assert_eq!(job.crashes, row.crashes, "{step}");
            assert_eq!(job.payload.as_ref(), Some(&row.new.payload), "{step}");
            assert_eq!(job.size, SIZE, "{step}");
            assert!(
                !self.tickets.contains(&job.ticket),
                "{step}: a token was used twice"
            );
            self.tickets.push(job.ticket);
        }
        Ok(())
    }

    async fn renew(&mut self, ticket: Ticket, lease: Duration) -> Result<(), StoreError> {
        let are_valid = self.inbox.store.renew(&[ticket], lease).await?;
        assert_eq!(
            are_valid,
            [self.model.renew(ticket, lease)],
            "{}",
            self.step
        );
        Ok(())
    }

    async fn settle(&mut self, ticket: Ticket, delay: Duration) -> Result<(), StoreError> {
        let next = match self.rng.usize(..4) {
            0 => Next::Complete,
            1 => Next::Dead,
            _ => Next::Retry(delay),
        };
        let settlement = Settlement {
            ticket,
            next,
            error: self.rng.bool().then(|| self.step.clone()),
        };
        let keep_payload = self.rng.bool();

        let expected = self.model.settle(settlement.clone(), keep_payload);
        let states = self.inbox.store.settle(&[settlement], keep_payload).await?;
        assert_eq!(
            states,
            [expected.map_or(
                crate::store::Settled::Stale,
                crate::store::Settled::Recorded
            )],
            "{}",
            self.step
        );
        Ok(())
    }

    async fn replay(&mut self, entry: &Entry) -> Result<(), StoreError> {
        let replayed = self.inbox.store.replay(&[entry.number]).await?;
        let expected = u64::from(self.model.replay(entry.key));
        assert_eq!(replayed, expected, "{}", self.step);
        Ok(())
    }

    async fn discard(&mut self, entry: &Entry) -> Result<(), StoreError> {
        let discarded = self.inbox.store.discard(&[entry.number]).await?;
        let expected = u64::from(self.model.discard(entry.key));
        assert_eq!(discarded, expected, "{}", self.step);
        Ok(())
    }

    async fn prune(&mut self, age: Duration) -> Result<(), StoreError> {
        let pruned = self.inbox.store.prune(&self.inbox.name, age, 100).await?;
        assert_eq!(pruned, self.model.prune(age), "{}", self.step);
        Ok(())
    }

    async fn compare_entries(&mut self) -> Result<(), StoreError> {
        let step = &self.step;
        self.entries = self.inbox.list(&Filter::new()).await?;
        assert_eq!(self.entries.len(), self.model.rows.len(), "{step}");
        for entry in &self.entries {
            let row = self.model.row(entry.key);
            assert_eq!(entry.state, row.state, "{step}");
            assert_eq!(entry.attempts, row.attempts, "{step}");
            assert_eq!(entry.error, row.error, "{step}");
        }
        Ok(())
    }

    async fn compare_payloads(&self) -> Result<(), StoreError> {
        for entry in &self.entries {
            let row = self.model.row(entry.key);
            let expected = row.has_payload.then_some(&row.new.payload);
            let payload = self.inbox.store.payload(entry.number).await?;
            assert_eq!(payload.as_ref(), expected, "{}", self.step);
        }
        Ok(())
    }

    async fn compare_states(&self) -> Result<(), StoreError> {
        let step = &self.step;
        let stats = self.inbox.store.stats(&self.inbox.name).await?;
        let pending = stats.pending();
        assert_eq!(stats.pending_bytes(), pending * SIZE, "{step}");
        assert_eq!(stats.oldest_pending().is_some(), pending > 0, "{step}");

        for state in State::ALL {
            let mut expected = self.entries.clone();
            expected.retain(|entry| entry.state == state);
            assert_eq!(stats.count(state), expected.len() as u64, "{step}: {state}");
            let listed = self.inbox.list(&Filter::new().state(state)).await?;
            assert_eq!(listed, expected, "{step}: {state}");
        }
        Ok(())
    }
}
