//! Makes random calls on an inbox store and on the model, and compares their answers.

use std::time::Duration;

use fastrand::Rng;

use super::fixtures::{Complete, HOUR, SIZE, STEPS, TestInbox, settlement};
use super::inbox_model::Model;
use crate::store::{Entry, Filter, Next, Settlement, State, StoreError, Ticket};

/// Payloads, counts and lists by state take many calls, so they are compared only this often.
const STEPS_PER_FULL_COMPARISON: u32 = 16;

const KEY_IDS: [[u8; 8]; 2] = [[0; 8], [0xff; 8]];

/// If `complete` is given, the calls include completions in a transaction.
pub(super) async fn run<'a>(
    inbox: TestInbox<'a>,
    complete: Option<Complete<'a>>,
    seed: u64,
) -> Result<(), StoreError> {
    let mut sequence = Sequence {
        inbox,
        complete,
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
    complete: Option<Complete<'a>>,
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
        if let (Some(complete), Some(ticket)) = (self.complete, recent_ticket)
            && self.rng.u8(..5) == 0
        {
            self.complete(complete, ticket).await;
            return Ok(());
        }
        let roll = self.rng.u8(..21);
        let entry = self.rng.choice(&self.entries).cloned();
        match (roll, recent_ticket, entry) {
            (0..=4, _, _) => self.accept().await,
            (5..=10, Some(ticket), _) => self.settle(ticket, wait).await,
            (11, Some(ticket), _) => self.renew(ticket, wait).await,
            (12, _, Some(entry)) => self.replay(&entry).await,
            (13, _, Some(entry)) => self.discard(&entry).await,
            (14, _, _) => self.prune(wait).await,
            (15, Some(ticket), _) => self.release(ticket.token).await,
            _ => self.claim(wait).await,
        }
    }

    async fn accept(&mut self) -> Result<(), StoreError> {
        // The ranges are small, so that many deliveries collide.
        let id = self.rng.u8(..10);
        let body = self.rng.bool().then(|| self.rng.u8(..6));
        let ordering_key = self.rng.bool().then(|| self.rng.u8(..2));
        let mut entry = self.inbox.entry(id, body, ordering_key);
        entry.key_id = self.rng.bool().then(|| KEY_IDS[self.rng.usize(..2)]);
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
        let mut request = self.inbox.request(limit, lease);
        request.skipped_keys = KEY_IDS.to_vec();
        request.skipped_keys.retain(|_| self.rng.u8(..5) == 0);

        let mut claimable = self.model.claimable(&request);
        let jobs = self.inbox.store.claim(&request).await?;
        assert_eq!(jobs.len(), claimable.len().min(limit as usize), "{step}");

        for job in jobs {
            assert!(claimable.contains(&job.key), "{step}: {job:?} is not due");
            claimable.retain(|&key| key != job.key);
            let row = self.model.claim(job.key, job.ticket, lease);
            assert_eq!(job.attempt, row.attempts, "{step}");
            assert_eq!(job.is_completed, row.is_unsettled, "{step}");
            assert_eq!(job.size, SIZE, "{step}");
            assert_eq!(job.ticket.token, request.token, "{step}");
            // A worker does not look at the rest of a job that is completed.
            if !job.is_completed {
                assert_eq!(job.crashes, row.crashes, "{step}");
                let payload = self.inbox.payload(&job).await?;
                assert_eq!(payload.as_ref(), Some(&row.new.payload), "{step}");
            }
            self.tickets.push(job.ticket);
        }
        Ok(())
    }

    async fn release(&mut self, token: i64) -> Result<(), StoreError> {
        let held = self.model.held_with(token);
        // The completion suite has a test of its own for releasing a completed entry.
        if held.iter().any(|(_, row)| row.is_unsettled) {
            return Ok(());
        }
        let tickets: Vec<_> = held.iter().map(|(ticket, _)| *ticket).collect();
        for ticket in tickets {
            self.model.settle(settlement(ticket, Next::Release), false);
        }
        self.inbox.store.release(&self.inbox.name, token).await
    }

    async fn complete(&mut self, complete: Complete<'_>, ticket: Ticket) {
        let result = complete(ticket).await;
        let is_valid = self.model.complete(ticket);
        assert_eq!(result.is_ok(), is_valid, "{}: {result:?}", self.step);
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
        let next = match self.rng.u8(..10) {
            0 | 1 => Next::Complete,
            2..=4 => Next::Retry(delay),
            5 => Next::Dead,
            6 | 7 => Next::Postpone(delay),
            8 => Next::Release,
            _ => Next::Reject,
        };
        let settlement = Settlement {
            ticket,
            next,
            error: self.rng.bool().then(|| self.step.clone()),
        };
        let keep_payload = self.rng.bool();

        let expected = self.model.settle(settlement.clone(), keep_payload);
        let results = self.inbox.store.settle(&[settlement], keep_payload).await?;
        assert_eq!(results, [expected], "{}", self.step);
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

        let backlog = self.inbox.store.backlog(&self.inbox.name).await?;
        assert_eq!(backlog.pending_bytes(), pending * SIZE, "{step}");
        assert_eq!(backlog.oldest_pending().is_some(), pending > 0, "{step}");

        for state in State::ALL {
            if !state.is_finished() {
                assert_eq!(backlog.count(state), stats.count(state), "{step}: {state}");
            }
            let mut expected = self.entries.clone();
            expected.retain(|entry| entry.state == state);
            assert_eq!(stats.count(state), expected.len() as u64, "{step}: {state}");
            let listed = self.inbox.list(&Filter::new().state(state)).await?;
            assert_eq!(listed, expected, "{step}: {state}");
        }
        Ok(())
    }
}
