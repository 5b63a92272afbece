//! `inbox`: the management API on the command line.

mod change;
mod render;
mod select;

use std::time::Duration;

use anyhow::Result;

use self::select::{MAX_PAGE, Pages, Receivers, Selection};
use crate::stores::{DEFAULT_INBOX, Encryption, StoreUrl};

const DEFAULT_TABLE_ROWS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The store: sqlite:PATH or postgres://…
    #[arg(long, global = true, value_name = "STORE", default_value = DEFAULT_INBOX)]
    inbox: String,
    /// Only this receiver [default: all in the store]
    #[arg(long, global = true)]
    name: Option<String>,
    /// Print one JSON object on each line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Count deliveries by state, and show the oldest pending one's age
    Stats,
    /// List deliveries, oldest first
    List {
        #[command(flatten)]
        selection: Selection,
        /// At most this many [default: 100 in a table, all with --json]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show deliveries with their last error and payload
    #[command(mut_arg("ids", |ids| ids.required(true)))]
    Show {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        encryption: Encryption,
    },
    /// Run failed or dead deliveries again, by id or with --state dead
    #[command(mut_arg("ids", |ids| ids.required_unless_present("state")))]
    Replay(Selection),
    /// Discard waiting, failed or dead deliveries for good, by id or with --state dead
    #[command(mut_arg("ids", |ids| ids.required_unless_present("state")))]
    Discard {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask before discarding deliveries that are not dead
        #[arg(long, short)]
        yes: bool,
    },
    /// Forget completed and discarded deliveries; a redelivery of one then runs again
    Prune {
        /// Only those that finished at least this long ago
        #[arg(long, default_value = "30d", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
}

pub async fn run(args: Args) -> Result<()> {
    let store = StoreUrl::parse(&args.inbox)?.existing().inbox().await?;
    let receivers = Receivers::open(store, args.name).await?;
    let as_json = args.json;
    match args.action {
        Action::Stats => stats(&receivers, as_json).await,
        Action::List { selection, limit } => {
            list(selection.pages(&receivers), limit, as_json).await
        }
        Action::Show {
            selection,
            encryption,
        } => show(selection.pages(&receivers), &encryption, as_json).await,
        Action::Replay(selection) => change::replay(&receivers, &selection, as_json).await,
        Action::Discard { selection, yes } => {
            change::discard(&receivers, &selection, yes, as_json).await
        }
        Action::Prune { older_than } => prune(&receivers, older_than, as_json).await,
    }
}

async fn stats(receivers: &Receivers, as_json: bool) -> Result<()> {
    let mut stats = Vec::new();
    for inbox in &receivers.inboxes {
        stats.push((inbox.name(), inbox.stats().await?));
    }
    if as_json {
        render::stats_json(&stats)
    } else {
        render::stats_table(&stats)
    }
}

async fn list(mut pages: Pages<'_>, limit: Option<usize>, as_json: bool) -> Result<()> {
    let default_limit = if as_json {
        usize::MAX
    } else {
        DEFAULT_TABLE_ROWS
    };
    let mut remaining = limit.unwrap_or(default_limit);
    // JSON is printed page by page, but a table needs all its rows to size its columns.
    let mut table_rows = Vec::new();
    while remaining > 0
        && let Some(page) = pages.next(remaining.min(MAX_PAGE)).await?
    {
        remaining -= page.len();
        if as_json {
            render::list_json(&page)?;
        } else {
            table_rows.extend(page);
        }
    }
    if !as_json {
        render::list_table(&table_rows)?;
    }
    if remaining == 0
        && let Some(cursor) = pages.cursor()
        && pages.next(1).await?.is_some()
    {
        eprintln!("there are more: add --after {cursor}");
    }
    Ok(())
}

async fn show(mut pages: Pages<'_>, encryption: &Encryption, as_json: bool) -> Result<()> {
    while let Some(page) = pages.next(MAX_PAGE).await? {
        for row in page {
            let inbox = encryption.apply(row.inbox.clone())?;
            render::show(&row, inbox.show(&row.entry).await, as_json)?;
        }
    }
    pages.ensure_every_id_was_found()
}

async fn prune(receivers: &Receivers, older_than: Duration, as_json: bool) -> Result<()> {
    let mut pruned = 0;
    for inbox in &receivers.inboxes {
        pruned += inbox.prune(older_than).await?;
    }
    render::count("pruned", pruned, as_json)
}
