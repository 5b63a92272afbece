//! [`InboxStore`] for PostgreSQL.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::driver::{Param, Row};
use super::rows::{self, only};
use super::schema::Moved;
use super::store::PostgresStore;
use crate::store::sql::micros;
use crate::store::{
    Admission, InboxStore, Job, JobRequest, NewEntry, Next, Settled, Settlement, Stats, StoreError,
    StoreErrorKind, Ticket,
};

/// The most bytes of payloads in one answer, so that it arrives in time over a slow link too.
const BYTES_PER_ANSWER: i64 = 2 << 20;

#[async_trait]
impl InboxStore for PostgresStore {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        let bytes = entry.payload.len();
        self.accepts.call(entry, bytes).await
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        match self.claim_with_payloads(request, BYTES_PER_ANSWER).await {
            // Reading the payloads one by one shows which is damaged.
            Err(error) if error.kind() == StoreErrorKind::Damaged => {
                self.claim_with_payloads(request, 0).await
            }
            result => result,
        }
    }

    async fn release(&self, receiver: &str, token: i64) -> Result<(), StoreError> {
        let sql = "SELECT tower_webhook.release($1, $2, $3)";
        let params = vec![Param::text(receiver), Param::int(token)];
        self.database.call(sql, params).await?;
        Ok(())
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        let sql = "SELECT * FROM tower_webhook.read_payload($1, $2, $3, $4)";
        let mut payload = Vec::new();
        loop {
            let params = [entry, payload.len() as i64, BYTES_PER_ANSWER].map(Param::int);
            let Some(row) = self.database.call(sql, params.into()).await?.pop() else {
                return Ok(None);
            };
            let total = row.count("total")? as usize;
            payload.reserve_exact(total - payload.len());
            payload.extend_from_slice(row.bytes("part")?);
            if payload.len() >= total {
                return Ok(Some(payload.into()));
            }
        }
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        let sql = "SELECT is_renewed FROM tower_webhook.renew($1, $2, $3, $4)";
        let params = vec![
            Param::ints(tickets, |ticket| ticket.entry),
            Param::ints(tickets, |ticket| ticket.token),
            Param::int(micros(lease)),
        ];
        rows::each(self.database.call(sql, params).await?, |row| {
            row.flag("is_renewed")
        })
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError> {
        let sql = "SELECT result FROM tower_webhook.settle($1, $2, $3, $4, $5, $6, $7)";
        let params = vec![
            Param::ints(settlements, |settlement| settlement.ticket.entry),
            Param::ints(settlements, |settlement| settlement.ticket.token),
            Param::texts(settlements, |settlement| ending(settlement.next)),
            Param::ints(settlements, |settlement| delay(settlement.next).map(micros)),
            Param::texts(settlements, |settlement| settlement.error.as_deref()),
            Param::Bool(keep_payloads),
        ];
        rows::each(self.database.call(sql, params).await?, read_settled)
    }

    async fn backlog(&self, receiver: &str) -> Result<Stats, StoreError> {
        let sql = "SELECT * FROM tower_webhook.stats($1, $2, with_finished => false)";
        rows::stats(self.database.call(sql, vec![Param::text(receiver)]).await?)
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }

    async fn expire(
        &self,
        receiver: &str,
        retention: Duration,
        limit: u32,
    ) -> Result<u64, StoreError> {
        if self.database.migration_step().await? != Moved::Nothing {
            return Ok(limit.into());
        }
        let sql = "SELECT tower_webhook.expire($1, $2, $3, $4) AS changed";
        let params = vec![
            Param::text(receiver),
            Param::int(micros(retention)),
            Param::int(limit.into()),
        ];
        let row = only(self.database.report(sql, params).await?)?;
        Ok(row.count("changed")?.into())
    }
}

impl PostgresStore {
    async fn claim_with_payloads(
        &self,
        request: &JobRequest,
        payload_bytes: i64,
    ) -> Result<Vec<Job>, StoreError> {
        let (events, actions) = match request.topics.as_deref() {
            Some(topics) => (
                Param::texts(topics, |topic| topic.event.as_str()),
                Param::texts(topics, |topic| topic.action.as_deref()),
            ),
            None => (Param::Texts(None), Param::Texts(None)),
        };
        let sql = "SELECT * FROM tower_webhook.claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
        let params = vec![
            Param::text(&request.receiver),
            events,
            actions,
            Param::blobs(&request.skipped_keys, |id| &id[..]),
            Param::int(request.limit.into()),
            Param::int(request.bytes.try_into().unwrap_or(i64::MAX)),
            Param::int(payload_bytes),
            Param::int(micros(request.lease)),
            Param::int(request.token),
        ];
        let claimed = self.database.call(sql, params).await?;
        rows::each(claimed, |row| rows::job(row, request.token))
    }
}

fn ending(next: Next) -> &'static str {
    match next {
        Next::Complete => "complete",
        Next::Retry(_) => "retry",
        Next::Dead => "dead",
        Next::Postpone(_) => "postpone",
        Next::Release => "release",
        Next::Reject => "reject",
    }
}

fn delay(next: Next) -> Option<Duration> {
    match next {
        Next::Retry(delay) | Next::Postpone(delay) => Some(delay),
        _ => None,
    }
}

fn read_settled(row: &dyn Row) -> Result<Settled, StoreError> {
    Ok(match row.text("result")? {
        "stale" => Settled::Stale,
        "locked" => Settled::Locked,
        "uncommitted" => Settled::Uncommitted,
        _ => Settled::Recorded(row.state("result")?),
    })
}
