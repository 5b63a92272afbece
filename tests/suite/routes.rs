//! Which handler a delivery reaches.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tower_webhook::provider::{CustomHmac, Location};

use crate::support::*;
use crate::workers::{errors, inbox_with};

/// The names of the handlers that have run, in order.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<&'static str>>>);

impl Calls {
    fn handler(
        &self,
        name: &'static str,
    ) -> impl Fn(Delivery) -> std::future::Ready<Result<(), BoxError>> + use<> {
        let calls = self.clone();
        move |_| {
            calls.0.lock().unwrap().push(name);
            std::future::ready(Ok(()))
        }
    }

    /// Returns one route that records `name`.
    fn route(&self, pattern: &str, name: &'static str) -> Handlers {
        Handlers::new().on_raw(pattern, self.handler(name))
    }

    fn names(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }
}

/// A delivery from a sender that names its event in the body.
fn from(provider: Provider, name: &str) -> TestDelivery {
    let id = format!("evt_{}", fastrand::u64(..));
    event(name, json!({"id": id, "type": name})).provider(provider)
}

fn custom(name: &str, header: &str) -> Provider {
    let sender = CustomHmac::new(name, header)
        .id(Location::field("id"))
        .event(Location::field("type"));
    Provider::custom(sender).unwrap()
}

fn add_receiver(inbox: &Inbox, provider: Provider) {
    let secrets = Secrets::new("whsec_dGVzdA==").unwrap();
    let builder = Webhook::builder(provider, secrets).all_events();
    drop(builder.inbox(inbox).unwrap());
}

async fn drain(inbox: &Inbox, handlers: Handlers) -> worker::Drained {
    inbox.worker(handlers).concurrency(1).drain().await.unwrap()
}

fn panic_of<T>(build: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(build)).err().unwrap();
    *panic.downcast().unwrap()
}

#[tokio::test]
async fn the_most_specific_route_runs_and_nothing_is_completed_unhandled() {
    #[derive(serde::Deserialize)]
    struct Issue {
        number: u64,
    }
    let inbox = inbox_with([
        event("issues", json!({"action": "opened", "number": 7})),
        event("issues", json!({"action": "closed"})),
        event("issues", json!({"action": "opened", "number": "x"})),
        event("fork", json!({})),
    ])
    .await;
    let calls = Calls::default();
    let opened = calls.handler("opened");
    let handlers = calls.route("issues", "any");
    let handlers = handlers.on("issues.opened", move |delivery, issue: Issue| {
        assert_eq!(issue.number, 7);
        let recorded = opened(delivery);
        async { recorded.await.map_err(std::io::Error::other) }
    });

    let drained = drain(&inbox, handlers).await;
    assert_eq!((drained.completed, drained.dead), (2, 2));
    assert_eq!(calls.names(), ["opened", "any"]);
    assert_eq!(
        errors(&inbox).await,
        [
            "the payload does not fit at `number`: expected u64",
            "no handler for this sender, event and action"
        ]
    );
}

#[tokio::test]
async fn a_route_covers_the_dotted_events_below_it() {
    let names = [
        "customer.subscription.updated",
        "customer.subscription.deleted",
        "customer.subscriptions",
        "customers",
    ];
    let inbox = inbox_with(names.map(|name| from(Provider::stripe(), name))).await;
    let calls = Calls::default();
    let handlers = calls
        .route("customer.subscription.deleted", "deleted")
        .on_raw("customer", calls.handler("customer"))
        .on_raw("customer.subscription", calls.handler("subscription"))
        .otherwise(calls.handler("otherwise"));
    drain(&inbox, handlers).await;
    assert_eq!(
        calls.names(),
        ["subscription", "deleted", "customer", "otherwise"]
    );
}

#[tokio::test]
async fn routes_and_workers_know_the_other_name_of_an_event() {
    let merge_request = |action| {
        let payload =
            json!({"object_kind": "merge_request", "object_attributes": {"action": action}});
        event("Merge Request Hook", payload).provider(Provider::gitlab())
    };
    let inbox = inbox_with([merge_request("open"), merge_request("close")]).await;
    let calls = Calls::default();
    let handlers = calls
        .route("Merge Request Hook", "any")
        .on_raw("merge_request.open", calls.handler("open"));
    let worker = inbox.worker(handlers).events(["Merge Request Hook"]);
    worker.concurrency(1).drain().await.unwrap();
    assert_eq!(calls.names(), ["open", "any"]);
}

#[tokio::test]
async fn a_worker_claims_only_its_events() {
    let inbox = inbox_with([
        push(1),
        event("issues", json!({"action": "opened"})).id("opened"),
        event("issues", json!({"action": "closed"})),
        event("repository_dispatch", json!({"action": "deploy.eu"})).id("dotted"),
        event("repository_dispatch", json!({"action": "deploy.eu.x"})),
    ])
    .await;
    let seen = Seen::default();
    let events = [
        "issues.opened",
        "deployment",
        "repository_dispatch.deploy.eu",
    ];
    let worker = inbox.worker(seen.succeeding()).events(events);
    worker.drain().await.unwrap();
    assert_eq!(seen.ids(), ["opened", "dotted"]);
    assert_eq!(count(&inbox, State::Received).await, 3);
}

#[tokio::test]
async fn a_worker_claims_the_dotted_events_below_its_pattern() {
    let names = ["customer.subscription.updated", "customer.subscriptions"];
    let inbox = inbox_with(names.map(|name| from(Provider::stripe(), name))).await;
    let seen = Seen::default();
    let worker = inbox.worker(seen.succeeding());
    let drained = worker.events(["customer.subscription"]).drain().await;
    assert_eq!(drained.unwrap().completed, 1);
    assert_eq!(seen.all()[0].event(), names[0]);
}

#[tokio::test]
async fn a_route_or_list_that_could_never_match_panics_with_the_cause() {
    let calls = Calls::default();
    let worker = inbox_with([]).await.worker(Handlers::new());
    for (pattern, cause) in [("issues.*", "wildcards"), (" ", "blank"), ("a,b", "comma")] {
        assert!(panic_of(|| calls.route(pattern, "")).contains(cause));
        assert!(panic_of(|| worker.clone().events([pattern])).contains(cause));
    }
    assert!(panic_of(|| worker.events([""; 0])).contains("empty"));

    let route = || calls.route("push", "");
    let stripe = || Handlers::new().provider(Provider::stripe(), route());
    assert!(panic_of(|| route().on_raw("push", calls.handler(""))).contains("two handlers"));
    assert!(panic_of(|| stripe().provider(Provider::stripe(), route())).contains("two handlers"));
    assert!(panic_of(|| Handlers::new().provider(Provider::svix(), stripe())).contains("nested"));
}

#[tokio::test]
async fn a_payload_that_does_not_fit_is_dead_at_once_however_the_error_is_wrapped() {
    type Wrap = fn(PayloadError) -> BoxError;
    let wrappers: [(Wrap, State); 5] = [
        (|error| error.into(), State::Dead),
        (|error| std::io::Error::other(error).into(), State::Dead),
        (|error| anyhow::Error::new(error).into(), State::Dead),
        (
            |error| anyhow::Error::new(error).context("deploying").into(),
            State::Dead,
        ),
        (
            |error| Failure::retry_after(HOUR, error).into(),
            State::Failed,
        ),
    ];
    for (wrap, expected) in wrappers {
        let inbox = inbox_with([push(1)]).await;
        let handler =
            service_fn(
                move |delivery: Delivery| async move { delivery.json::<u8>().map_err(wrap) },
            );
        inbox.worker(handler).drain().await.unwrap();
        let entry = entries(&inbox).await.remove(0);
        assert_eq!((entry.state, entry.attempts), (expected, 1));
        assert_eq!(entry.error.unwrap().matches("expected u8").count(), 1);
    }
}

#[tokio::test]
async fn each_sender_reaches_only_its_own_routes() {
    let senders = [
        Provider::stripe(),
        Provider::svix(),
        custom("stripe", "x-signature"),
        custom("stripe", "x-other-signature"),
    ];
    let inbox = inbox_with(senders.clone().map(|sender| from(sender, "invoice.paid"))).await;
    for sender in &senders[..2] {
        let unrouted = from(sender.clone(), "other").delivery();
        inbox.accept(&unrouted).await.unwrap();
    }

    let calls = Calls::default();
    let [stripe, svix, namesake, _] = senders;
    let for_svix = calls.route("invoice.paid", "svix");
    let handlers = Handlers::new()
        .provider(stripe, calls.route("invoice.paid", "stripe"))
        .provider(svix, for_svix.otherwise(calls.handler("other svix")))
        .provider(namesake, calls.route("invoice.paid", "custom"))
        .otherwise(calls.handler("other"));
    assert_eq!(handlers.events(), ["invoice.paid"]);
    drain(&inbox, handlers).await;
    assert_eq!(
        calls.names(),
        ["stripe", "svix", "custom", "other", "other", "other svix"]
    );
}

#[tokio::test]
async fn with_several_senders_a_route_that_names_none_keeps_its_deliveries_for_a_replay() {
    capture_logs();
    let inbox = inbox_with([from(Provider::stripe(), "invoice.paid")]).await;
    add_receiver(&inbox.clone().keep_payloads(), Provider::svix());
    let calls = Calls::default();
    let billing = calls.route("invoice.paid", "billing");

    let unscoped = billing.clone().otherwise(calls.handler("otherwise"));
    assert_eq!(drain(&inbox, unscoped).await.dead, 1);
    assert!(calls.names().is_empty());
    let error = errors(&inbox).await.remove(0);
    let advice = r#".provider(Provider::stripe(), Handlers::new().on("invoice.paid", ...))"#;
    assert!(error.contains(advice), "{error}");
    assert_eq!(logs().matches("these routes name none").count(), 1);

    inbox.replay(&entries(&inbox).await).await.unwrap();
    let scoped = Handlers::new().provider(Provider::stripe(), billing);
    assert_eq!(drain(&inbox, scoped).await.completed, 1);
    assert_eq!(calls.names(), ["billing"]);
}

#[tokio::test]
async fn a_worker_says_at_start_up_which_routes_need_a_sender() {
    capture_logs();
    let inbox = inbox_with([]).await;
    let handlers = Calls::default().route("invoice.paid", "billing");
    add_receiver(&inbox, Provider::stripe());
    add_receiver(&inbox, Provider::stripe().tolerance(HOUR));
    drain(&inbox, handlers.clone()).await;
    assert_eq!(logs(), "");

    add_receiver(&inbox, Provider::svix());
    drain(&inbox, handlers).await;
    let logs = logs();
    assert!(logs.contains("ERROR"), "{logs}");
    assert!(logs.contains(r#"routes="invoice.paid""#), "{logs}");
}

#[tokio::test]
async fn a_worker_in_another_process_is_told_that_there_are_several_senders() {
    let store = MemoryInbox::new();
    let receiving = Inbox::new("test", store.clone());
    add_receiver(&receiving, Provider::stripe());
    add_receiver(&receiving, Provider::svix());
    let from_svix = from(Provider::svix(), "invoice.paid").delivery();
    receiving.accept(&from_svix).await.unwrap();

    let billing = Calls::default().route("invoice.paid", "billing");
    assert_eq!(drain(&Inbox::new("test", store), billing).await.dead, 1);
}

#[tokio::test]
async fn a_worker_learns_of_several_senders_from_their_deliveries() {
    let store = MemoryInbox::new();
    for sender in [Provider::stripe(), Provider::svix()] {
        let receiving = Inbox::new("test", store.clone());
        let delivery = from(sender, "invoice.paid").delivery();
        receiving.accept(&delivery).await.unwrap();
    }
    let working = Inbox::new("test", store);
    drain(&working, Calls::default().route("invoice.paid", "billing")).await;
    let entries = entries(&working).await;
    assert_eq!(entries[0].state, State::Completed);
    assert_eq!(entries[1].state, State::Dead);
}

#[tokio::test]
async fn routes_that_name_another_sender_show_that_there_are_several() {
    let inbox = inbox_with([from(Provider::svix(), "invoice.paid")]).await;
    let calls = Calls::default();
    let handlers = calls.route("invoice.paid", "billing");
    let handlers = handlers.provider(Provider::github(), calls.route("push", "deploy"));

    assert_eq!(drain(&inbox, handlers).await.dead, 1);
    assert!(calls.names().is_empty());
}
