//! Selects the deliveries that a subcommand works on, across the receivers in a store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use tower_webhook::Inbox;
use tower_webhook::store::{Entry, Filter, InboxStore, State};

use crate::{environment, printable};

/// The most entries that are asked of a store at once.
pub const MAX_PAGE: usize = 1000;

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
    /// Only those signed with the secret that has this label
    #[arg(long, value_name = "LABEL")]
    secret_label: Option<String>,
    /// Only those received since this time: an age such as 2h, or a UTC time such as
    /// 2027-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Only those received before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
    /// Only those after the cursor that a list ended with
    #[arg(long, value_name = "CURSOR", value_parser = parse_cursor)]
    after: Option<(SystemTime, i64)>,
}

impl Selection {
    pub fn pages<'a>(&self, receivers: &'a Receivers) -> Pages<'a> {
        let mut filter = Filter::new();
        filter.state = self.state;
        filter.event = self.event.clone();
        filter.repository = self.repo.clone();
        filter.secret_label = self.secret_label.clone();
        filter.until = self.until;
        filter.after = self.after;
        if let Some(since) = self.since {
            filter = filter.since(since);
        }
        if !self.ids.is_empty() {
            filter = filter.ids(&self.ids);
        }
        Pages {
            receivers,
            filter,
            unseen_ids: self.ids.iter().cloned().collect(),
            is_done: false,
        }
    }
}

/// The receivers that a subcommand covers.
pub struct Receivers {
    pub inboxes: Vec<Inbox>,
    /// Set if a variable chose the receiver, which the user may not be aware of.
    note: Option<String>,
}

impl Receivers {
    /// Covers the receiver that is named, or else all in the store.
    pub async fn open(store: Arc<dyn InboxStore>, name: Option<String>) -> Result<Self> {
        let mut note = None;
        if let Some(name) = &name
            && !environment::is_on_command_line("name")
        {
            let name = printable(name);
            let text = format!("WEBHOOK_NAME limits this command to the receiver `{name}`");
            eprintln!("note: {text}");
            note = Some(text);
        }
        let names = match name {
            Some(name) => vec![name],
            None => store.receivers().await?,
        };
        let inboxes = names
            .into_iter()
            .map(|name| Inbox::try_new(name, store.clone()))
            .collect::<Result<_, _>>()?;
        Ok(Self { inboxes, note })
    }
}

/// An entry, and the inbox that holds it.
pub struct Row<'a> {
    pub inbox: &'a Inbox,
    pub entry: Entry,
}

/// The selected entries of all the receivers, oldest first.
pub struct Pages<'a> {
    receivers: &'a Receivers,
    filter: Filter,
    unseen_ids: BTreeSet<String>,
    is_done: bool,
}

impl<'a> Pages<'a> {
    /// Returns up to `limit` more entries, or `None` if there are no more.
    pub async fn next(&mut self, limit: usize) -> Result<Option<Vec<Row<'a>>>> {
        if self.is_done {
            return Ok(None);
        }
        let filter = self.filter.clone().limit(limit.try_into()?);
        let mut page = Vec::new();
        for inbox in &self.receivers.inboxes {
            let entries = inbox.list(&filter).await?;
            page.extend(entries.into_iter().map(|entry| Row { inbox, entry }));
        }
        page.sort_by_key(|row| (row.entry.received_at, row.entry.number));
        page.truncate(limit);

        self.is_done = page.len() < limit;
        for row in &page {
            self.unseen_ids.remove(&row.entry.summary.id);
        }
        let Some(last) = page.last() else {
            return Ok(None);
        };
        self.filter = filter.after(&last.entry);
        Ok(Some(page))
    }

    /// The value of `--after` that continues where the last page ended.
    pub fn cursor(&self) -> Option<String> {
        let (time, number) = self.filter.after?;
        let micros = time.duration_since(UNIX_EPOCH).ok()?.as_micros();
        Some(format!("{micros}-{number}"))
    }

    pub fn ensure_every_id_was_found(self) -> Result<()> {
        if self.unseen_ids.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(self.unseen_ids).join(", ");
        match &self.receivers.note {
            Some(note) => bail!("no such delivery: {ids} ({note})"),
            None => bail!("no such delivery: {ids}"),
        }
    }
}

fn parse_cursor(text: &str) -> Result<(SystemTime, i64)> {
    let (micros, number) = text
        .split_once('-')
        .context("pass the cursor that `inbox list` printed")?;
    let time = UNIX_EPOCH + Duration::from_micros(micros.parse()?);
    Ok((time, number.parse()?))
}

fn parse_time(text: &str) -> Result<SystemTime> {
    if let Ok(age) = humantime::parse_duration(text) {
        return SystemTime::now()
            .checked_sub(age)
            .context("that age is too large");
    }
    humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text} 00:00:00")))
        .context("write an age such as 2h, or a UTC date or time such as 2027-01-31T12:00:00Z")
}
