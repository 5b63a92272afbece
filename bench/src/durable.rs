//! Accepting and draining, beside apalis and a plain INSERT.

use std::time::Duration;

use anyhow::Result;
use tower_webhook::Inbox;

use crate::measure::{header, is_wanted, median, rate, row, thousands};
use crate::payloads::{about_8_kb, cycle};
use crate::queues::Queue;
use crate::stores::{Database, KINDS, Kind};

#[derive(Clone, Copy)]
enum Contender {
    Inbox,
    Apalis,
    Insert,
}

const ROUNDS: usize = 5;

pub async fn run() -> Result<()> {
    header(
        "deliveries of 8 KB",
        [
            "inbox",
            "apalis",
            "plain INSERT",
            "inbox ÷ apalis",
            "inbox ÷ INSERT",
        ],
    );
    for (name, kind) in KINDS {
        for (task, senders, drains) in [
            ("accept, 64 senders", 64, false),
            ("accept, 1 sender", 1, false),
            ("drain 10,000", 64, true),
        ] {
            if !is_wanted(&format!("{name}: {task}")) {
                continue;
            }
            let mut rates = [const { Vec::new() }; 3];
            for _ in 0..ROUNDS {
                for contender in [Contender::Inbox, Contender::Apalis, Contender::Insert]
                    .into_iter()
                    .take(if drains { 2 } else { 3 })
                {
                    rates[contender as usize]
                        .push(measure(kind, contender, senders, drains).await?);
                }
            }
            let middle = |values: Vec<f64>| (!values.is_empty()).then(|| median(values));
            let rate =
                |contender: Contender| middle(rates[contender as usize].clone()).map(thousands);
            // Within each round, since the disk's speed drifts.
            let ratio = |other: Contender| {
                let pairs = rates[Contender::Inbox as usize]
                    .iter()
                    .zip(&rates[other as usize]);
                middle(pairs.map(|(inbox, other)| inbox / other).collect())
                    .map(|ratio| format!("{ratio:.2}x"))
            };
            let cells = [
                rate(Contender::Inbox),
                rate(Contender::Apalis),
                rate(Contender::Insert),
                ratio(Contender::Apalis),
                ratio(Contender::Insert),
            ];
            row(
                &format!("{name}: {task}"),
                cells.map(Option::unwrap_or_default),
            );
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
    let accept = async |count, limit| {
        let (deliveries, queue) = (
            cycle(&about_8_kb(), count)
                .map(|sent| sent.delivery())
                .collect(),
            queue.clone(),
        );
        rate(deliveries, senders, limit, move |sender, delivery| {
            queue.clone().push(sender, delivery)
        })
        .await
    };
    if drains {
        accept(10_000, Duration::MAX).await?;
        return queue.drain(10_000).await;
    }
    // Unmeasured: connections open, statements get their plans and logs reach their size.
    accept(3000, Duration::from_millis(700)).await?;
    accept(20_000, Duration::from_secs(1)).await
}
