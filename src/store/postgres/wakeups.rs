//! Wakes workers in other processes with LISTEN and NOTIFY.
//!
//! Workers poll as well, so a lost notification only costs time.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_postgres::AsyncMessage;

use super::database::Database;
use super::target::Target;
use crate::error::{BoxError, one_line};
use crate::store::{STORE_TIMEOUT, timed};

const PAUSE_BETWEEN_NOTIFICATIONS: Duration = Duration::from_millis(10);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Wakeups {
    /// Wakes this process's workers.
    local: watch::Sender<()>,
    /// Asks for a NOTIFY. It holds one request at most, so a burst of deliveries causes few.
    notify_requests: mpsc::Sender<()>,
    listen_target: Option<Target>,
    /// Started by the first subscriber, since only a process with a worker needs the connection.
    listener: OnceLock<JoinHandle<()>>,
}

impl Wakeups {
    pub(super) fn start(database: Database, listen_target: Option<Target>) -> Arc<Self> {
        let (notify_requests, requests) = mpsc::channel(1);
        tokio::spawn(notify_on_request(database, requests));
        Arc::new(Self {
            local: watch::Sender::new(()),
            notify_requests,
            listen_target,
            listener: OnceLock::new(),
        })
    }

    /// Tells the workers of every process that there may be new work.
    pub(super) fn announce(&self) {
        self.local.send_replace(());
        let _ = self.notify_requests.try_send(());
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<()> {
        if let Some(target) = &self.listen_target {
            self.listener
                .get_or_init(|| tokio::spawn(keep_listening(target.clone(), self.local.clone())));
        }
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
async fn notify_on_request(database: Database, mut requests: mpsc::Receiver<()>) {
    while requests.recv().await.is_some() {
        let _ = timed(STORE_TIMEOUT, database.query("NOTIFY tower_webhook", &[])).await;
        tokio::time::sleep(PAUSE_BETWEEN_NOTIFICATIONS).await;
    }
}

async fn keep_listening(target: Target, local: watch::Sender<()>) {
    loop {
        if let Err(error) = listen(&target, &local).await {
            tracing::debug!(
                error = one_line(&*error),
                "cannot listen for new deliveries; workers will find them by polling"
            );
        }
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

/// Passes notifications on to `local` until the connection ends.
async fn listen(target: &Target, local: &watch::Sender<()>) -> Result<(), BoxError> {
    let (client, mut connection) = target.connect().await?;
    let relay = async {
        while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(_) = message? {
                local.send_replace(());
            }
        }
        Ok(())
    };
    // The statement makes progress only while the connection is polled.
    tokio::try_join!(client.batch_execute("LISTEN tower_webhook"), relay)?;
    Ok(())
}
