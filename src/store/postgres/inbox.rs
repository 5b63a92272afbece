//! [`InboxStore`] for PostgreSQL.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;
use tokio_postgres::types::Type;

use super::batcher::column;
use super::database::Params;
use super::rows;
use super::store::PostgresStore;
use crate::store::sql::micros;
use crate::store::{
    Admission, Digest, Entry, Filter, InboxAdmin, InboxStore, Job, JobRequest, NewEntry, Next,
    Settled, Settlement, State, Stats, StoreError, Ticket, fresh_token,
};

#[async_trait]
impl InboxStore for PostgresStore {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        let bytes = entry.payload.len();
        self.accepts.call(entry, bytes).await
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        let topics = request.topics.as_deref();
        let events = topics.map(|topics| column(topics, |topic| &topic.event));
        let actions = topics.map(|topics| column(topics, |topic| &topic.action));
        let bytes = i64::try_from(request.bytes).unwrap_or(i64::MAX);
        let token = fresh_token()?;
        let params: Params<'_> = &[
            (&request.receiver, Type::TEXT),
            (&events, Type::TEXT_ARRAY),
            (&actions, Type::TEXT_ARRAY),
            (&i64::from(request.limit), Type::INT8),
            (&bytes, Type::INT8),
            (&micros(request.lease), Type::INT8),
            (&token, Type::INT8),
        ];
        let (database, sql) = match topics {
            Some(_) => (
                &self.database.without_sorts(),
                include_str!("sql/claim_topics.sql"),
            ),
            None => (
                &self.database,
                "SELECT * FROM tower_webhook.claim($1, $2, $3, $4, $5, $6, $7)",
            ),
        };
        database
            .query_map(sql, params, |row| rows::job(row, token))
            .await
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        self.database
            .query_value(
                "SELECT tower_webhook.renew($1, $2, $3)",
                &[
                    (&column(tickets, |ticket| ticket.entry), Type::INT8_ARRAY),
                    (&column(tickets, |ticket| ticket.token), Type::INT8_ARRAY),
                    (&micros(lease), Type::INT8),
                ],
            )
            .await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Settled>, StoreError> {
        let states: Result<Vec<Option<State>>, StoreError> = {
            let entries = column(settlements, |settlement| settlement.ticket.entry);
            let tokens = column(settlements, |settlement| settlement.ticket.token);
            let states = column(settlements, |settlement| next_state(settlement.next).name());
            let delays = column(settlements, |settlement| delay_micros(settlement.next));
            let errors = column(settlements, |settlement| &settlement.error);
            let counts = column(settlements, |settlement| settlement.next.spends_attempt());
            let new_states: Vec<Option<String>> = self
                .database
                .query_value(
                    "SELECT tower_webhook.settle($1, $2, $3, $4, $5, $6, $7)",
                    &[
                        (&entries, Type::INT8_ARRAY),
                        (&tokens, Type::INT8_ARRAY),
                        (&states, Type::TEXT_ARRAY),
                        (&delays, Type::INT8_ARRAY),
                        (&errors, Type::TEXT_ARRAY),
                        (&counts, Type::BOOL_ARRAY),
                        (&keep_payloads, Type::BOOL),
                    ],
                )
                .await?;
            new_states
                .iter()
                .map(|name| name.as_deref().map(str::parse).transpose())
                .collect::<Result<_, _>>()
                .map_err(StoreError::new)
        };
        Ok(states?
            .into_iter()
            .map(|state| state.map_or(Settled::Stale, Settled::Recorded))
            .collect())
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }

    async fn backlog(&self, receiver: &str) -> Result<Stats, StoreError> {
        let groups = self
            .database
            .query(
                include_str!("sql/stats.sql"),
                &[(&receiver, Type::TEXT), (&false, Type::BOOL)],
            )
            .await?;
        rows::stats(&groups).map_err(StoreError::new)
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        let payload: Option<Vec<u8>> = self
            .database
            .query_value(
                "SELECT (SELECT payload FROM tower_webhook.payloads WHERE number = $1)",
                &[(&entry, Type::INT8)],
            )
            .await?;
        Ok(payload.map(Bytes::from))
    }

    async fn release(&self, _receiver: &str, _token: i64) -> Result<(), StoreError> {
        Ok(())
    }
}

#[async_trait]
impl InboxAdmin for PostgresStore {
    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        // One index lookup for each name. DISTINCT would read the whole index.
        let sql = "
            WITH RECURSIVE names (name) AS (
                SELECT min(receiver) FROM tower_webhook.deliveries
                UNION ALL
                SELECT (SELECT min(receiver) FROM tower_webhook.deliveries WHERE receiver > name)
                FROM names WHERE name IS NOT NULL
            )
            SELECT name FROM names WHERE name IS NOT NULL";
        self.database
            .query_map(sql, &[], |row| Ok(row.try_get("name")?))
            .await
    }

    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError> {
        let groups = self
            .database
            .query(
                include_str!("sql/stats.sql"),
                &[(&receiver, Type::TEXT), (&true, Type::BOOL)],
            )
            .await?;
        rows::stats(&groups).map_err(StoreError::new)
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let (after_time, after_number) = filter.after.unzip();
        self.database
            .query_map(
                include_str!("sql/list.sql"),
                &[
                    (&receiver, Type::TEXT),
                    (&after_time, Type::TIMESTAMPTZ),
                    (&after_number, Type::INT8),
                    (&filter.until, Type::TIMESTAMPTZ),
                    (&filter.event, Type::TEXT),
                    (&filter.repository, Type::TEXT),
                    (&filter.repository_id().map(u64::cast_signed), Type::INT8),
                    (&filter.secret_label, Type::TEXT),
                    (&filter.ids, Type::TEXT_ARRAY),
                    (&filter.state.map(State::name), Type::TEXT),
                    (&i64::from(filter.limit), Type::INT8),
                ],
                rows::entry,
            )
            .await
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        self.database
            .query_value(
                "SELECT EXISTS (SELECT FROM tower_webhook.deliveries WHERE key = $1)
                     OR tower_webhook.suppression($1, NULL) IS NOT NULL",
                &[(&rows::bytea(&key), Type::BYTEA)],
            )
            .await
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.change_entries("SELECT tower_webhook.replay($1, true)", entries)
            .await
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.change_entries("SELECT tower_webhook.discard($1)", entries)
            .await
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        let pruned: i64 = self
            .database
            .query_value(
                "SELECT tower_webhook.prune($1, $2, $3)",
                &[
                    (&receiver, Type::TEXT),
                    (&micros(age), Type::INT8),
                    (&i64::from(limit), Type::INT8),
                ],
            )
            .await?;
        Ok(pruned.cast_unsigned())
    }
}

impl PostgresStore {
    /// Runs `sql` on the entries, wakes the workers, and returns how many entries changed.
    async fn change_entries(&self, sql: &str, entries: &[i64]) -> Result<u64, StoreError> {
        let changed: i64 = self
            .database
            .query_value(sql, &[(&entries, Type::INT8_ARRAY)])
            .await?;
        self.wakeups.announce();
        Ok(changed.cast_unsigned())
    }
}

fn next_state(next: Next) -> State {
    match next {
        Next::Complete => State::Completed,
        Next::Retry(_) | Next::Postpone(_) | Next::Release => State::Failed,
        Next::Dead | Next::Reject => State::Dead,
    }
}

fn delay_micros(next: Next) -> i64 {
    match next {
        Next::Retry(delay) | Next::Postpone(delay) => micros(delay),
        _ => 0,
    }
}
