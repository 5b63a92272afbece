//! Stores a batch of deliveries in one statement.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::batcher::column;
use super::database::Database;
use super::rows::bytea;
use super::wakeups::Wakeups;
use crate::store::{Admission, NewEntry, StoreError};

pub(super) async fn send(
    database: Database,
    wakeups: Arc<Wakeups>,
    entries: Vec<NewEntry>,
) -> Result<Vec<Admission>, StoreError> {
    let keys = column(&entries, |new| bytea(&new.receipt.key));
    let fingerprints = column(&entries, |new| new.receipt.fingerprint.as_ref().map(bytea));
    let ordering_keys = column(&entries, |new| new.ordering_key.as_ref().map(bytea));
    let receivers = column(&entries, |new| &new.receiver);
    let ids = column(&entries, |new| &new.summary.id);
    let events = column(&entries, |new| &new.summary.event);
    let actions = column(&entries, |new| &new.summary.action);
    let repositories = column(&entries, |new| &new.summary.repository);
    let repository_ids = column(&entries, |new| {
        new.summary.repository_id.map(u64::cast_signed)
    });
    let tenants = column(&entries, |new| &new.summary.tenant);
    let secret_labels = column(&entries, |new| &new.summary.secret_label);
    let sizes = column(&entries, |new| new.summary.size.cast_signed());
    let payloads = column(&entries, |new| &new.payload[..]);
    let has_room = column(&entries, |new| new.has_room);

    let verdicts: Vec<String> = database
        .query_value(
            "SELECT tower_webhook.accept(
                 $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14
             )",
            &[
                (&keys, Type::BYTEA_ARRAY),
                (&fingerprints, Type::BYTEA_ARRAY),
                (&ordering_keys, Type::BYTEA_ARRAY),
                (&receivers, Type::TEXT_ARRAY),
                (&ids, Type::TEXT_ARRAY),
                (&events, Type::TEXT_ARRAY),
                (&actions, Type::TEXT_ARRAY),
                (&repositories, Type::TEXT_ARRAY),
                (&repository_ids, Type::INT8_ARRAY),
                (&tenants, Type::TEXT_ARRAY),
                (&secret_labels, Type::TEXT_ARRAY),
                (&sizes, Type::INT8_ARRAY),
                (&payloads, Type::BYTEA_ARRAY),
                (&has_room, Type::BOOL_ARRAY),
            ],
        )
        .await?;

    let admissions = verdicts
        .iter()
        .map(|verdict| parse_verdict(verdict))
        .collect::<Result<Vec<_>, _>>()?;
    if admissions.contains(&Admission::Stored) || admissions.contains(&Admission::Known) {
        wakeups.announce();
    }
    Ok(admissions)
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
