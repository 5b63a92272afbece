//! `inbox replay` and `inbox discard`.

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use tower_webhook::store::{Entry, State};

use super::render;
use super::select::{MAX_PAGE, Receivers, Selection};

/// The most entries in one transaction. It is small so that new deliveries are not held up.
const BATCH: usize = 500;

pub async fn replay(receivers: &Receivers, selection: &Selection, as_json: bool) -> Result<()> {
    if selection.state == Some(State::Completed) && selection.ids.is_empty() {
        bail!("to replay completed deliveries, give their ids");
    }
    let mut pages = selection.pages(receivers);
    let mut selected = 0;
    let mut replayed = 0;
    while let Some(page) = pages.next(MAX_PAGE).await? {
        selected += page.len() as u64;
        let numbers: Vec<i64> = page.iter().map(|row| row.entry.number).collect();
        for batch in numbers.chunks(BATCH) {
            replayed += receivers.store.replay(batch).await?;
        }
    }

    render::count("replayed", replayed, as_json)?;
    pages.ensure_every_id_was_found()?;
    ensure!(
        selection.ids.is_empty() || replayed == selected,
        "{} left alone: only failed and dead deliveries can be replayed, \
         and completed ones whose payload was kept",
        selected - replayed
    );
    Ok(())
}

pub async fn discard(
    receivers: &Receivers,
    selection: &Selection,
    is_confirmed: bool,
    as_json: bool,
) -> Result<()> {
    // Everything is listed first, so that nothing that arrives after the count is discarded. Only
    // the entries' numbers are kept, since a backlog can be large.
    let mut pages = selection.pages(receivers);
    let mut selected = 0;
    let mut numbers = Vec::new();
    let mut not_dead = 0;
    while let Some(page) = pages.next(MAX_PAGE).await? {
        selected += page.len() as u64;
        for row in page.iter().filter(|row| can_discard(&row.entry)) {
            numbers.push(row.entry.number);
            if row.entry.state != State::Dead {
                not_dead += 1;
            }
        }
    }
    if not_dead > 0 && !is_confirmed {
        confirm(numbers.len(), not_dead)?;
    }

    let mut discarded = 0;
    for batch in numbers.chunks(BATCH) {
        discarded += receivers.store.discard(batch).await?;
    }

    render::count("discarded", discarded, as_json)?;
    pages.ensure_every_id_was_found()?;
    ensure!(
        selection.ids.is_empty() || discarded == selected,
        "{} left alone: only received, failed and dead deliveries can be discarded",
        selected - discarded
    );
    Ok(())
}

fn can_discard(entry: &Entry) -> bool {
    matches!(entry.state, State::Received | State::Failed | State::Dead)
}

/// Asks for confirmation. Returns an error if there is no terminal or the answer is not yes.
fn confirm(total: usize, not_dead: usize) -> Result<()> {
    let noun = if total == 1 { "delivery" } else { "deliveries" };
    let warning =
        format!("this discards {total} {noun} for good, including {not_dead} that would still run");
    ensure!(
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal(),
        "{warning}; pass --yes to go ahead"
    );

    eprint!("warning: {warning}. Go ahead? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was discarded"
    );
    Ok(())
}
