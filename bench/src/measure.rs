//! Timing and tables.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

/// Whether to measure this row or column: all of them, unless `BENCH_ONLY` lists parts of names, separated by `|`.
pub fn is_wanted(name: &str) -> bool {
    std::env::var("BENCH_ONLY").map_or(true, |parts| {
        parts.split('|').any(|part| name.contains(part))
    })
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Items a second, with `senders` tasks each waiting for one item at a time. It stops early after `limit`.
pub async fn rate<T, F>(
    items: Vec<T>,
    senders: usize,
    limit: Duration,
    send: impl Fn(usize, T) -> F + Clone + Send + 'static,
) -> Result<f64>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send,
{
    let (total, items, started) = (
        items.len(),
        Arc::new(Mutex::new(items.into_iter())),
        Instant::now(),
    );
    let sender = |index| {
        let (items, send) = (items.clone(), send.clone());
        tokio::spawn(async move {
            while started.elapsed() < limit {
                let Some(item) = items.lock().unwrap().next() else {
                    break;
                };
                send(index, item).await?;
            }
            anyhow::Ok(())
        })
    };
    futures_util::future::try_join_all((0..senders).map(sender))
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    let left = items.lock().unwrap().len();
    Ok((total - left) as f64 / started.elapsed().as_secs_f64())
}

pub fn header<'a>(title: &str, columns: impl IntoIterator<Item = &'a str>) {
    let columns: Vec<_> = columns.into_iter().collect();
    println!(
        "\n| {title} | {} |\n|---|{}",
        columns.join(" | "),
        "---:|".repeat(columns.len())
    );
}

pub fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!(
        "| {name} | {} |",
        cells.into_iter().collect::<Vec<_>>().join(" | ")
    );
}

pub fn thousands(per_second: f64) -> String {
    format!("{:.2}k/s", per_second / 1000.0)
}
