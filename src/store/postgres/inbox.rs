use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::store::PostgresStore;
use crate::error::BoxError;
use crate::store::sql::{from_micros, micros, state_and_delay};
use crate::store::{
    Admission, Digest, Entry, Filter, InboxStore, Job, JobRequest, NewEntry, Settlement, State,
    Stats, StoreError, Summary, Ticket, fresh_token,
};

#[async_trait]
impl InboxStore for PostgresStore {
    async fn accept(&self, entry: NewEntry) -> Result<Admission, StoreError> {
        let bytes = entry.payload.len();
        self.accepts.call(entry, bytes).await
    }

    async fn claim(&self, request: &JobRequest) -> Result<Vec<Job>, StoreError> {
        let token = fresh_token()?;
        let topics = request.topics.as_ref().map(|topics| {
            topics
                .iter()
                .map(|topic| (&topic.event, &topic.action))
                .unzip::<_, _, Vec<_>, Vec<_>>()
        });
        let (events, actions) = topics.unzip();
        self.database
            .map(
                "SELECT * FROM tower_webhook.claim($1, $2, $3, $4, $5, $6, $7)",
                &[
                    (&request.receiver, Type::TEXT),
                    (&events, Type::TEXT_ARRAY),
                    (&actions, Type::TEXT_ARRAY),
                    (&i64::from(request.limit), Type::INT8),
                    (
                        &i64::try_from(request.bytes).unwrap_or(i64::MAX),
                        Type::INT8,
                    ),
                    (&micros(request.lease), Type::INT8),
                    (&token, Type::INT8),
                ],
                |row| job(row, token),
            )
            .await
    }

    async fn renew(&self, tickets: &[Ticket], lease: Duration) -> Result<Vec<bool>, StoreError> {
        let (entries, tokens): (Vec<_>, Vec<_>) = tickets
            .iter()
            .map(|ticket| (ticket.entry, ticket.token))
            .unzip();
        let parameters = [
            (&entries as _, Type::INT8_ARRAY),
            (&tokens as _, Type::INT8_ARRAY),
            (&micros(lease) as _, Type::INT8),
        ];
        self.database
            .value("SELECT tower_webhook.renew($1, $2, $3)", &parameters)
            .await
    }

    async fn settle(
        &self,
        settlements: &[Settlement],
        keep_payloads: bool,
    ) -> Result<Vec<Option<State>>, StoreError> {
        let (entries, tokens): (Vec<_>, Vec<_>) = settlements
            .iter()
            .map(|each| (each.ticket.entry, each.ticket.token))
            .unzip();
        let (states, delays): (Vec<_>, Vec<_>) = settlements
            .iter()
            .map(|each| state_and_delay(each.next))
            .unzip();
        let (errors, counts): (Vec<_>, Vec<_>) = settlements
            .iter()
            .map(|each| (&each.error, each.counts))
            .unzip();
        let settled: Vec<Option<String>> = self
            .database
            .value(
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
        settled
            .into_iter()
            .map(|state| {
                state
                    .map(|name| name.parse())
                    .transpose()
                    .map_err(StoreError::new)
            })
            .collect()
    }

    fn wakeups(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }

    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        self.database
            .map(include_str!("sql/receivers.sql"), &[], |row| {
                Ok(row.try_get(0)?)
            })
            .await
    }

    async fn stats(&self, receiver: &str, with_finished: bool) -> Result<Stats, StoreError> {
        let group = |row: &Row| {
            Ok((
                row.try_get::<_, &str>(0)?.parse()?,
                unsigned(row, 1)?,
                unsigned(row, 2)?,
                from_micros(row.try_get(3)?),
            ))
        };
        let groups = self
            .database
            .map(
                include_str!("sql/stats.sql"),
                &[(&receiver, Type::TEXT), (&with_finished, Type::BOOL)],
                group,
            )
            .await?;
        let mut stats = Stats::default();
        groups
            .into_iter()
            .for_each(|(state, entries, bytes, oldest)| stats.add(state, entries, bytes, oldest));
        Ok(stats)
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let (after_time, after_number) = filter.after.unzip();
        self.database
            .map(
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
                entry,
            )
            .await
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        self.database
            .value(include_str!("sql/holds.sql"), &[(&&key.0[..], Type::BYTEA)])
            .await
    }

    async fn payload(&self, entry: i64) -> Result<Option<Bytes>, StoreError> {
        let statement = "SELECT (SELECT payload FROM tower_webhook.payloads WHERE number = $1)";
        Ok(self
            .database
            .value::<Option<Vec<u8>>>(statement, &[(&entry, Type::INT8)])
            .await?
            .map(Bytes::from))
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.change("SELECT tower_webhook.replay($1, true)", entries)
            .await
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        self.change("SELECT tower_webhook.discard($1)", entries)
            .await
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        let parameters = [
            (&receiver as _, Type::TEXT),
            (&micros(age) as _, Type::INT8),
            (&i64::from(limit) as _, Type::INT8),
        ];
        self.database
            .value("SELECT tower_webhook.prune($1, $2, $3)", &parameters)
            .await
            .map(i64::cast_unsigned)
    }
}

impl PostgresStore {
    async fn change(&self, statement: &str, entries: &[i64]) -> Result<u64, StoreError> {
        let changed: i64 = self
            .database
            .value(statement, &[(&entries, Type::INT8_ARRAY)])
            .await?;
        self.wakeups.announce();
        Ok(changed.cast_unsigned())
    }
}

fn unsigned(row: &Row, column: usize) -> Result<u64, BoxError> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned())
}

fn job(row: &Row, token: i64) -> Result<Job, BoxError> {
    Ok(Job {
        ticket: Ticket {
            entry: row.try_get(0)?,
            token,
        },
        key: Digest(row.try_get::<_, &[u8]>(1)?.try_into()?),
        attempt: row.try_get::<_, i32>(2)?.try_into()?,
        crashes: row.try_get::<_, i32>(3)?.try_into()?,
        is_completed: row.try_get(4)?,
        size: unsigned(row, 5)?,
        payload: row.try_get::<_, Vec<u8>>(6)?.into(),
    })
}

fn entry(row: &Row) -> Result<Entry, BoxError> {
    Ok(Entry {
        number: row.try_get(0)?,
        key: Digest(row.try_get::<_, &[u8]>(1)?.try_into()?),
        summary: Summary {
            id: row.try_get(2)?,
            event: row.try_get(3)?,
            action: row.try_get(4)?,
            repository: row.try_get(5)?,
            repository_id: row.try_get::<_, Option<i64>>(6)?.map(i64::cast_unsigned),
            tenant: row.try_get(7)?,
            secret_label: row.try_get(8)?,
            size: unsigned(row, 9)?,
        },
        state: row.try_get::<_, &str>(10)?.parse()?,
        attempts: row.try_get::<_, i32>(11)?.try_into()?,
        received_at: row.try_get(12)?,
        due_at: row.try_get(13)?,
        error: row.try_get(14)?,
    })
}
