//! Tables for people, and JSON for programs.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde_json::{Value, json};
use tower_webhook::Delivery;
use tower_webhook::store::{State, Stats, StoreError};

use super::select::Row;
use crate::{print, printable};

/// How many characters of an error fit in a table.
const ERROR_WIDTH: usize = 60;

/// Prints how many deliveries a command changed, such as `pruned 3`.
pub fn count(verb: &str, count: u64, as_json: bool) -> Result<()> {
    if as_json {
        print(json!({ verb: count }).to_string())
    } else {
        print(format!("{verb} {count}"))
    }
}

pub fn stats_table(receivers: &[(&str, Stats)]) -> Result<()> {
    let mut header = vec!["receiver"];
    header.extend(State::ALL.map(State::name));
    header.push("oldest pending");

    let rows = receivers.iter().map(|(name, stats)| {
        let mut cells = vec![name.to_string()];
        cells.extend(State::ALL.map(|state| stats.count(state).to_string()));
        cells.push(match stats.oldest_pending() {
            Some(age) => humantime::format_duration(Duration::from_secs(age.as_secs())).to_string(),
            None => "-".to_owned(),
        });
        cells
    });
    print_table(&header, rows)
}

/// Prints one object of totals, with each receiver's own figures under `receivers`.
pub fn stats_json(receivers: &[(&str, Stats)]) -> Result<()> {
    let all: Vec<Stats> = receivers.iter().map(|(_, stats)| *stats).collect();
    let mut object = totals(&all);
    object["receivers"] = receivers
        .iter()
        .map(|&(name, stats)| (name, totals(&[stats])))
        .collect();
    print(object.to_string())
}

pub fn list_table(rows: &[Row<'_>]) -> Result<()> {
    const HEADER: [&str; 8] = [
        "id",
        "state",
        "attempts",
        "event",
        "repository",
        "received",
        "receiver",
        "error",
    ];
    print_table(&HEADER, rows.iter().map(row_cells))
}

pub fn list_json(rows: &[Row<'_>]) -> Result<()> {
    let lines: Vec<String> = rows.iter().map(|row| row_json(row).to_string()).collect();
    print(lines.join("\n"))
}

/// Prints a delivery. If its payload could not be read, prints the rest and returns the error.
pub fn show(
    row: &Row<'_>,
    delivery: Result<Option<Delivery>, StoreError>,
    as_json: bool,
) -> Result<()> {
    let mut fields = row_json(row);
    let payload = match &delivery {
        Ok(Some(delivery)) => Some(payload_json(delivery)),
        _ => None,
    };
    if as_json {
        fields["payload"] = payload.into();
        print(fields.to_string())?;
    } else {
        print_fields(&fields)?;
        if let Some(payload) = payload {
            let lines: Vec<String> = format!("{payload:#}").lines().map(printable).collect();
            print(format!("\n{}", lines.join("\n")))?;
        } else if delivery.is_ok() {
            print("\n(the payload has been erased)".to_owned())?;
        }
    }
    delivery?;
    Ok(())
}

fn totals(all: &[Stats]) -> Value {
    let oldest = all.iter().filter_map(Stats::oldest_pending).max();
    let mut object = json!({
        "pending_bytes": all.iter().map(Stats::pending_bytes).sum::<u64>(),
        "oldest_pending_seconds": oldest.map(|age| age.as_secs_f64()),
    });
    for state in State::ALL {
        let count: u64 = all.iter().map(|stats| stats.count(state)).sum();
        object[state.name()] = count.into();
    }
    object
}

fn row_cells(Row { inbox, entry }: &Row<'_>) -> Vec<String> {
    let summary = &entry.summary;
    let event = match &summary.action {
        Some(action) => format!("{}.{action}", summary.event),
        None => summary.event.clone(),
    };
    let error = entry.error.as_deref().unwrap_or_default();
    vec![
        summary.id.clone(),
        entry.state.to_string(),
        entry.attempts.to_string(),
        event,
        summary.repository.clone().unwrap_or_default(),
        format_time(entry.received_at),
        inbox.name().to_owned(),
        error.chars().take(ERROR_WIDTH).collect(),
    ]
}

fn row_json(Row { inbox, entry }: &Row<'_>) -> Value {
    let summary = &entry.summary;
    json!({
        "id": summary.id,
        "state": entry.state.name(),
        "attempts": entry.attempts,
        "event": summary.event,
        "action": summary.action,
        "repository": summary.repository,
        "repository_id": summary.repository_id,
        "receiver": inbox.name(),
        "tenant": summary.tenant,
        "secret_label": summary.secret_label,
        "bytes": summary.size,
        "received_at": format_time(entry.received_at),
        "due_at": entry.due_at.map(format_time),
        "error": entry.error,
    })
}

/// A payload that is not valid JSON all the way through is shown as one string.
fn payload_json(delivery: &Delivery) -> Value {
    match delivery.json() {
        Ok(payload) => payload,
        Err(_) => String::from_utf8_lossy(delivery.payload()).into(),
    }
}

fn print_fields(fields: &Value) -> Result<()> {
    for (name, value) in fields.as_object().into_iter().flatten() {
        let text = match value {
            Value::Null => continue,
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        print(format!("{name:<14}{}", printable(&text)))?;
    }
    Ok(())
}

fn print_table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header.iter().map(|title| title.to_uppercase()));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    print(table.trim_fmt())
}

fn format_time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
