//! Selects the deliveries that a subcommand works on, across the receivers in a store.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use tower_webhook::Inbox;
use tower_webhook::store::{Entry, Filter, InboxStore, State};

use crate::stores::unknown_receiver;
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
    after: Option<Position>,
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
        let sources = receivers.inboxes.iter().map(|inbox| Source {
            inbox,
            filter: filter.clone(),
            fetched: VecDeque::new(),
            is_exhausted: false,
        });
        Pages {
            receivers,
            sources: sources.collect(),
            last: self.after,
            unseen_ids: self.ids.iter().cloned().collect(),
        }
    }
}

/// The receivers that a subcommand covers.
pub struct Receivers {
    pub store: Arc<dyn InboxStore>,
    pub inboxes: Vec<Inbox>,
    /// Set if a variable chose the receiver, which the user may not be aware of.
    note: Option<String>,
}

impl Receivers {
    /// Covers the receiver that is named, or else all in the store.
    pub async fn open(store: Arc<dyn InboxStore>, name: Option<String>) -> Result<Self> {
        let mut names = store.receivers().await?;
        let mut note = None;
        if let Some(name) = name {
            if !environment::is_on_command_line("name") {
                let name = printable(&name);
                let text = format!("WEBHOOK_NAME limits this command to the receiver `{name}`");
                eprintln!("note: {text}");
                note = Some(text);
            }
            if names.is_empty() {
                // No receiver is known before its first delivery, and every name gives this answer.
                eprintln!("note: {}", unknown_receiver(&name, &names));
            } else if !names.contains(&name) {
                bail!(unknown_receiver(&name, &names));
            }
            names = vec![name];
        }
        let inboxes = names
            .into_iter()
            .map(|name| Inbox::try_new(name, store.clone()))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            store,
            inboxes,
            note,
        })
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
    sources: Vec<Source<'a>>,
    /// The position of the last entry that was returned.
    last: Option<Position>,
    unseen_ids: BTreeSet<String>,
}

impl<'a> Pages<'a> {
    /// Returns up to `limit` more entries, or `None` if there are no more.
    pub async fn next(&mut self, limit: usize) -> Result<Option<Vec<Row<'a>>>> {
        let mut page = Vec::new();
        while page.len() < limit
            && let Some(row) = self.next_row(limit).await?
        {
            self.last = Some(position(&row.entry));
            self.unseen_ids.remove(&row.entry.summary.id);
            page.push(row);
        }
        if page.is_empty() {
            return Ok(None);
        }
        Ok(Some(page))
    }

    async fn next_row(&mut self, fetch_size: usize) -> Result<Option<Row<'a>>> {
        for source in &mut self.sources {
            source.fetch_if_empty(fetch_size).await?;
        }
        self.sources.retain(|source| !source.fetched.is_empty());
        let oldest = self
            .sources
            .iter_mut()
            .min_by_key(|source| source.fetched.front().map(position));
        Ok(oldest.and_then(Source::pop))
    }

    /// The value of `--after` that continues where the last page ended.
    pub fn cursor(&self) -> Option<String> {
        let (time, number) = self.last?;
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

/// One receiver's selected entries. Each has its own cursor, so that no entry is fetched twice and
/// a receiver without matches is searched only once.
struct Source<'a> {
    inbox: &'a Inbox,
    filter: Filter,
    fetched: VecDeque<Entry>,
    is_exhausted: bool,
}

impl<'a> Source<'a> {
    async fn fetch_if_empty(&mut self, limit: usize) -> Result<()> {
        if !self.fetched.is_empty() || self.is_exhausted {
            return Ok(());
        }
        let filter = self.filter.clone().limit(limit.try_into()?);
        self.fetched = self.inbox.list(&filter).await?.into();
        self.is_exhausted = self.fetched.len() < limit;
        self.filter.after = self.fetched.back().map(position);
        Ok(())
    }

    fn pop(&mut self) -> Option<Row<'a>> {
        Some(Row {
            inbox: self.inbox,
            entry: self.fetched.pop_front()?,
        })
    }
}

/// An entry's place in a list: when it was received, and its number.
type Position = (SystemTime, i64);

fn position(entry: &Entry) -> Position {
    (entry.received_at, entry.number)
}

fn parse_cursor(text: &str) -> Result<Position> {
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
