//! [`InboxAdmin`] for PostgreSQL.

use std::time::Duration;

use async_trait::async_trait;

use super::driver::{Param, Rows};
use super::rows::{self, only};
use super::store::PostgresStore;
use crate::store::sql::{epoch_micros, micros};
use crate::store::{Digest, Entry, Filter, InboxAdmin, State, Stats, StoreError};

#[async_trait]
impl InboxAdmin for PostgresStore {
    async fn receivers(&self) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT inbox FROM tower_webhook.receivers($1)";
        let names = self.ask(sql, Vec::new()).await?;
        rows::each(names, |row| Ok(row.text("inbox")?.to_owned()))
    }

    async fn stats(&self, receiver: &str) -> Result<Stats, StoreError> {
        let sql = "SELECT * FROM tower_webhook.stats($1, $2, with_finished => true)";
        rows::stats(self.ask(sql, vec![Param::text(receiver)]).await?)
    }

    async fn list(&self, receiver: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let (after_time, after_number) = filter.after.unzip();
        let ids = match &filter.ids {
            Some(ids) => Param::texts(ids, String::as_str),
            None => Param::Texts(None),
        };
        let sql =
            "SELECT * FROM tower_webhook.list($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)";
        let params = vec![
            Param::text(receiver),
            Param::Int(after_time.map(epoch_micros)),
            Param::Int(after_number),
            Param::Int(filter.until.map(epoch_micros)),
            Param::Text(filter.event.as_deref()),
            Param::Text(filter.repository.as_deref()),
            Param::Int(filter.repository_id().map(u64::cast_signed)),
            Param::Text(filter.secret_label.as_deref()),
            ids,
            Param::Text(filter.state.map(State::name)),
            Param::int(filter.limit.into()),
        ];
        if filter.state.is_none_or(State::is_finished) {
            self.database.finish_migration().await?;
        } else {
            self.database.move_queue().await?;
        }
        rows::each(self.database.report(sql, params).await?, rows::entry)
    }

    async fn holds(&self, key: Digest) -> Result<bool, StoreError> {
        let found = self.look_up(key).await?;
        Ok(found.flag("is_in_inbox")? || found.flag("is_finished")?)
    }

    async fn replay(&self, entries: &[i64]) -> Result<u64, StoreError> {
        let sql = "SELECT tower_webhook.replay($1, $2) AS changed";
        self.change(sql, vec![Param::ints(entries, |entry| *entry)])
            .await
    }

    async fn discard(&self, entries: &[i64]) -> Result<u64, StoreError> {
        let sql = "SELECT tower_webhook.discard($1, $2) AS changed";
        self.change(sql, vec![Param::ints(entries, |entry| *entry)])
            .await
    }

    async fn prune(&self, receiver: &str, age: Duration, limit: u32) -> Result<u64, StoreError> {
        let sql = "SELECT tower_webhook.prune($1, $2, $3, $4) AS changed";
        let params = vec![
            Param::text(receiver),
            Param::int(micros(age)),
            Param::int(limit.into()),
        ];
        self.change(sql, params).await
    }
}

impl PostgresStore {
    async fn ask(&self, sql: &'static str, params: Vec<Param<'_>>) -> Result<Rows, StoreError> {
        self.database.finish_migration().await?;
        self.database.report(sql, params).await
    }

    /// Wakes the workers afterwards, and returns how many entries changed.
    async fn change(&self, sql: &'static str, params: Vec<Param<'_>>) -> Result<u64, StoreError> {
        let changed = only(self.ask(sql, params).await?)?.count("changed")?;
        self.wakeups.announce();
        Ok(changed.into())
    }
}
