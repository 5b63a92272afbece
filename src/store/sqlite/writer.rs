//! The one thread that writes. Whatever queues up during a commit shares the next one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::SystemTime;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::file;
use crate::error::BoxError;
use crate::store::StoreError;
use crate::store::sql::epoch_micros;

#[derive(Clone)]
pub(super) struct Writer(mpsc::Sender<Box<dyn Job>>);

/// An open write transaction, and the store's time for one step in it.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) connection: &'a Connection,
    pub(super) now: i64,
}

/// Whether a step may share its transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Company {
    Shared,
    /// A user's statements, whose failure must not undo anyone else's.
    Alone,
}

const LARGEST_BATCH: usize = 512;

impl Writer {
    pub(super) async fn start(path: PathBuf) -> Result<Self, BoxError> {
        let ((jobs, queue), (opened, open_result)) = (mpsc::channel(), oneshot::channel());
        let work = move || match file::create(&path).and_then(|()| Open::new(&path)) {
            Ok(open) => {
                opened.send(Ok(())).ok();
                serve(&path, open, &queue);
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        std::thread::Builder::new()
            .name("webhook-sqlite".to_owned())
            .spawn(work)?;
        open_result.await?.map(|()| Self(jobs))
    }

    /// Runs `step` in a transaction, and returns once that is on disk.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        company: Company,
        step: impl FnOnce(Step<'_>) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        let (reply, answer) = oneshot::channel();
        self.0
            .send(Box::new(Pending {
                company,
                step: Some(step),
                output: None,
                reply,
            }))
            .map_err(|_| "the writer has stopped")?;
        answer.await?
    }
}

trait Job: Send {
    fn company(&self) -> Company;
    fn run(&mut self, step: Step<'_>) -> Result<(), BoxError>;
    fn answer(self: Box<Self>, committed: Result<(), BoxError>);
}

struct Pending<F, T> {
    company: Company,
    step: Option<F>,
    output: Option<T>,
    reply: oneshot::Sender<Result<T, BoxError>>,
}

impl<T: Send, F: FnOnce(Step<'_>) -> Result<T, BoxError> + Send> Job for Pending<F, T> {
    fn company(&self) -> Company {
        self.company
    }

    fn run(&mut self, step: Step<'_>) -> Result<(), BoxError> {
        // A caller that has timed out has been told that nothing is promised.
        if let Some(run) = self.step.take().filter(|_| !self.reply.is_closed()) {
            self.output = Some(
                catch_unwind(AssertUnwindSafe(|| run(step)))
                    .map_err(|_| "the transaction panicked")??,
            );
        }
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), BoxError>) {
        let Self { reply, output, .. } = *self;
        reply
            .send(committed.and_then(|()| output.ok_or_else(|| "abandoned".into())))
            .ok();
    }
}

fn serve(path: &Path, open: Open, queue: &mpsc::Receiver<Box<dyn Job>>) {
    let mut open = Some(open);
    while let Ok(first) = queue.recv() {
        let jobs = std::iter::once(first)
            .chain(queue.try_iter())
            .take(LARGEST_BATCH);
        let (shared, alone): (Vec<_>, Vec<_>) =
            jobs.partition(|job| job.company() == Company::Shared);
        for mut batch in std::iter::once(shared).chain(alone.into_iter().map(|job| vec![job])) {
            let Some(company) = batch.first().map(|job| job.company()) else {
                continue;
            };
            let committed = match &mut open {
                Some(open) => open.commit(path, &mut batch),
                closed => Open::new(path)
                    .and_then(|reopened| closed.insert(reopened).commit(path, &mut batch)),
            };
            match committed {
                Ok(()) => batch.into_iter().for_each(|job| job.answer(Ok(()))),
                Err(error) if company == Company::Alone => batch.remove(0).answer(Err(error)),
                Err(error) => {
                    // A fresh connection notices a file that has been repaired or restored.
                    open.take_if(|_| !error.downcast_ref().is_some_and(file::is_busy));
                    let error = StoreError::new(error);
                    batch
                        .into_iter()
                        .for_each(|job| job.answer(Err(error.clone().into())));
                }
            }
        }
    }
}

struct Open {
    connection: Connection,
    file: Option<u64>,
}

impl Open {
    fn new(path: &Path) -> Result<Self, BoxError> {
        Ok(Self {
            connection: file::connect_for_writing(path)?,
            file: file::identity(path),
        })
    }

    fn commit(&self, path: &Path, batch: &mut [Box<dyn Job>]) -> Result<(), BoxError> {
        // SQLite would go on committing to a file that no restart can find.
        if file::identity(path) != self.file {
            return Err("the database file has been moved or deleted".into());
        }
        let connection = &self.connection;
        let execute = |statement: &str| connection.prepare_cached(statement)?.execute([]).map(drop);
        execute("BEGIN IMMEDIATE")?;
        let ran = batch.iter_mut().try_for_each(|job| {
            job.run(Step {
                connection,
                now: epoch_micros(SystemTime::now()),
            })
        });
        let committed = ran.and_then(|()| Ok(execute("COMMIT")?));
        if !connection.is_autocommit() {
            execute("ROLLBACK")?;
        }
        committed
    }
}

impl Step<'_> {
    pub(super) fn execute(
        self,
        statement: &str,
        parameters: impl rusqlite::Params,
    ) -> rusqlite::Result<usize> {
        self.connection
            .prepare_cached(statement)?
            .execute(parameters)
    }

    pub(super) fn row<T>(
        self,
        statement: &str,
        parameters: impl rusqlite::Params,
        read: impl FnOnce(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        self.connection
            .prepare_cached(statement)?
            .query_row(parameters, read)
    }
}
