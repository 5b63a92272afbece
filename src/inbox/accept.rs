//! The inbox as a service: record, then answer.

use std::convert::Infallible;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::notes::Notes;
use super::settings::Inbox;
use crate::body::Buffered;
use crate::delivery::Delivery;
use crate::delivery::Identity;
use crate::error::printable;
use crate::response::Refusal;
use crate::response::{ResponseBody, ResponseFuture};
use crate::runtime::offload;
use crate::store::{Admission, NewEntry, StoreError, Summary, timed};
use crate::telemetry;

/// It needs verification in front of it.
impl<B> Service<Request<B>> for Inbox {
    type Response = Response<ResponseBody<Buffered>>;
    type Error = Infallible;
    type Future = ResponseFuture<Buffered, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (inbox, delivery) = match Delivery::of(request.extensions()) {
            Ok(delivery) => (self.clone(), delivery),
            Err(refusal) => return ResponseFuture::refused(telemetry::unverified(refusal)),
        };
        ResponseFuture::running(async move {
            let answer = match inbox.accept(&delivery).await {
                Ok(Admission::Stored | Admission::Known) => return Ok(crate::response::accepted()),
                Ok(Admission::Duplicate) => Refusal::DUPLICATE,
                Ok(Admission::Replay) => Refusal::REPLAY,
                Ok(Admission::Full) => Refusal::INBOX_FULL,
                Err(error) => Refusal::store_down(error),
            };
            Ok(answer.response())
        })
    }
}

impl Inbox {
    /// Stores a delivery without a request: one from [`verify`](crate::verify::verify) or from the test kit.
    pub async fn accept(&self, delivery: &Delivery) -> Result<Admission, StoreError> {
        let (inbox, owned) = (self.clone(), delivery.clone());
        let entry = offload(delivery.raw_body().len(), move || inbox.entry(&owned)).await?;
        let accept = async {
            let place = self
                .settings
                .backlog
                .reserve(&self.settings.store, self.name(), entry.summary.size)
                .await?;
            let admission = self
                .settings
                .store
                .accept(NewEntry {
                    has_room: place.is_some(),
                    ..entry
                })
                .await?;
            place
                .filter(|_| admission == Admission::Stored)
                .into_iter()
                .for_each(|place| place.fill());
            Ok(admission)
        };
        timed(self.settings.store_timeout, accept).await
    }

    fn entry(&self, delivery: &Delivery) -> Result<NewEntry, StoreError> {
        let receipt = self.settings.replay_guard.receipt(self.name(), delivery);
        let notes = Notes {
            tag: self.settings.tag.clone(),
            several_senders: self.settings.senders.are_several(),
        };
        let label = |text: &str| printable(text, 256);
        Ok(NewEntry {
            receiver: self.settings.name.clone(),
            receipt,
            line: self
                .settings
                .order
                .as_ref()
                .and_then(|order| order.digest(self.name(), delivery)),
            summary: Summary {
                id: delivery.id().to_owned(),
                event: delivery.event().to_owned(),
                action: delivery.action().map(label),
                repository: delivery.repository().and_then(Identity::name).map(label),
                repository_id: delivery.repository().and_then(Identity::id),
                tenant: delivery.tenant().map(label),
                secret_label: label(delivery.secret_label()),
                size: delivery.raw_body().len() as u64,
            },
            payload: self
                .settings
                .codec
                .encode(delivery, &notes, receipt.key)
                .map_err(StoreError::new)?,
            has_room: true,
        })
    }
}
