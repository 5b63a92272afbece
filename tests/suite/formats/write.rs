//! Fills a store with an entry or a receipt in every state.

use super::samples::*;
use crate::support::*;

/// `complete` must complete a ticket's delivery in a transaction of its own.
pub async fn inbox<F>(
    store: impl InboxStore,
    complete: impl Fn(Ticket) -> F + Send + Sync + 'static,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let inbox = open_inbox(store);
    let complete = Arc::new(complete);
    let handlers = Handlers::new().on_raw("push", move |delivery: Delivery| {
        let complete = complete.clone();
        async move {
            match delivery.id() {
                "kept" | "completed" => Ok(()),
                "dead" | "discarded" => Err(Failure::permanent("broken")),
                "failed" => Err(Failure::retry_after(CENTURY, "busy")),
                "completed but unsettled" => {
                    complete(delivery.ticket().unwrap()).await;
                    std::future::pending().await
                }
                _ => std::future::pending().await,
            }
        }
    });

    accept(&inbox, &["kept"]).await;
    let keeping = inbox.clone().keep_payloads();
    keeping.worker(handlers.clone()).drain().await.unwrap();

    accept(&inbox, &["completed", "dead", "discarded"]).await;
    accept(&inbox, &["failed", "behind the failed"]).await;
    inbox.worker(handlers.clone()).drain().await.unwrap();
    let to_discard = inbox.list(&Filter::new().ids(["discarded"])).await.unwrap();
    inbox.discard(&to_discard).await.unwrap();

    // This worker vanishes while it holds both.
    accept(&inbox, &["processing", "completed but unsettled"]).await;
    let worker = inbox.worker(handlers).lease(ms(3000));
    let worker = tokio::spawn(worker.run_until(std::future::pending::<()>()));
    eventually(async || count(&inbox, State::Completed).await == 3).await;
    worker.abort();

    accept(&inbox, &["form", "tenant", "custom"]).await;
    accept(&with_encryption(inbox), &["encrypted"]).await;
}

pub async fn receipts(store: impl ReceiptStore + Clone) {
    for (id, status) in [
        ("completed", StatusCode::OK),
        ("failed", StatusCode::BAD_GATEWAY),
    ] {
        let handler = service_fn(move |_| {
            std::future::ready(Response::builder().status(status).body(String::new()))
        });
        let service = inline_webhook(store.clone()).layer(handler);
        service.oneshot(request(&sample(id))).await.unwrap();
    }

    let mut terms = Terms::default();
    terms.lease = ms(1);
    terms.retention = CENTURY;
    store.claim(ABANDONED, terms).await.unwrap();
}

async fn accept(inbox: &Inbox, ids: &[&str]) {
    for id in ids {
        assert_eq!(deliver(inbox, sample(id)).await, Outcome::Accepted, "{id}");
    }
}
