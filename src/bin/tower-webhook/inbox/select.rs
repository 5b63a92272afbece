//! Which entries a subcommand is about, across the receivers in a store.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use tower_webhook::Inbox;
use tower_webhook::store::{Entry, Filter, State};

#[derive(clap::Args)]
pub struct Selection {
    /// Delivery ids
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Only this state: received, processing, failed, dead, completed or discarded
    #[arg(long)]
    pub state: Option<State>,
    /// Only this event, or event.action
    #[arg(long)]
    event: Option<String>,
    /// Only this repository, by name or id
    #[arg(long, alias = "repository")]
    repo: Option<String>,
    /// Only those signed with the secret of this label
    #[arg(long, value_name = "LABEL")]
    secret_label: Option<String>,
    /// Only those received since then: an age such as 2h, or a UTC time such as 2027-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<SystemTime>,
    /// Only those received before then
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<SystemTime>,
    /// Only those after the cursor that a list ended with
    #[arg(long, value_name = "CURSOR", value_parser = cursor)]
    after: Option<(SystemTime, i64)>,
}

impl Selection {
    pub fn pages<'a>(&self, inboxes: &'a [Inbox]) -> Pages<'a> {
        let mut filter = Filter::new();
        (filter.state, filter.until, filter.after) = (self.state, self.until, self.after);
        (filter.event, filter.repository, filter.secret_label) = (
            self.event.clone(),
            self.repo.clone(),
            self.secret_label.clone(),
        );
        filter.ids = (!self.ids.is_empty()).then(|| self.ids.clone());
        Pages {
            inboxes,
            filter: self.since.into_iter().fold(filter, Filter::since),
            unseen_ids: self.ids.iter().cloned().collect(),
            is_done: false,
        }
    }
}

pub struct Pages<'a> {
    inboxes: &'a [Inbox],
    filter: Filter,
    unseen_ids: BTreeSet<String>,
    is_done: bool,
}

impl<'a> Pages<'a> {
    /// The next entries of all the receivers, oldest first.
    pub async fn next(&mut self, limit: usize) -> Result<Option<Vec<(&'a Inbox, Entry)>>> {
        let (filter, mut page) = (self.filter.clone().limit(limit.try_into()?), Vec::new());
        for inbox in self.inboxes.iter().filter(|_| !self.is_done) {
            page.extend(
                inbox
                    .list(&filter)
                    .await?
                    .into_iter()
                    .map(|entry| (inbox, entry)),
            );
        }
        page.sort_by_key(|(_, entry)| (entry.received_at, entry.number));
        page.truncate(limit);
        self.is_done = page.len() < limit;
        for (_, entry) in &page {
            self.unseen_ids.remove(&entry.summary.id);
        }
        let Some((_, last)) = page.last() else {
            return Ok(None);
        };
        self.filter = filter.after(last);
        Ok(Some(page))
    }

    pub fn cursor(&self) -> Option<String> {
        let (time, number) = self.filter.after?;
        Some(format!(
            "{}-{number}",
            time.duration_since(UNIX_EPOCH).ok()?.as_micros()
        ))
    }

    pub fn ensure_every_id_was_found(self) -> Result<()> {
        ensure!(
            self.unseen_ids.is_empty(),
            "no such delivery: {}",
            Vec::from_iter(self.unseen_ids).join(", ")
        );
        Ok(())
    }
}

fn cursor(text: &str) -> Result<(SystemTime, i64)> {
    let (micros, number) = text.split_once('-').context("this is no cursor")?;
    Ok((
        UNIX_EPOCH + Duration::from_micros(micros.parse()?),
        number.parse()?,
    ))
}

fn time(text: &str) -> Result<SystemTime> {
    let ago = humantime::parse_duration(text)
        .ok()
        .and_then(|age| SystemTime::now().checked_sub(age));
    let at = || {
        humantime::parse_rfc3339_weak(text)
            .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text} 00:00:00")))
            .ok()
    };
    ago.or_else(at)
        .context("write an age such as 2h, or a UTC date or time such as 2027-01-31T12:00:00Z")
}
