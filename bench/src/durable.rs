//! Accepting and draining, beside apalis and a plain INSERT.

use std::time::Duration;

use anyhow::Result;
use tower_webhook::Inbox;

use crate::measure::{header, median, rate, row, thousands};
use crate::payloads::{about_8_kb, cycle};
use crate::queues::Queue;
use crate::stores::{Database, KINDS, Kind};

#[derive(Clone, Copy)]
enum Contender {
    Inbox,
    Apalis,
    Insert,
}

const ROUNDS: usize = 3;

pub async fn run() -> Result<()> {
    header("deliveries of 8 KB", ["inbox", "apalis", "plain INSERT", "inbox ÷ apalis", "inbox ÷ INSERT"]);
    for (name, kind) in KINDS {
        for (task, senders, drains) in [("accept, 64 senders", 64, false), ("accept, 1 sender", 1, false), ("drain 10,000", 64, true)] {
            let mut rates = [const { Vec::new() }; 3];
            for _ in 0..ROUNDS {
                for contender in [Contender::Inbox, Contender::Apalis, Contender::Insert].into_iter().take(if drains { 2 } else { 3 }) {
                    rates[contender as usize].push(measure(kind, contender, senders, drains).await?);
                }
            }
            let [inbox, apalis, insert] = rates.map(|rates| (!rates.is_empty()).then(|| median(rates)));
            let ratio = |other: Option<f64>| inbox.zip(other).map(|(inbox, other)| format!("{:.2}x", inbox / other));
            let cells = [inbox.map(thousands), apalis.map(thousands), insert.map(thousands), ratio(apalis), ratio(insert)];
            row(&format!("{name}: {task}"), cells.map(Option::unwrap_or_default));
        }
    }
    Ok(())
}

async fn measure(kind: Kind, contender: Contender, senders: usize, drains: bool) -> Result<f64> {
    let database = Database::new(kind).await?;
    let queue = match contender {
        Contender::Inbox => Queue::Inbox(Inbox::new("bench", database.inbox().await?)),
        Contender::Apalis => Queue::apalis(&database).await?,
        Contender::Insert => Queue::insert(&database, senders).await?,
    };
    let (count, limit) = if drains { (10_000, Duration::MAX) } else { (40_000, Duration::from_secs(2)) };
    let (deliveries, pushed) = (cycle(&about_8_kb(), count).map(|sent| sent.delivery()).collect(), queue.clone());
    let accepted = rate(deliveries, senders, limit, move |sender, delivery| pushed.clone().push(sender, delivery)).await?;
    if drains { queue.drain(count).await } else { Ok(accepted) }
}
