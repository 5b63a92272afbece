//! The benchmarks, which `bench/run` builds and starts.
//!
//! Each section prints Markdown tables. Both sides of every ratio are measured in the same run.

// The sections.
mod durable;
mod features;
mod inline;
mod memory;
mod refusal;
mod scale;

// What they share.
mod load;
mod measure;
mod payloads;
mod process;
mod queues;
mod servers;
mod stores;

use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["inline"] => inline::run(),
        ["refusal"] => refusal::run().await,
        ["durable"] => durable::run().await,
        ["features"] => features::run().await,
        ["scale"] => scale::run().await,
        ["memory"] => memory::peaks(),
        ["soak"] => memory::soak(),
        // The `inline` section starts this program again for each server that it measures.
        ["server", kind] => servers::serve(kind).await,
        _ => bail!("unknown section; bench/run lists the sections"),
    }
}
