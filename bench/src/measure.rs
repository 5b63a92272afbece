//! Timing, statistics and Markdown tables.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

pub const NO_TIME_LIMIT: Duration = Duration::MAX;

/// Returns whether to measure the row or column with this name.
///
/// If `BENCH_ONLY` is set, the name must contain one of its parts, which are separated by `|`.
pub fn is_wanted(name: &str) -> bool {
    match std::env::var("BENCH_ONLY") {
        Ok(parts) => parts.split('|').any(|part| name.contains(part)),
        Err(_) => true,
    }
}

/// Passes `items` to `send` and returns the items per second.
///
/// Each of `senders` tasks sends one item at a time, and gives `send` its own index. No item is
/// started after `time_limit`.
pub async fn rate<T, F>(
    items: Vec<T>,
    senders: usize,
    time_limit: Duration,
    send: impl Fn(usize, T) -> F + Clone + Send + 'static,
) -> Result<f64>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send,
{
    let total = items.len();
    let items = Arc::new(Mutex::new(items.into_iter()));
    let started = Instant::now();

    let mut tasks = Vec::new();
    for sender in 0..senders {
        let items = items.clone();
        let send = send.clone();
        tasks.push(tokio::spawn(async move {
            while started.elapsed() < time_limit {
                let Some(item) = items.lock().unwrap().next() else {
                    break;
                };
                send(sender, item).await?;
            }
            anyhow::Ok(())
        }));
    }
    for result in try_join_all(tasks).await? {
        result?;
    }

    let unsent = items.lock().unwrap().len();
    Ok((total - unsent) as f64 / started.elapsed().as_secs_f64())
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Divides each round's value by the baseline of the same round, and returns the median.
///
/// Unlike a ratio of medians, this is not skewed when the machine's speed drifts between rounds.
pub fn median_ratio(values: &[f64], baselines: &[f64]) -> f64 {
    let ratios: Vec<_> = values
        .iter()
        .zip(baselines)
        .map(|(value, baseline)| value / baseline)
        .collect();
    median(&ratios)
}

/// Starts a table. `title` heads the column of row names.
pub fn header<'a>(title: &str, columns: impl IntoIterator<Item = &'a str>) {
    let columns: Vec<_> = columns.into_iter().collect();
    println!();
    println!("| {title} | {} |", columns.join(" | "));
    println!("|---|{}", "---:|".repeat(columns.len()));
}

pub fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    let cells: Vec<_> = cells.into_iter().collect();
    println!("| {name} | {} |", cells.join(" | "));
}

pub fn format_rate(per_second: f64) -> String {
    format!("{:.2}k/s", per_second / 1000.0)
}
