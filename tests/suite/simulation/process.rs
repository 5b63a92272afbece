//! A simulated process, which can be frozen as by `SIGSTOP`. Its clock keeps running.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};

use tokio::sync::watch;

use crate::support::*;

pub struct Process {
    /// The worker that runs in it, or `None` for the receiver.
    pub worker: Option<usize>,
    /// Each process has its own channel. Tokio wakes the receivers of a shared one in random order.
    pub wakeups: watch::Sender<()>,
    /// While the process is frozen, this holds the tasks that would have run.
    held_tasks: Mutex<Option<Vec<Waker>>>,
}

impl Process {
    pub fn new(worker: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            worker,
            wakeups: watch::Sender::new(()),
            held_tasks: Mutex::new(None),
        })
    }

    /// Runs `future` as a part of this process. It makes no progress while the process is frozen.
    pub async fn run<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            if let Some(held_tasks) = &mut *self.held_tasks.lock().unwrap() {
                held_tasks.push(cx.waker().clone());
                return Poll::Pending;
            }
            future.as_mut().poll(cx)
        })
        .await
    }

    pub fn freeze(&self) {
        *self.held_tasks.lock().unwrap() = Some(Vec::new());
    }

    /// Wakes the tasks in random order, so a handler may run before its worker can cancel it.
    pub fn thaw(&self) {
        let mut held_tasks = self.held_tasks.lock().unwrap().take().unwrap();
        fastrand::shuffle(&mut held_tasks);
        for task in held_tasks {
            task.wake();
        }
    }
}
