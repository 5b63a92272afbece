//! The inbox as a service, which stores a delivery and then answers.

use std::convert::Infallible;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::notes::Notes;
use super::record::key_id;
use super::settings::Inbox;
use crate::body::Buffered;
use crate::delivery::{Delivery, Identity};
use crate::error::printable;
use crate::response::{Refusal, ResponseBody, ResponseFuture, accepted};
use crate::runtime::offload;
use crate::store::{Admission, NewEntry, StoreError, Summary, retry, timed};
use crate::telemetry;

/// The most characters that a summary keeps of each text.
const MAX_SUMMARY_TEXT: usize = 256;

/// Stores the request's [`Delivery`]. A request that has not passed verification is refused.
impl<B> Service<Request<B>> for Inbox {
    type Response = Response<ResponseBody<Buffered>>;
    type Error = Infallible;
    type Future = ResponseFuture<Buffered, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let delivery = match Delivery::of(request.extensions()) {
            Ok(delivery) => delivery,
            Err(refusal) => return ResponseFuture::refused(telemetry::unverified(refusal)),
        };
        let inbox = self.clone();
        ResponseFuture::running(async move {
            let response = match inbox.admit(&delivery).await {
                Ok(Admission::Stored | Admission::Known) => accepted(),
                Ok(Admission::Duplicate) => Refusal::DUPLICATE.response(),
                Ok(Admission::Replay) => Refusal::REPLAY.response(),
                Ok(Admission::Full) => Refusal::INBOX_FULL.response(),
                Err(error) => Refusal::store_down(error).response(),
            };
            Ok(response)
        })
    }
}

impl Inbox {
    /// Stores a delivery that came from [`verify`](crate::verify::verify) or from the test kit.
    ///
    /// `Ok` means that the inbox holds the delivery or has already finished it, so it is safe to
    /// acknowledge.
    ///
    /// Returns an error if the store fails, or if the inbox is [full](Self::max_backlog).
    /// [`StoreError::kind`] tells these apart. The result is never [`Admission::Full`].
    pub async fn accept(&self, delivery: &Delivery) -> Result<Admission, StoreError> {
        match self.admit(delivery).await? {
            Admission::Full => Err(StoreError::full()),
            admission => Ok(admission),
        }
    }

    async fn admit(&self, delivery: &Delivery) -> Result<Admission, StoreError> {
        self.add_sender(delivery.provider());
        let size = delivery.raw_body().len();
        let inbox = self.clone();
        let delivery = delivery.clone();
        let entry = offload(size, move || inbox.new_entry(&delivery)).await?;

        // If a try is stored and its answer is lost, the next one finds it as a redelivery does.
        let limit = self.settings.store_timeout;
        timed(limit, retry(limit, || self.insert(entry.clone()))).await
    }

    async fn insert(&self, mut entry: NewEntry) -> Result<Admission, StoreError> {
        let backlog = &self.settings.backlog;
        let size = entry.summary.size;
        let reservation = backlog.reserve(self, size).await?;
        // The store is called even if the inbox is full, since it may have the delivery already.
        entry.has_room = reservation.is_some();
        let admission = self.store().accept(entry).await?;
        if admission == Admission::Stored
            && let Some(reservation) = reservation
        {
            reservation.commit();
        }
        Ok(admission)
    }

    fn new_entry(&self, delivery: &Delivery) -> Result<NewEntry, StoreError> {
        let settings = &self.settings;
        let receipt = settings.replay_guard.receipt(self.name(), delivery);
        let ordering_key = match &settings.order {
            Some(order) => order.digest(self.name(), delivery),
            None => None,
        };
        let notes = Notes {
            tag: settings.tag.clone(),
            several_senders: self.has_several_senders(),
        };
        let payload = settings.codec.encode(delivery, &notes, receipt.key);
        let payload = payload.map_err(StoreError::new)?;
        Ok(NewEntry {
            receiver: settings.name.clone(),
            receipt,
            ordering_key,
            summary: summarize(delivery),
            key_id: key_id(&payload),
            payload,
            has_room: true,
        })
    }
}

fn summarize(delivery: &Delivery) -> Summary {
    let shorten = |text: &str| printable(text, MAX_SUMMARY_TEXT);
    Summary {
        id: delivery.id().to_owned(),
        event: delivery.event().to_owned(),
        action: delivery.action().map(shorten),
        repository: delivery.repository().and_then(Identity::name).map(shorten),
        repository_id: delivery.repository().and_then(Identity::id),
        tenant: delivery.tenant().map(shorten),
        secret_label: shorten(delivery.secret_label()),
        size: delivery.raw_body().len() as u64,
    }
}
