//! Tables for people and JSON for programs.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde_json::{Value, json};
use tower_webhook::store::{Entry, State, Stats, StoreError};
use tower_webhook::{Delivery, Inbox};

use crate::{print, printable};

/// As JSON, one object of totals, with each receiver's own under `receivers`.
pub fn stats(receivers: Vec<(&str, Stats)>, as_json: bool) -> Result<()> {
    if !as_json {
        let header = ["receiver"]
            .into_iter()
            .chain(State::ALL.map(State::name))
            .chain(["oldest pending"]);
        return print_table(
            header,
            receivers.iter().map(|(name, stats)| {
                let age = stats.oldest_pending().map(|age| {
                    humantime::format_duration(Duration::from_secs(age.as_secs())).to_string()
                });
                [(*name).to_owned()]
                    .into_iter()
                    .chain(State::ALL.map(|state| stats.count(state).to_string()))
                    .chain([age.unwrap_or("-".into())])
                    .collect()
            }),
        );
    }
    let sum = |all: &[(&str, Stats)]| {
        let all = all.iter().map(|(_, stats)| stats);
        let mut object = Value::from_iter(State::ALL.map(|state| {
            (
                state.name(),
                all.clone().map(|stats| stats.count(state)).sum::<u64>(),
            )
        }));
        object["pending_bytes"] = all.clone().map(Stats::pending_bytes).sum::<u64>().into();
        object["oldest_pending_seconds"] = all
            .filter_map(Stats::oldest_pending)
            .max()
            .map(|age| age.as_secs_f64())
            .into();
        object
    };
    let mut totals = sum(&receivers);
    totals["receivers"] = receivers
        .iter()
        .map(|&(name, stats)| (name, sum(&[(name, stats)])))
        .collect();
    print(totals.to_string())
}

pub fn table(entries: &[(&Inbox, Entry)]) -> Result<()> {
    let header = [
        "id",
        "state",
        "attempts",
        "event",
        "repository",
        "received",
        "receiver",
        "error",
    ];
    print_table(
        header,
        entries.iter().map(
            |(
                inbox,
                Entry {
                    summary,
                    state,
                    attempts,
                    received_at,
                    error,
                    ..
                },
            )| {
                vec![
                    summary.id.clone(),
                    state.to_string(),
                    attempts.to_string(),
                    summary.action.as_ref().map_or_else(
                        || summary.event.clone(),
                        |action| format!("{}.{action}", summary.event),
                    ),
                    summary.repository.clone().unwrap_or_default(),
                    time(*received_at),
                    inbox.name().to_owned(),
                    error
                        .iter()
                        .flat_map(|error| error.chars())
                        .take(60)
                        .collect(),
                ]
            },
        ),
    )
}

pub fn entry_json(
    receiver: &str,
    Entry {
        summary,
        state,
        attempts,
        received_at,
        due_at,
        error,
        ..
    }: &Entry,
) -> Value {
    json!({
        "id": summary.id,
        "state": state.name(),
        "attempts": attempts,
        "event": summary.event,
        "action": summary.action,
        "repository": summary.repository,
        "repository_id": summary.repository_id,
        "receiver": receiver,
        "tenant": summary.tenant,
        "secret_label": summary.secret_label,
        "bytes": summary.size,
        "received_at": time(*received_at),
        "due_at": due_at.map(time),
        "error": error,
    })
}

/// Prints what is known even when the payload cannot be read, and then fails with the cause.
pub fn show(
    receiver: &str,
    entry: &Entry,
    delivery: Result<Option<Delivery>, StoreError>,
    as_json: bool,
) -> Result<()> {
    let mut fields = entry_json(receiver, entry);
    let payload = delivery.as_ref().ok().and_then(Option::as_ref);
    let payload = payload.map(|delivery| {
        delivery
            .json()
            .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(delivery.payload())))
    });
    if as_json {
        fields["payload"] = payload.into();
        print(fields.to_string())?;
    } else {
        for (name, value) in fields
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
        {
            print(printable(&format!(
                "{name:<14}{}",
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            )))?;
        }
        let missing = if delivery.is_ok() {
            "(the payload has been erased)"
        } else {
            ""
        };
        let text = payload.map_or_else(|| missing.to_owned(), |payload| format!("{payload:#}"));
        print(
            text.lines()
                .fold(String::new(), |all, line| all + "\n" + &printable(line)),
        )?;
    }
    Ok(delivery.map(drop)?)
}

fn print_table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl Iterator<Item = Vec<String>>,
) -> Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header.into_iter().map(str::to_uppercase));
    table.add_rows(rows.map(|row| row.into_iter().map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    print(table.trim_fmt())
}

fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
