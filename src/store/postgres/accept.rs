//! One batch of deliveries on its way into the inbox.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::batches::column;
use super::database::Database;
use super::wakeups::Wakeups;
use crate::store::{Admission, NewEntry, StoreError};

pub(super) async fn send(
    database: Database,
    wakeups: Arc<Wakeups>,
    entries: Vec<NewEntry>,
) -> Result<Vec<Admission>, StoreError> {
    let verdicts: Vec<String> = database
        .value(
            "SELECT tower_webhook.accept($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
            &[
                (&column(&entries, |entry| &entry.receipt.key.0[..]), Type::BYTEA_ARRAY),
                (
                    &column(&entries, |entry| entry.receipt.fingerprint.as_ref().map(|digest| &digest.0[..])),
                    Type::BYTEA_ARRAY,
                ),
                (&column(&entries, |entry| entry.line.as_ref().map(|digest| &digest.0[..])), Type::BYTEA_ARRAY),
                (&column(&entries, |entry| &entry.receiver), Type::TEXT_ARRAY),
                (&column(&entries, |entry| &entry.summary.id), Type::TEXT_ARRAY),
                (&column(&entries, |entry| &entry.summary.event), Type::TEXT_ARRAY),
                (&column(&entries, |entry| &entry.summary.action), Type::TEXT_ARRAY),
                (&column(&entries, |entry| &entry.summary.repository), Type::TEXT_ARRAY),
                (&column(&entries, |entry| entry.summary.repository_id.map(u64::cast_signed)), Type::INT8_ARRAY),
                (&column(&entries, |entry| &entry.summary.tenant), Type::TEXT_ARRAY),
                (&column(&entries, |entry| &entry.summary.secret_label), Type::TEXT_ARRAY),
                (&column(&entries, |entry| entry.summary.size.cast_signed()), Type::INT8_ARRAY),
                (&column(&entries, |entry| &entry.payload[..]), Type::BYTEA_ARRAY),
                (&column(&entries, |entry| entry.has_room), Type::BOOL_ARRAY),
            ],
        )
        .await?;
    if verdicts
        .iter()
        .any(|verdict| matches!(&**verdict, "stored" | "known"))
    {
        wakeups.announce();
    }
    let admission = |verdict: String| match &*verdict {
        "stored" => Ok(Admission::Stored),
        "known" => Ok(Admission::Known),
        "duplicate" => Ok(Admission::Duplicate),
        "replay" => Ok(Admission::Replay),
        "full" => Ok(Admission::Full),
        other => Err(StoreError::new(format!("unknown verdict {other:?}"))),
    };
    verdicts.into_iter().map(admission).collect()
}
