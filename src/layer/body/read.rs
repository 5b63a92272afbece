use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http_body::Body;
use http_body_util::BodyExt;

use super::budget::{Budget, LARGE, Reservation};
use super::limits::Limits;
use crate::response::Refusal;
use crate::runtime::within;

/// Reads bodies within one set of limits and one budget.
#[derive(Debug, Clone)]
pub(crate) struct BodyReader {
    limits: Limits,
    budget: Arc<Budget>,
}

/// What the head of a request says of its body.
#[derive(Clone, Copy)]
pub(crate) struct Expected {
    declared: usize,
    cap: usize,
}

/// Leaves time to say so within the ten seconds that GitHub waits.
const LONGEST_WAIT_FOR_MEMORY: Duration = Duration::from_secs(5);

impl BodyReader {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            budget: Budget::new(&limits),
            limits,
        }
    }

    /// Refuses what it can without polling the body, which would invite an `Expect: 100-continue` upload.
    pub(crate) fn expect(
        &self,
        headers: &HeaderMap,
        body: &impl Body,
    ) -> Result<Expected, Refusal> {
        if headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity"))
        {
            return Err(Refusal::ENCODED);
        }
        const FORM: &[u8] = b"application/x-www-form-urlencoded";
        let media_type = headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.as_bytes().get(..FORM.len()));
        let says_form = media_type.is_some_and(|media_type| media_type.eq_ignore_ascii_case(FORM));
        let cap = if says_form {
            self.limits.max_form_size()
        } else {
            self.limits.max_size
        };

        let header = || headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let declared = body.size_hint().exact().or_else(header).unwrap_or(0);
        match usize::try_from(declared) {
            Ok(declared) if declared <= cap => Ok(Expected { declared, cap }),
            _ => Err(Refusal::TOO_LARGE),
        }
    }

    /// Buffers the body, showing `inspect` each frame while it is still in the processor's cache.
    pub(crate) async fn read(
        &self,
        body: impl Body<Data = Bytes>,
        expected: Expected,
        mut inspect: impl FnMut(&[u8]),
    ) -> Result<(Bytes, Reservation), Refusal> {
        let mut reservation = Reservation::new(self.budget.clone());
        let mut if_late = Refusal::TIMEOUT;
        let frames = async {
            let mut body = pin!(body);
            let mut buffer = Buffer::default();
            while !body.is_end_stream() {
                let data = match body.frame().await {
                    Some(frame) => frame
                        .map_err(|_| Refusal::BROKEN_BODY)?
                        .into_data()
                        .unwrap_or_default(),
                    None => break,
                };
                let length = buffer.len() + data.len();
                if length > expected.cap {
                    return Err(Refusal::TOO_LARGE);
                }
                let is_large = length.max(expected.declared) >= LARGE;
                if !is_large && body.is_end_stream() {
                    // Whole and about to be judged: a flood of stalled uploads must not hold it up.
                    reservation.charge(data.len());
                } else if !reservation.try_grow(data.len(), is_large) {
                    if_late = Refusal::NO_MEMORY;
                    // Boxed, since it is rare and would weigh on every request's future.
                    Box::pin(within(
                        LONGEST_WAIT_FOR_MEMORY,
                        reservation.grow(data.len(), is_large),
                    ))
                    .await
                    .ok_or(if_late)?;
                    if_late = Refusal::TIMEOUT;
                }
                inspect(&data);
                buffer.push(data, expected);
                // A body that is always ready must not starve the deadline or other requests.
                tokio::task::coop::consume_budget().await;
            }
            Ok(buffer.into_bytes())
        };
        let bytes = within(self.limits.deadline, frames)
            .await
            .ok_or(if_late)??;
        Ok((bytes, reservation))
    }
}

/// Contiguous bytes. A body of one frame is never copied.
#[derive(Default)]
struct Buffer {
    only_frame: Bytes,
    joined: Vec<u8>,
}

impl Buffer {
    fn len(&self) -> usize {
        self.only_frame.len() + self.joined.len()
    }

    fn push(&mut self, frame: Bytes, expected: Expected) {
        if self.len() == 0 {
            self.only_frame = frame;
        } else if !frame.is_empty() {
            let needed = self.len() + frame.len();
            if needed > self.joined.capacity() {
                // Steps of eight towards the declared length copy little, yet allocate only in
                // proportion to what has really arrived.
                let mut capacity = if needed <= expected.declared {
                    expected.declared
                } else {
                    expected.cap
                };
                while capacity / 8 >= needed {
                    capacity /= 8;
                }
                self.joined.reserve_exact(capacity - self.joined.len());
            }
            self.joined
                .extend_from_slice(&std::mem::take(&mut self.only_frame));
            self.joined.extend_from_slice(&frame);
        }
    }

    fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() {
            self.only_frame
        } else {
            self.joined.into()
        }
    }
}
