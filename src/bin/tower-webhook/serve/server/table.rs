//! The open connections. When there is no room for another, the one that has kept the server
//! waiting longest is closed.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, timeout};

use super::activity::Activity;

/// The most requests that may be open on connections that have never carried a signed delivery.
/// Only HTTP/2 can exceed it.
const MAX_UNPROVEN_REQUESTS: u32 = 1024;

/// A connection is not closed for another until it has been silent this long, so a sender on a
/// slow network keeps its place. New connections wait in the listener's backlog meanwhile.
const MIN_SILENCE: Duration = Duration::from_secs(1);

/// If an upload has waited for memory this long, one that joins the queue is unlikely to be in time.
const STUCK_PAUSE: Duration = Duration::from_secs(7);

const RECHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Table {
    capacity: usize,
    free: Arc<Semaphore>,
    open: Mutex<Open>,
    is_stopping: watch::Sender<bool>,
}

#[derive(Default)]
struct Open {
    connections: Connections,
    next_id: u64,
}

type Connections = HashMap<u64, Arc<Activity>>;

impl Table {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            free: Arc::new(Semaphore::new(capacity)),
            open: Mutex::default(),
            is_stopping: watch::Sender::new(false),
        })
    }

    /// Makes room for a new connection.
    pub(super) async fn admit(self: &Arc<Self>) -> Slot {
        let permit = loop {
            if self.free.available_permits() == 0 {
                make_room(&mut self.lock().connections);
            }
            let permit = timeout(RECHECK_INTERVAL, self.free.clone().acquire_owned()).await;
            if let Ok(Ok(permit)) = permit {
                break permit;
            }
        };
        let activity = Activity::new();
        let mut open = self.lock();
        let id = open.next_id;
        open.next_id += 1;
        open.connections.insert(id, activity.clone());
        Slot {
            table: self.clone(),
            id,
            activity,
            _permit: permit,
        }
    }

    pub(super) fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    /// Waits until every connection has closed.
    pub(super) async fn empty(&self) {
        let _all = self.free.acquire_many(self.capacity as u32).await;
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection's place in the table, which is freed when this is dropped.
pub(super) struct Slot {
    table: Arc<Table>,
    id: u64,
    pub(super) activity: Arc<Activity>,
    _permit: OwnedSemaphorePermit,
}

impl Slot {
    /// Call this when a request begins. If too many are open, it closes the connection that has
    /// the most of them, unless that has carried a signed delivery.
    pub(super) fn limit_requests(&self) {
        // Looking at every connection is slow, so it is done only for every second stream.
        let own = self.activity.unproven_requests();
        if own == 0 || !own.is_multiple_of(2) {
            return;
        }
        let connections = &mut self.table.lock().connections;
        let mut total = 0;
        let mut busiest = None;
        for (&id, activity) in connections.iter() {
            let requests = activity.unproven_requests();
            total += requests;
            busiest = busiest.max(Some((requests, Reverse(id))));
        }
        if total > MAX_UNPROVEN_REQUESTS
            && let Some((_, Reverse(id))) = busiest
        {
            close(connections, id);
        }
    }

    /// Whether the connection may stay open for another request. While the table is nearly full it
    /// may not, or cheap requests could hold every place for ever.
    pub(super) fn may_keep_alive(&self) -> bool {
        let is_crowded = self.table.free.available_permits() <= self.table.capacity / 8;
        !is_crowded && !*self.table.is_stopping.borrow()
    }

    pub(super) async fn server_stopping(&self) {
        let mut is_stopping = self.table.is_stopping.subscribe();
        // The sender is in the table, which this slot keeps alive.
        let _ = is_stopping.wait_for(|&is_stopping| is_stopping).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.table.lock().connections.remove(&self.id);
    }
}

/// Returns the connection that has kept the server waiting longest, if that is at least
/// [`MIN_SILENCE`]. One that has carried a signed delivery is chosen only if there is no other.
fn most_silent(connections: &Connections) -> Option<u64> {
    let now = Instant::now();
    let mut candidates = Vec::new();
    for (&id, activity) in connections {
        if let Some(since) = activity.silent_since()
            && now - since >= MIN_SILENCE
        {
            candidates.push((activity.has_delivered(), since, id));
        }
    }
    candidates.into_iter().min().map(|(_, _, id)| id)
}

/// Returns the newest connection that waits for memory, if nearly all of them do and that queue
/// hardly moves. A small delivery would not have to wait, but it needs a place in the table first.
fn last_in_stuck_queue(connections: &Connections) -> Option<u64> {
    let mut paused = Vec::new();
    let mut longest_pause = Duration::ZERO;
    for (&id, activity) in connections {
        if let Some(pause) = activity.paused_for() {
            paused.push(id);
            longest_pause = longest_pause.max(pause);
        }
    }
    if paused.len() <= connections.len() / 8 * 7 || longest_pause < STUCK_PAUSE {
        return None;
    }
    paused.into_iter().max()
}

/// Closes a connection, if one can be spared.
fn make_room(connections: &mut Connections) {
    if let Some(id) = last_in_stuck_queue(connections).or_else(|| most_silent(connections)) {
        close(connections, id);
    }
}

fn close(connections: &mut Connections, id: u64) {
    if let Some(activity) = connections.remove(&id) {
        activity.close();
    }
}
