use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http_body::Body;
use http_body_util::BodyExt;

use super::budget::{Budget, Meter, Reservation};
use super::buffer::Buffer;
use super::limits::{Length, Limits};
use crate::response::Refusal;

/// Reads bodies within one set of limits and one budget.
#[derive(Debug, Clone)]
pub(crate) struct BodyReader {
    limits: Limits,
    budget: Arc<Budget>,
}

impl BodyReader {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            budget: Budget::new(&limits),
            limits,
        }
    }

    /// Refuses what the headers alone rule out. It does not poll the body, since that would invite
    /// a sender of `Expect: 100-continue` to upload it.
    pub(crate) fn check_head(
        &self,
        headers: &HeaderMap,
        body: &impl Body,
    ) -> Result<Length, Refusal> {
        let mut encodings = headers.get_all(CONTENT_ENCODING).iter();
        if encodings.any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity")) {
            return Err(Refusal::ENCODED);
        }
        let limit = if is_form(headers) {
            self.limits.max_form_size()
        } else {
            self.limits.max_size
        };
        let declared = body.size_hint().exact().or_else(|| content_length(headers));
        if declared.is_some_and(|declared| declared > limit as u64) {
            return Err(Refusal::TOO_LARGE);
        }
        Ok(Length {
            declared: declared.map(|declared| declared as usize),
            limit,
        })
    }

    /// Starts to count a request against the budget.
    pub(crate) fn meter<'a>(&'a self, headers: &'a HeaderMap, length: Length) -> Meter<'a> {
        Meter::new(&self.budget, headers, length)
    }

    /// Buffers the body. `inspect` sees each frame while that is still in the processor's cache.
    pub(crate) async fn read(
        &self,
        body: Pin<&mut impl Body<Data = Bytes>>,
        length: Length,
        meter: Meter<'_>,
        inspect: impl FnMut(&[u8]),
    ) -> Result<(Bytes, Reservation), Refusal> {
        let reading = read_frames(body, length, meter, inspect);
        match tokio::time::timeout(self.limits.deadline, reading).await {
            Ok(result) => result,
            Err(_elapsed) => Err(Refusal::TIMEOUT),
        }
    }
}

async fn read_frames(
    mut body: Pin<&mut impl Body<Data = Bytes>>,
    length: Length,
    mut meter: Meter<'_>,
    mut inspect: impl FnMut(&[u8]),
) -> Result<(Bytes, Reservation), Refusal> {
    let mut buffer = Buffer::new(length.at_most());
    while !body.is_end_stream() {
        let data = match meter.wait_for(body.frame()).await? {
            // Trailers carry no data.
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(_)) => return Err(Refusal::BROKEN_BODY),
            None => break,
        };
        let frame_length = data.len();
        if buffer.len() + frame_length > length.limit {
            return Err(Refusal::TOO_LARGE);
        }
        inspect(&data);
        buffer.push(data).map_err(|_| Refusal::NO_MEMORY)?;

        if body.is_end_stream()
            && let Some(reservation) = meter.admit_whole(buffer.len())
        {
            return Ok((buffer.into_bytes(), reservation));
        }
        meter.count(frame_length).await?;
        // A body that is always ready must not starve the deadline or other requests.
        tokio::task::coop::consume_budget().await;
    }
    let reservation = meter.finish(buffer.len());
    Ok((buffer.into_bytes(), reservation))
}

fn is_form(headers: &HeaderMap) -> bool {
    const FORM: &[u8] = b"application/x-www-form-urlencoded";
    headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().get(..FORM.len()))
        .is_some_and(|media_type| media_type.eq_ignore_ascii_case(FORM))
}

fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
