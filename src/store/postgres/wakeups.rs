//! Wakes workers in other processes with LISTEN and NOTIFY. They poll as well, so a lost message only costs time.

use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_postgres::AsyncMessage;

use super::database::Database;
use super::url::Target;
use crate::error::{BoxError, one_line};
use crate::store::{STORE_TIMEOUT, timed};

pub(super) struct Wakeups {
    local: watch::Sender<()>,
    /// Holds one message at most, so a burst of deliveries makes one NOTIFY.
    to_others: mpsc::Sender<()>,
    listen_at: Option<Target>,
    listening: Once,
    /// Dropped with the store, which ends the listener.
    alive: watch::Sender<()>,
}

impl Wakeups {
    pub(super) fn start(database: Database, listen_at: Option<Target>) -> Arc<Self> {
        let (to_others, mut asked) = mpsc::channel(1);
        // Outside the insert's transaction: NOTIFY takes a lock that lets only one commit go at a time.
        tokio::spawn(async move {
            while asked.recv().await.is_some() {
                timed(STORE_TIMEOUT, database.rows("NOTIFY tower_webhook", &[]))
                    .await
                    .ok();
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
        Arc::new(Self {
            local: watch::Sender::new(()),
            to_others,
            listen_at,
            listening: Once::new(),
            alive: watch::Sender::new(()),
        })
    }

    pub(super) fn announce(&self) {
        self.local.send_replace(());
        self.to_others.try_send(()).ok();
    }

    /// Only a process with a worker needs the listener's connection.
    pub(super) fn subscribe(&self) -> watch::Receiver<()> {
        if let Some(target) = &self.listen_at {
            self.listening.call_once(|| {
                let (target, local, mut alive) =
                    (target.clone(), self.local.clone(), self.alive.subscribe());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = alive.changed() => {}
                        () = keep_listening(&target, &local) => {}
                    }
                });
            });
        }
        self.local.subscribe()
    }
}

async fn keep_listening(target: &Target, local: &watch::Sender<()>) {
    loop {
        if let Err(error) = listen(target, local).await {
            tracing::debug!(
                error = one_line(&*error),
                "not listening for wake-ups; polling stands in"
            );
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn listen(target: &Target, local: &watch::Sender<()>) -> Result<(), BoxError> {
    let (client, mut connection) = target.config.connect(target.tls.clone()).await?;
    let relay = async {
        while let Some(message) = std::future::poll_fn(|cx| connection.poll_message(cx))
            .await
            .transpose()?
        {
            local.send_if_modified(|()| matches!(message, AsyncMessage::Notification(_)));
        }
        Ok(())
    };
    tokio::try_join!(client.batch_execute("LISTEN tower_webhook"), relay)?;
    Ok(())
}
