//! Lets a sender that is still uploading see its refusal.
//!
//! An HTTP/1 server closes the connection when a body is dropped unread. A client that writes its
//! whole request before it reads, such as Python's urllib, then sees only a broken pipe.

use std::pin::pin;
use std::time::Duration;

use http::Version;
use http::header::EXPECT;
use http::request::Parts;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::response::{Outcome, Refusal};

/// Anyone can cause a refusal, so only this many bodies are discarded at once, and briefly.
static SLOTS: Semaphore = Semaphore::const_new(128);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(10);
const FRAME_TIMEOUT: Duration = Duration::from_secs(1);

/// If no more than this remains, it fits in the sender's socket buffer, so the write succeeds anyway.
const FITS_SOCKET_BUFFER: u64 = 16 << 10;

/// Reads the rest of a refused body in the background and throws it away. The reply does not wait.
pub(crate) fn discard(head: &Parts, body: impl Body + Send + 'static, refusal: Refusal) {
    let rest = body.size_hint().upper();
    let is_needless = body.is_end_stream()
        || rest.is_some_and(|rest| rest <= FITS_SOCKET_BUFFER)
        || refusal.outcome() == Outcome::Timeout
        // These senders watch for an early reply.
        || head.version >= Version::HTTP_2
        || head.headers.contains_key(EXPECT);
    if is_needless {
        return;
    }
    if let Ok(slot) = SLOTS.try_acquire()
        && let Ok(runtime) = Handle::try_current()
    {
        runtime.spawn(async move {
            let _ = timeout(TOTAL_TIMEOUT, read_to_end(body)).await;
            drop(slot);
        });
    }
}

async fn read_to_end(body: impl Body) {
    let mut body = pin!(body);
    while matches!(timeout(FRAME_TIMEOUT, body.frame()).await, Ok(Some(Ok(_)))) {
        tokio::task::coop::consume_budget().await;
    }
}
