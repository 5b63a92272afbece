//! The thread that does all the writing. Writes that queue up during one commit share the next.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use tokio::sync::oneshot;

use super::batch::{self, Write};
use super::database::Database;
use super::error::Result;
use super::session::Mode;
use super::transaction::Transaction;
use crate::error::BoxError;
use crate::store::{StoreError, timed};

const MAX_BATCH: usize = 512;

/// How long a caller waits for the thread, which an application's closure can hold up.
const DEADLINE: Duration = Duration::from_secs(30);

/// How long the application's transactions may follow each other before the next batch has a turn.
const APPLICATION_TURN: Duration = Duration::from_millis(20);

const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(250);

/// How long dropping the last handle waits for the thread to close the database.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle on the thread. Dropping the last one closes the database.
#[derive(Clone)]
pub(super) struct Writer {
    // This must be dropped first, because the thread ends only when its queue closes.
    queue: mpsc::Sender<Request>,
    _exit: Arc<WaitForExit>,
}

enum Request {
    Batched(Box<dyn Write>),
    /// A transaction with the application's statements, which can run only once.
    Isolated(Isolated),
}

type Isolated = Box<dyn FnOnce(&mut Database) + Send>;

impl Writer {
    /// Starts the thread, and waits until it has opened the file.
    pub(super) async fn start(path: PathBuf, mode: Mode) -> Result<Self> {
        let (queue, requests) = mpsc::channel();
        let (report_opened, opened) = oneshot::channel();
        let (is_running, exited) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("webhook-sqlite".to_owned())
            .spawn(move || {
                let _is_running = is_running;
                match Database::open(path, mode) {
                    Ok(database) => {
                        let _ = report_opened.send(Ok(()));
                        serve(database, &requests);
                    }
                    Err(error) => {
                        let _ = report_opened.send(Err(error));
                    }
                }
            })?;
        opened.await.map_err(|_| stopped())??;

        let exit = WaitForExit {
            thread: thread.thread().id(),
            exited: Mutex::new(exited),
        };
        Ok(Self {
            queue,
            _exit: Arc::new(exit),
        })
    }

    /// Runs `operation` in a transaction that others may share, and returns once that is on disk.
    ///
    /// `operation` runs again if the transaction is rolled back because of another.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        operation: impl Fn(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (write, result) = batch::write(operation);
        self.send(Request::Batched(write))?;
        timed(DEADLINE, result.map_err(|_| stopped())).await?
    }

    /// Runs `operation` in a transaction of its own, and returns once that is on disk.
    ///
    /// An error that does not come from `operation` is a [`StoreError`].
    pub(super) async fn write_isolated<T, F>(&self, operation: F) -> Result<T, BoxError>
    where
        T: Send + 'static,
        F: FnOnce(&Transaction<'_>) -> Result<T, BoxError> + Send + 'static,
    {
        let (report_started, started) = oneshot::channel();
        let (reply, result) = oneshot::channel();
        let is_waiting = Arc::new(());
        let caller = Arc::downgrade(&is_waiting);
        self.send(Request::Isolated(Box::new(move |database| {
            if report_started.send(()).is_ok() {
                let _ = reply.send(commit_isolated(database, caller, operation));
            }
        })))?;
        // How long its own statements may take is up to the application.
        timed(DEADLINE, started.map_err(|_| stopped())).await?;
        result.await.map_err(|_| stopped())?
    }

    fn send(&self, request: Request) -> Result<(), StoreError> {
        self.queue.send(request).map_err(|_| stopped())
    }
}

fn serve(mut database: Database, requests: &mpsc::Receiver<Request>) {
    let mut isolated: VecDeque<Isolated> = VecDeque::new();
    let mut maintained_at = Instant::now();
    loop {
        let timeout = if isolated.is_empty() {
            MAINTENANCE_INTERVAL
        } else {
            Duration::ZERO
        };
        let first = match requests.recv_timeout(timeout) {
            Ok(request) => Some(request),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return database.close(),
        };

        let mut writes = Vec::new();
        for request in first.into_iter().chain(requests.try_iter()).take(MAX_BATCH) {
            match request {
                Request::Batched(write) => writes.push(write),
                Request::Isolated(transaction) => isolated.push_back(transaction),
            }
        }
        batch::commit(&mut database, writes);

        let turn_ends = Instant::now() + APPLICATION_TURN;
        while let Some(transaction) = isolated.pop_front() {
            transaction(&mut database);
            if Instant::now() >= turn_ends {
                break;
            }
        }

        if maintained_at.elapsed() >= MAINTENANCE_INTERVAL {
            database.maintain();
            maintained_at = Instant::now();
        }
    }
}

fn commit_isolated<T>(
    database: &mut Database,
    caller: Weak<()>,
    operation: impl FnOnce(&Transaction<'_>) -> Result<T, BoxError>,
) -> Result<T, BoxError> {
    let session = database
        .begin(|| caller.strong_count() > 0)
        .map_err(StoreError::from)?;
    let output = session.run_supervised(caller, |tx| {
        catch_unwind(AssertUnwindSafe(|| operation(tx)))
            .unwrap_or_else(|_| Err(StoreError::message("the transaction panicked").into()))
    })?;
    database.confirm().map_err(StoreError::from)?;
    Ok(output)
}

fn stopped() -> StoreError {
    StoreError::message("the thread that writes to SQLite has stopped")
}

/// Blocks when it is dropped, so that a process does not exit before the database is closed.
struct WaitForExit {
    thread: ThreadId,
    /// Disconnects when the thread ends.
    exited: Mutex<mpsc::Receiver<()>>,
}

impl Drop for WaitForExit {
    fn drop(&mut self) {
        // An application's closure can own the last handle, and is dropped on the thread itself.
        if thread::current().id() != self.thread
            && let Ok(exited) = self.exited.get_mut()
        {
            let _ = exited.recv_timeout(CLOSE_TIMEOUT);
        }
    }
}
