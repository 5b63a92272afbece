use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Request;
use http::request::Parts;
use http_body::{Body, Frame, SizeHint};

/// A whole body in memory, as the inner service receives it.
#[derive(Clone, Default)]
pub struct Buffered(Bytes);

impl Buffered {
    /// Returns the bytes without copying them.
    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    /// Builds the request for the inner service.
    pub(crate) fn request(head: Parts, bytes: Bytes) -> Request<Self> {
        #[cfg_attr(not(feature = "axum"), expect(unused_mut))]
        let mut request = Request::from_parts(head, Self(bytes));
        // axum's extractors have a 2 MiB limit of their own, and ours has been applied already.
        #[cfg(feature = "axum")]
        axum::extract::DefaultBodyLimit::disable().apply(&mut request);
        request
    }
}

impl From<Bytes> for Buffered {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl Body for Buffered {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.0.is_empty() {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.0)))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}

impl fmt::Debug for Buffered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffered({} bytes)", self.0.len())
    }
}
