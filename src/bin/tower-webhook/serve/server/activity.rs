//! Tells a connection that is waiting for its peer from one that is waiting for the server.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

/// A body that trickles counts as silent once it has gone this long without this many bytes.
const TRICKLE_TIME: Duration = Duration::from_secs(2);
const PROGRESS_BYTES: usize = 32 << 10;

/// A body that is unread for less than this is just waiting for the processor.
const MIN_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Activity {
    state: Mutex<State>,
    close: Notify,
}

struct State {
    /// When the connection opened, a request began or ended, or a body last made progress.
    last_progress: Instant,
    has_had_request: bool,
    /// Whether it has carried a delivery that was signed.
    has_delivered: bool,
    /// Requests that have no response yet.
    open_requests: u32,
    /// Bodies for which the server is waiting on the peer.
    awaited_bodies: u32,
    /// Bodies that the server has not finished with.
    open_bodies: u32,
}

impl Activity {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                last_progress: Instant::now(),
                has_had_request: false,
                has_delivered: false,
                open_requests: 0,
                awaited_bodies: 0,
                open_bodies: 0,
            }),
            close: Notify::new(),
        })
    }

    /// Counts a request as open until the guard is dropped, and watches its body.
    pub(super) fn begin_request(self: &Arc<Self>, body: Incoming) -> (OpenRequest, RequestBody) {
        let mut state = self.lock();
        state.last_progress = Instant::now();
        state.has_had_request = true;
        state.open_requests += 1;
        state.open_bodies += 1;
        let body = RequestBody {
            inner: body,
            activity: self.clone(),
            unread_since: Some(state.last_progress),
            progress_at: state.last_progress,
            bytes_since_progress: 0,
        };
        (OpenRequest(self.clone()), body)
    }

    /// Since when the server has been waiting for the peer. `None` while it owes an answer.
    pub(super) fn silent_since(&self) -> Option<Instant> {
        let state = self.lock();
        (state.open_requests <= state.awaited_bodies).then_some(state.last_progress)
    }

    /// For how long the server has not read an open body, as when that waits for memory.
    pub(super) fn paused_for(&self) -> Option<Duration> {
        let state = self.lock();
        let pause = state.last_progress.elapsed();
        (state.open_bodies > state.awaited_bodies && pause >= MIN_PAUSE).then_some(pause)
    }

    pub(super) fn set_has_delivered(&self) {
        self.lock().has_delivered = true;
    }

    /// Its open requests, or zero if it has carried a signed delivery.
    pub(super) fn unproven_requests(&self) -> u32 {
        let state = self.lock();
        if state.has_delivered {
            0
        } else {
            state.open_requests
        }
    }

    pub(super) fn has_delivered(&self) -> bool {
        self.lock().has_delivered
    }

    pub(super) fn has_had_request(&self) -> bool {
        self.lock().has_had_request
    }

    /// Waits until the connection has had no open request for `limit`. That covers a peer that is
    /// silent, one that never finishes a head, and one that does not read its response.
    pub(super) async fn idle_for(&self, limit: Duration) {
        loop {
            let idle = {
                let state = self.lock();
                match state.open_requests {
                    0 => state.last_progress.elapsed(),
                    _ => Duration::ZERO,
                }
            };
            if idle >= limit {
                return;
            }
            sleep(limit - idle).await;
        }
    }

    pub(super) fn close(&self) {
        self.close.notify_one();
    }

    /// Waits until [`close`](Self::close) is called.
    pub(super) async fn closed(&self) {
        self.close.notified().await;
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct OpenRequest(Arc<Activity>);

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.open_requests -= 1;
        state.last_progress = Instant::now();
    }
}

/// A request's body, which reports its progress to the connection.
pub struct RequestBody {
    inner: Incoming,
    activity: Arc<Activity>,
    /// Since when it has been the server's turn to read. `None` while it waits for the peer.
    unread_since: Option<Instant>,
    /// When it began, or last added up to [`PROGRESS_BYTES`].
    progress_at: Instant,
    bytes_since_progress: usize,
}

impl RequestBody {
    fn set_awaited(&mut self, is_awaited: bool) {
        match self.unread_since {
            Some(unread_since) if is_awaited => {
                let now = Instant::now();
                let mut state = self.activity.lock();
                state.awaited_bodies += 1;
                // The time for which the server did not read is not the peer's silence.
                state.last_progress = now.min(state.last_progress + (now - unread_since));
                self.progress_at += now - unread_since;
                self.unread_since = None;
            }
            None if !is_awaited => {
                self.activity.lock().awaited_bodies -= 1;
                self.unread_since = Some(Instant::now());
            }
            _ => {}
        }
    }

    fn count(&mut self, bytes: usize) {
        let now = Instant::now();
        self.bytes_since_progress += bytes;
        if self.bytes_since_progress >= PROGRESS_BYTES {
            self.bytes_since_progress = 0;
            self.progress_at = now;
        }
        let credited = now.min(self.progress_at + TRICKLE_TIME);
        let mut state = self.activity.lock();
        state.last_progress = state.last_progress.max(credited);
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let poll = Pin::new(&mut self.inner).poll_frame(cx);
        self.set_awaited(poll.is_pending());
        if let Poll::Ready(Some(Ok(frame))) = &poll
            && let Some(data) = frame.data_ref()
            && !self.inner.is_end_stream()
        {
            self.count(data.len());
        }
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let mut state = self.activity.lock();
        state.open_bodies -= 1;
        if self.unread_since.is_none() {
            state.awaited_bodies -= 1;
        }
    }
}
