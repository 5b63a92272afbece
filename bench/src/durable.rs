//! How fast the inbox accepts and drains deliveries, compared with apalis and a plain INSERT.

use std::time::Duration;

use anyhow::Result;
use tower_webhook::Inbox;

use crate::measure::{NO_TIME_LIMIT, format_rate, header, is_wanted, median, median_ratio, row};
use crate::payloads::{about_8_kb, deliveries};
use crate::queues::Queue;
use crate::stores::{Database, Kind};

const ROUNDS: usize = 5;
const BACKLOG: usize = 10_000;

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
    for kind in Kind::ALL {
        for (task_name, task) in [
            ("accept, 64 senders", Task::Accept { senders: 64 }),
            ("accept, 1 sender", Task::Accept { senders: 1 }),
            ("drain 10,000", Task::Drain),
        ] {
            let name = format!("{}: {task_name}", kind.name());
            if is_wanted(&name) {
                row(&name, compare(kind, task).await?);
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Accept { senders: usize },
    Drain,
}

#[derive(Clone, Copy)]
enum Implementation {
    Inbox,
    Apalis,
    Insert,
}

/// Returns the cells of one row.
async fn compare(kind: Kind, task: Task) -> Result<[String; 5]> {
    let mut inbox = Vec::new();
    let mut apalis = Vec::new();
    let mut insert = Vec::new();
    // The implementations take turns, because the disk's speed drifts.
    for _ in 0..ROUNDS {
        inbox.push(measure(kind, Implementation::Inbox, task).await?);
        apalis.push(measure(kind, Implementation::Apalis, task).await?);
        // A plain table has no worker to drain it.
        if task != Task::Drain {
            insert.push(measure(kind, Implementation::Insert, task).await?);
        }
    }

    let rate_cell = |rates: &[f64]| match rates {
        [] => String::new(),
        _ => format_rate(median(rates)),
    };
    let ratio_cell = |rates: &[f64]| match rates {
        [] => String::new(),
        _ => format!("{:.2}x", median_ratio(&inbox, rates)),
    };
    Ok([
        rate_cell(&inbox),
        rate_cell(&apalis),
        rate_cell(&insert),
        ratio_cell(&apalis),
        ratio_cell(&insert),
    ])
}

/// Returns the deliveries per second on a new database.
async fn measure(kind: Kind, implementation: Implementation, task: Task) -> Result<f64> {
    let senders = match task {
        Task::Accept { senders } => senders,
        Task::Drain => 64,
    };
    let database = Database::new(kind).await?;
    let queue = match implementation {
        Implementation::Inbox => Queue::Inbox(Inbox::new("bench", database.inbox().await?)),
        Implementation::Apalis => Queue::apalis(&database).await?,
        Implementation::Insert => Queue::insert(&database, senders).await?,
    };
    let accept = async |count, time_limit| {
        let deliveries = deliveries(&about_8_kb(), count);
        queue.push_all(deliveries, senders, time_limit).await
    };

    match task {
        Task::Accept { .. } => {
            // Warm up, so that connections are open, statements are planned and logs have grown.
            accept(3000, Duration::from_millis(700)).await?;
            accept(20_000, Duration::from_secs(1)).await
        }
        Task::Drain => {
            accept(BACKLOG, NO_TIME_LIMIT).await?;
            queue.drain(BACKLOG).await
        }
    }
}
