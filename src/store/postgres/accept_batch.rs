//! Stores a batch of deliveries in one statement.

use std::sync::Arc;

use super::batcher::Statement;
use super::database::Database;
use super::driver::Param;
use super::rows::{self, bytea};
use super::wakeups::Wakeups;
use crate::store::{Admission, NewEntry, StoreError};

pub(super) struct Accepts {
    pub(super) database: Arc<Database>,
    pub(super) wakeups: Arc<Wakeups>,
}

impl Statement for Accepts {
    type Item = NewEntry;
    type Output = Admission;

    async fn send(&self, entries: &[NewEntry]) -> Result<Vec<Admission>, StoreError> {
        let sql = "SELECT verdict FROM tower_webhook.accept(
                       $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16
                   )";
        let params = vec![
            Param::blobs(entries, |new| bytea(&new.receipt.key)),
            Param::blobs(entries, |new| new.receipt.fingerprint.as_ref().map(bytea)),
            Param::blobs(entries, |new| new.ordering_key.as_ref().map(bytea)),
            Param::texts(entries, |new| new.receiver.as_str()),
            Param::texts(entries, |new| new.summary.id.as_str()),
            Param::texts(entries, |new| new.summary.event.as_str()),
            Param::texts(entries, |new| new.summary.action.as_deref()),
            Param::texts(entries, |new| new.summary.repository.as_deref()),
            Param::ints(entries, |new| {
                new.summary.repository_id.map(u64::cast_signed)
            }),
            Param::texts(entries, |new| new.summary.tenant.as_deref()),
            Param::texts(entries, |new| new.summary.secret_label.as_str()),
            Param::ints(entries, |new| new.summary.size.cast_signed()),
            Param::blobs(entries, |new| &new.payload[..]),
            Param::blobs(entries, |new| new.key_id.as_ref().map(|id| &id[..])),
            Param::Bools(entries.iter().map(|new| new.has_room).collect()),
        ];
        let verdicts = self.database.call(sql, params).await?;
        let admissions = rows::each(verdicts, |row| parse_verdict(row.text("verdict")?))?;
        if admissions.contains(&Admission::Stored) || admissions.contains(&Admission::Known) {
            self.wakeups.announce();
        }
        Ok(admissions)
    }
}

fn parse_verdict(verdict: &str) -> Result<Admission, StoreError> {
    match verdict {
        "stored" => Ok(Admission::Stored),
        "known" => Ok(Admission::Known),
        "duplicate" => Ok(Admission::Duplicate),
        "replay" => Ok(Admission::Replay),
        "full" => Ok(Admission::Full),
        _ => Err(StoreError::message(format!(
            "`tower_webhook.accept` returned the unknown verdict {verdict:?}"
        ))),
    }
}
