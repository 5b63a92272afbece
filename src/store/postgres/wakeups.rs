//! Wakes workers in other processes with LISTEN and NOTIFY.
//!
//! Workers poll as well, so a lost notification only costs time.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::database::Database;
use super::driver::{Driver, from_own_settings};
use crate::store::{STORE_TIMEOUT, StoreError, timed};

const PAUSE_BETWEEN_NOTIFICATIONS: Duration = Duration::from_millis(10);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// After this long without a notification, the listener checks that its server still answers.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

pub(super) struct Wakeups {
    /// Wakes this process's workers.
    local: watch::Sender<()>,
    /// Asks for a NOTIFY. It holds one request at most, so a burst of deliveries causes few.
    notify_requests: mpsc::Sender<()>,
    database: Arc<Database>,
    /// Started by the first subscriber, since only a process with a worker needs the connection.
    listener: OnceLock<JoinHandle<()>>,
}

impl Wakeups {
    pub(super) fn start(database: Arc<Database>) -> Arc<Self> {
        let (notify_requests, requests) = mpsc::channel(1);
        tokio::spawn(notify_on_request(database.clone(), requests));
        Arc::new(Self {
            local: watch::Sender::new(()),
            notify_requests,
            database,
            listener: OnceLock::new(),
        })
    }

    /// Tells the workers of every process that there may be new work.
    pub(super) fn announce(&self) {
        self.local.send_replace(());
        let _ = self.notify_requests.try_send(());
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<()> {
        self.listener.get_or_init(|| {
            tokio::spawn(keep_listening(self.database.clone(), self.local.clone()))
        });
        self.local.subscribe()
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        if let Some(listener) = self.listener.get() {
            listener.abort();
        }
    }
}

/// NOTIFY takes a lock that lets only one commit through at a time, so it runs here rather than in
/// the transaction that stores a delivery.
async fn notify_on_request(database: Arc<Database>, mut requests: mpsc::Receiver<()>) {
    while requests.recv().await.is_some() {
        let _ = database
            .call("SELECT tower_webhook.announce($1)", Vec::new())
            .await;
        sleep(PAUSE_BETWEEN_NOTIFICATIONS).await;
    }
}

async fn keep_listening(database: Arc<Database>, local: watch::Sender<()>) {
    while let Err(error) = listen(&*database.connections.driver, &local).await {
        tracing::debug!(
            error = error.to_string(),
            "cannot listen for new deliveries; workers will find them by polling"
        );
        sleep(RECONNECT_DELAY).await;
    }
}

/// Passes notifications on to `local` until the connection fails. Returns `Ok` if listening is not
/// possible at all.
async fn listen(driver: &dyn Driver, local: &watch::Sender<()>) -> Result<(), StoreError> {
    let Some(mut listener) = timed(STORE_TIMEOUT, driver.listener()).await? else {
        return Ok(());
    };
    // Behind a pooler, LISTEN would stick to a session that other clients go on to use.
    let is_direct = listener.run(concat!(
        "SELECT name ",
        from_own_settings!("'application_name'")
    ));
    if !timed(STORE_TIMEOUT, is_direct).await? {
        return Ok(());
    }
    loop {
        // Repeating this changes nothing, so it also serves as the check.
        timed(STORE_TIMEOUT, listener.run("LISTEN tower_webhook")).await?;
        while let Ok(notified) = timeout(LONGEST_SILENCE, listener.notified()).await {
            notified?;
            local.send_replace(());
        }
    }
}
