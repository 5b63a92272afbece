//! `inbox`: the management API on the command line.

mod render;
mod select;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tower_webhook::Inbox;
use tower_webhook::store::State;

use self::select::{Pages, Selection};
use crate::print;
use crate::stores::{DEFAULT_INBOX, Encryption, StoreUrl};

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
    /// Give up waiting, failed or dead deliveries for good, by id or with --state dead
    #[command(mut_arg("ids", |ids| ids.required_unless_present("state")))]
    Discard(Selection),
    /// Forget completed and discarded deliveries; a redelivery of one then runs again
    Prune {
        /// Only those that finished at least this long ago
        #[arg(long, default_value = "30d", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
}

pub async fn run(
    Args {
        action,
        inbox,
        name,
        json,
    }: Args,
) -> Result<()> {
    let store = StoreUrl::parse(&inbox)?.existing()?.inbox().await?;
    let names = match name {
        Some(name) => vec![name],
        None => store.receivers().await?,
    };
    let inboxes: Vec<_> = names
        .into_iter()
        .map(|name| Inbox::new(name, store.clone()))
        .collect();
    let count = |what: &str, count: u64| {
        print(if json {
            json!({ what: count }).to_string()
        } else {
            format!("{what} {count}")
        })
    };

    match action {
        Action::Stats => {
            let stats =
                futures_util::future::try_join_all(inboxes.iter().map(Inbox::stats)).await?;
            render::stats(inboxes.iter().map(Inbox::name).zip(stats).collect(), json)
        }
        Action::List { selection, limit } => list(selection.pages(&inboxes), limit, json).await,
        Action::Show {
            selection,
            encryption,
        } => {
            let mut pages = selection.pages(&inboxes);
            while let Some(page) = pages.next(100).await? {
                for (inbox, entry) in page {
                    render::show(
                        inbox.name(),
                        &entry,
                        encryption.apply(inbox.clone())?.show(&entry).await,
                        json,
                    )?;
                }
            }
            pages.ensure_every_id_was_found()
        }
        Action::Replay(selection) => change(&selection, &inboxes, Change::Replay, count).await,
        Action::Discard(selection) => change(&selection, &inboxes, Change::Discard, count).await,
        Action::Prune { older_than } => {
            let mut pruned = 0;
            for inbox in &inboxes {
                pruned += inbox.prune(older_than).await?;
            }
            count("pruned", pruned)
        }
    }
}

async fn list(mut pages: Pages<'_>, limit: Option<usize>, json: bool) -> Result<()> {
    let (mut left, mut rows) = (
        limit.unwrap_or(if json { usize::MAX } else { 100 }),
        Vec::new(),
    );
    while left > 0
        && let Some(page) = pages.next(left.min(1000)).await?
    {
        left -= page.len();
        if json {
            print(
                page.iter()
                    .map(|(inbox, entry)| render::entry_json(inbox.name(), entry).to_string())
                    .collect::<Vec<_>>()
                    .join("\n"),
            )?;
        } else {
            rows.extend(page);
        }
    }
    if !json {
        render::table(&rows)?;
    }
    if let Some(cursor) = pages.cursor().filter(|_| left == 0)
        && pages.next(1).await?.is_some()
    {
        eprintln!("there are more: add --after {cursor}");
    }
    Ok(())
}

#[derive(PartialEq)]
enum Change {
    Replay,
    Discard,
}

async fn change(
    selection: &Selection,
    inboxes: &[Inbox],
    change: Change,
    count: impl Fn(&str, u64) -> Result<()>,
) -> Result<()> {
    if change == Change::Replay
        && selection.state == Some(State::Completed)
        && selection.ids.is_empty()
    {
        bail!("completed deliveries run again only by id");
    }
    let (mut pages, mut selected, mut changed) = (selection.pages(inboxes), 0, 0);
    while let Some(page) = pages.next(1000).await? {
        selected += page.len() as u64;
        for inbox in inboxes {
            let entries: Vec<_> = page
                .iter()
                .filter(|(owner, _)| owner.name() == inbox.name())
                .map(|(_, entry)| entry.clone())
                .collect();
            changed += if change == Change::Replay {
                inbox.replay(&entries).await?
            } else {
                inbox.discard(&entries).await?
            };
        }
    }
    let (what, rule) = match change {
        Change::Replay => (
            "replayed",
            "only failed and dead deliveries, and completed ones whose payload was kept, can be replayed",
        ),
        Change::Discard => (
            "discarded",
            "only received, failed and dead deliveries can be discarded",
        ),
    };
    count(what, changed)?;
    pages.ensure_every_id_was_found()?;
    ensure!(
        selection.ids.is_empty() || changed == selected,
        "{} left alone: {rule}",
        selected - changed
    );
    Ok(())
}
