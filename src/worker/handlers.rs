//! A service that routes deliveries to async functions.

use std::fmt;
use std::future::ready;
use std::sync::{Arc, Once};
use std::task::{Context, Poll};

use serde::de::DeserializeOwned;
use tower_service::Service;

use super::failure::Failure;
use super::routes::{Handler, HandlerFuture, Routes};
use crate::delivery::{Delivery, EventPattern};
use crate::error::BoxError;
use crate::provider::Provider;
use crate::telemetry;

/// Routes deliveries to async functions by their event and action.
///
/// The most specific route wins: `issues.opened` comes before `issues`. A delivery becomes a dead
/// letter if it has no route, or if its payload does not fit its handler's type. You can then fix
/// the code and replay it.
///
/// If several senders write to the inbox, each route must [name its sender](Self::provider).
///
/// ```
/// use tower_webhook::{BoxError, Delivery, Handlers};
///
/// #[derive(serde::Deserialize)]
/// struct Push { after: String }
///
/// async fn deploy(_: Delivery, push: Push) -> Result<(), BoxError> {
///     println!("deploying {}", push.after);
///     Ok(())
/// }
///
/// let handlers = Handlers::new().on("push", deploy).otherwise(|_| async { Ok(()) });
/// ```
///
/// To give a handler your state, clone it in a closure:
///
/// ```
/// # use tower_webhook::{BoxError, Delivery, Handlers};
/// # #[derive(Clone)] struct App;
/// # #[derive(serde::Deserialize)] struct Push {}
/// # let app = App;
/// async fn deploy(app: App, delivery: Delivery, push: Push) -> Result<(), BoxError> { Ok(()) }
///
/// let handlers = Handlers::new()
///     .on("push", move |delivery, push| deploy(app.clone(), delivery, push));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Handlers {
    routes: Arc<Routes>,
    sender_warning: Arc<Once>,
}

impl Handlers {
    /// Returns a router without any routes.
    pub fn new() -> Self {
        Self {
            routes: Arc::default(),
            sender_warning: Arc::new(Once::new()),
        }
    }

    /// Routes the deliveries that match `pattern` to a function that takes the delivery and its
    /// payload, parsed as your own type.
    ///
    /// A pattern is an event (`issues`), an event and its action (`issues.opened`), or the start of
    /// a dotted event name (`customer.subscription`). It matches as it does in a receiver's list of
    /// [events](crate::WebhookBuilder::events).
    ///
    /// # Panics
    ///
    /// Panics if the pattern already has a route, or if it could never match, such as `issues.*`.
    #[track_caller]
    pub fn on<T, F, E>(
        self,
        pattern: &str,
        handler: impl Fn(Delivery, T) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: DeserializeOwned,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let parse_and_handle = move |delivery: Delivery| -> HandlerFuture {
            match delivery.json() {
                Ok(payload) => box_future(handler(delivery, payload)),
                Err(error) => Box::pin(ready(Err(error.into()))),
            }
        };
        self.route(pattern, Arc::new(parse_and_handle))
    }

    /// Like [`on`](Self::on), for a function that reads the payload itself or does not need it.
    ///
    /// # Panics
    ///
    /// Panics if the pattern already has a route, or if it could never match, such as `issues.*`.
    #[track_caller]
    pub fn on_raw<F, E>(
        self,
        pattern: &str,
        handler: impl Fn(Delivery) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let handler = move |delivery| box_future(handler(delivery));
        self.route(pattern, Arc::new(handler))
    }

    /// Handles the deliveries that match no route.
    ///
    /// Outside [`provider`](Self::provider), it takes those of every sender.
    ///
    /// The error type is fixed so that `|_| async { Ok(()) }` needs no annotation. For a function
    /// with another error type, write `|delivery| async { Ok(function(delivery).await?) }`.
    pub fn otherwise<F>(mut self, handler: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let handler = move |delivery| box_future(handler(delivery));
        self.routes_mut().add(None, Arc::new(handler));
        self
    }

    /// Adds routes that run only for the deliveries of this sender.
    ///
    /// A sender can put any event name in what it signs. So if several senders write to one inbox,
    /// a route that names none of them never runs. Its deliveries become dead letters, which you
    /// can replay once the route names its sender.
    ///
    /// A worker cannot always tell that there are several: receivers that run in separate processes
    /// know nothing of each other. A route that names its sender is safe in that case too.
    ///
    /// ```
    /// use tower_webhook::{BoxError, Delivery, Handlers, Provider};
    ///
    /// async fn credit_account(_: Delivery) -> Result<(), BoxError> { Ok(()) }
    /// async fn notify(_: Delivery) -> Result<(), BoxError> { Ok(()) }
    ///
    /// let handlers = Handlers::new()
    ///     .provider(Provider::stripe(), Handlers::new().on_raw("invoice.paid", credit_account))
    ///     .provider(Provider::svix(), Handlers::new().on_raw("invoice.paid", notify));
    /// ```
    ///
    /// A [custom](Provider::custom) sender is recognized by all of its settings, not just its name.
    ///
    /// # Panics
    ///
    /// Panics if one of the patterns already has a route for this sender, or if `handlers` has
    /// routes for another sender.
    #[track_caller]
    pub fn provider(mut self, provider: Provider, handlers: Handlers) -> Self {
        self.routes_mut()
            .add_for_sender(&provider, &handlers.routes);
        self
    }

    /// Returns the patterns that have routes, to pass to a receiver's or a worker's `events`.
    pub fn events(&self) -> Vec<String> {
        self.routes.patterns()
    }

    /// Logs, once, which routes cannot run on an inbox that has several senders.
    pub(super) fn warn_of_routes_without_sender(&self) {
        self.sender_warning.call_once(|| {
            let patterns = self.routes.patterns_without_sender();
            if !patterns.is_empty() {
                telemetry::routes_without_sender(&patterns.join(", "));
            }
        });
    }

    #[track_caller]
    fn route(mut self, pattern: &str, handler: Handler) -> Self {
        match EventPattern::parse(pattern) {
            Ok(pattern) => self.routes_mut().add(Some(pattern), handler),
            Err(error) => panic!("{error}"),
        }
        self
    }

    fn routes_mut(&mut self) -> &mut Routes {
        // A warning about the routes so far does not cover those that are added.
        self.sender_warning = Arc::new(Once::new());
        Arc::make_mut(&mut self.routes)
    }
}

impl Service<Delivery> for Handlers {
    type Response = ();
    type Error = BoxError;
    type Future = HandlerFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, delivery: Delivery) -> HandlerFuture {
        if delivery.facts().notes.several_senders {
            self.warn_of_routes_without_sender();
        }
        match self.routes.find(&delivery) {
            Ok(handler) => handler(delivery),
            Err(error) => Box::pin(ready(Err(Failure::permanent(error).into()))),
        }
    }
}

impl Default for Handlers {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handlers").field(&self.events()).finish()
    }
}

fn box_future<F, E>(future: F) -> HandlerFuture
where
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError>,
{
    Box::pin(async move { future.await.map_err(Into::into) })
}
