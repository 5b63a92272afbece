//! The builder and the separate layers check the same settings and give the same answers.

use std::convert::Infallible;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use tower_webhook::authorize::AuthorizeLayer;
use tower_webhook::body::Limits;
use tower_webhook::dedupe::DedupeLayer;
use tower_webhook::events::EventsLayer;
use tower_webhook::verify::{Tenant, Tenants, VerifyLayer};

use crate::support::*;

#[derive(Debug, Clone)]
struct Settings {
    provider: &'static str,
    events: Option<Vec<&'static str>>,
    repositories: Option<Vec<&'static str>>,
    tenant_owner: Option<&'static str>,
    name: &'static str,
}

#[derive(Debug, Clone)]
struct Sent {
    id: u8,
    event: &'static str,
    action: &'static str,
    repository: Option<&'static str>,
    flaw: Option<Flaw>,
}

#[derive(Debug, Clone, Copy)]
enum Flaw {
    Tampered,
    Unsigned,
    WrongMethod,
    TooLarge,
    HandlerFails,
}

fn settings() -> impl Strategy<Value = Settings> {
    let events = vec![
        "push",
        " issues ",
        "issues.opened",
        "Push Hook",
        "a.b",
        "ping",
    ];
    let events = prop_oneof![
        6 => subsequence(events, 0..=4).prop_map(Some),
        2 => Just(None),
        1 => select(vec!["issues.*", "", "push,issues", "push."]).prop_map(|bad| Some(vec![bad])),
    ];
    let repositories = prop_oneof![
        4 => Just(None),
        4 => subsequence(vec!["acme/app", "other/app"], 0..=2).prop_map(Some),
        1 => Just(Some(vec!["app"])),
    ];
    let name = prop_oneof![12 => Just("test"), 1 => select(vec!["", " ", "a\nb"])];
    let provider = select(vec!["github", "gitlab", "gitea"]);
    let tenant_owner = proptest::option::of(Just("acme"));
    (provider, events, repositories, tenant_owner, name).prop_map(
        |(provider, events, repositories, tenant_owner, name)| Settings {
            provider,
            events,
            repositories,
            tenant_owner,
            name,
        },
    )
}

fn sent() -> impl Strategy<Value = Sent> {
    use Flaw::*;
    let event = select(vec!["push", "issues", "ping", "fork", "a.b.c"]);
    let action = select(vec!["opened", "closed"]);
    let repository = select(vec![Some("acme/app"), Some("other/app"), None]);
    let flaw = select(vec![
        Tampered,
        Unsigned,
        WrongMethod,
        TooLarge,
        HandlerFails,
    ]);
    let flaw = proptest::option::weighted(0.3, flaw);
    (0..4_u8, event, action, repository, flaw).prop_map(|(id, event, action, repository, flaw)| {
        Sent {
            id,
            event,
            action,
            repository,
            flaw,
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_builder_and_the_layers_agree(settings in settings(), requests in vec(sent(), 1..12)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let built = runtime.block_on(through_the_builder(&settings, &requests));
        let stacked = runtime.block_on(through_the_layers(&settings, &requests));
        prop_assert_eq!(built.map_err(|error| error.to_string()), stacked.map_err(|error| error.to_string()));
    }
}

async fn through_the_builder(
    settings: &Settings,
    requests: &[Sent],
) -> Result<Vec<String>, ConfigError> {
    let mut builder = Webhook::builder(settings.provider(), settings.tenants()).limits(limits());
    builder = match &settings.events {
        Some(events) => builder.events(events),
        None => builder.all_events(),
    };
    if let Some(repositories) = &settings.repositories {
        builder = builder.repositories(repositories.clone());
    }
    let webhook = builder.dedupe(settings.name, MemoryStore::new()).build()?;
    Ok(answers(webhook.layer(service_fn(handle)), settings, requests).await)
}

async fn through_the_layers(
    settings: &Settings,
    requests: &[Sent],
) -> Result<Vec<String>, ConfigError> {
    let events = match &settings.events {
        Some(events) => EventsLayer::try_new(events.clone())?,
        None => EventsLayer::all(),
    };
    let mut policy = Policy::new();
    if let Some(repositories) = &settings.repositories {
        policy = policy.repositories(repositories.clone());
    }
    let service = ServiceBuilder::new()
        .layer(VerifyLayer::new(settings.provider(), settings.tenants())?.limits(limits()))
        .layer(events)
        .layer(AuthorizeLayer::try_new(policy)?)
        .layer(DedupeLayer::try_new(settings.name, MemoryStore::new())?)
        .service_fn(handle);
    Ok(answers(service, settings, requests).await)
}

async fn answers<S, B>(service: S, settings: &Settings, requests: &[Sent]) -> Vec<String>
where
    S: Service<Request<Buffered>, Response = Response<B>, Error = Infallible> + Clone,
    B: http_body::Body,
{
    let mut answers = Vec::new();
    for sent in requests {
        let request = sent.request(settings.provider());
        answers.push(format!("{:?}", answer(service.clone(), request).await));
    }
    answers
}

async fn handle(request: Request<Buffered>) -> Result<Response<Buffered>, Infallible> {
    let status = if request.headers().contains_key("x-fail") {
        500
    } else {
        200
    };
    Ok(Response::builder()
        .status(status)
        .body(request.into_body())
        .unwrap())
}

fn limits() -> Limits {
    Limits::new().max_size(1000)
}

impl Settings {
    fn provider(&self) -> Provider {
        self.provider.parse().unwrap()
    }

    fn tenants(&self) -> Tenants {
        let Some(owner) = self.tenant_owner else {
            return secrets().into();
        };
        let tenant = Tenant::new("tenant", secrets()).policy(Policy::new().owners([owner]));
        Tenants::lookup(move |_| std::future::ready(Ok(Some(tenant.clone()))))
    }
}

impl Sent {
    fn request(&self, provider: Provider) -> Request<Buffered> {
        let mut payload = json!({"object_kind": self.event});
        if self.event == "issues" {
            payload["action"] = self.action.into();
        }
        if let Some(name) = self.repository {
            let owner = name.split('/').next();
            payload["repository"] = json!({"full_name": name, "owner": {"login": owner}});
            payload["project"] = json!({"path_with_namespace": name});
        }
        let delivery = event(self.event, payload)
            .provider(provider)
            .id(self.id.to_string());
        let mut request = delivery.signed(&secrets());
        match self.flaw {
            None => {}
            Some(Flaw::Tampered) => request = delivery.tampered(&secrets()),
            Some(Flaw::Unsigned) => request.headers_mut().clear(),
            Some(Flaw::WrongMethod) => *request.method_mut() = http::Method::PUT,
            Some(Flaw::TooLarge) => *request.body_mut() = Bytes::from(padded(2000)).into(),
            Some(Flaw::HandlerFails) => request = request.with("x-fail", "yes"),
        }
        request
    }
}

#[test]
#[should_panic(expected = "there are no wildcards")]
fn an_events_layer_panics_for_a_pattern_that_cannot_match() {
    EventsLayer::new(["issues.*"]);
}

#[test]
#[should_panic(expected = "name is blank")]
fn a_dedupe_layer_panics_for_a_blank_name() {
    let _layer = DedupeLayer::new("", MemoryStore::new());
}

#[test]
#[should_panic(expected = "is not a repository")]
fn an_authorize_layer_panics_for_a_name_that_cannot_match() {
    AuthorizeLayer::new(Policy::new().repositories(["app"]));
}

#[test]
fn an_account_cannot_be_a_wildcard() {
    assert!(AuthorizeLayer::try_new(Policy::new().owners(["*"])).is_err());
    assert!(AuthorizeLayer::try_new(Policy::new().senders(["a,b"])).is_err());
    assert!(AuthorizeLayer::try_new(Policy::new().senders(["dependabot[bot]"])).is_ok());
}
