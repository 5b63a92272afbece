//! The benchmarks. Each section prints Markdown tables whose ratios come from one run.

mod durable;
mod features;
mod inline;
mod load;
mod measure;
mod memory;
mod payloads;
mod queues;
mod scale;
mod servers;
mod stores;

use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["server", kind] => servers::serve(kind).await,
        ["inline"] => inline::over_sockets(),
        ["refusal"] => inline::refusals().await,
        ["durable"] => durable::run().await,
        ["features"] => features::run().await,
        ["scale"] => scale::run().await,
        ["memory"] => memory::peaks(),
        ["soak"] => memory::soak(),
        _ => bail!("unknown section; see bench/run"),
    }
}
