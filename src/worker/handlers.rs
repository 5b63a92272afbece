use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use serde::de::DeserializeOwned;
use tower_service::Service;

use super::failure::Failure;
use crate::delivery::Delivery;
use crate::error::BoxError;

/// Routes deliveries by event and action to async functions. A route for `event.action` wins over one for `event`.
///
/// A delivery that has no route, or whose payload does not fit its handler's type, becomes a dead
/// letter: mend the code, then replay it.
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
/// A handler that needs your state gets a clone of it from a closure:
///
/// ```
/// # use tower_webhook::{BoxError, Delivery, Handlers};
/// # #[derive(Clone)] struct App;
/// # #[derive(serde::Deserialize)] struct Push {}
/// # let app = App;
/// async fn deploy(app: App, delivery: Delivery, push: Push) -> Result<(), BoxError> { Ok(()) }
///
/// let handlers = Handlers::new().on("push", move |delivery, push| deploy(app.clone(), delivery, push));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Handlers {
    routes: Arc<Vec<(String, Handler)>>,
    otherwise: Option<Handler>,
}

type Handled = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;
type Handler = Arc<dyn Fn(Delivery) -> Handled + Send + Sync>;

impl Handlers {
    /// No routes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Handles `event` or `event.action` with a function of the delivery and its payload as your own type.
    ///
    /// # Panics
    /// When the pattern has a route already.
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
        self.on_raw(pattern, move |delivery| {
            let handling = delivery
                .json()
                .map(|payload| handler(delivery.clone(), payload));
            async move {
                handling
                    .map_err(Failure::permanent)?
                    .await
                    .map_err(Into::<BoxError>::into)
            }
        })
    }

    /// Like [`on`](Self::on), for a function that reads the payload itself or not at all.
    ///
    /// # Panics
    /// When the pattern has a route already.
    pub fn on_raw<F, E>(
        mut self,
        pattern: &str,
        handler: impl Fn(Delivery) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let routes = Arc::make_mut(&mut self.routes);
        assert!(
            routes.iter().all(|(taken, _)| taken != pattern),
            "`{pattern}` has two handlers"
        );
        routes.push((pattern.to_owned(), boxed(handler)));
        // Longest first, so that the first match is the most specific.
        routes.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.len()));
        self
    }

    /// Handles whatever has no route.
    pub fn otherwise<F>(self, handler: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self {
            otherwise: Some(boxed(handler)),
            ..self
        }
    }

    /// The patterns that have routes, for the receiver's or a worker's `events`.
    pub fn events(&self) -> Vec<String> {
        self.routes
            .iter()
            .map(|(pattern, _)| pattern.clone())
            .collect()
    }
}

fn boxed<F, E>(handler: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError>,
{
    Arc::new(move |delivery| {
        let handling = handler(delivery);
        Box::pin(async move { handling.await.map_err(Into::into) })
    })
}

impl Service<Delivery> for Handlers {
    type Response = ();
    type Error = BoxError;
    type Future = Handled;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, delivery: Delivery) -> Handled {
        let route = self
            .routes
            .iter()
            .find(|(pattern, _)| delivery.is(pattern))
            .map(|(_, handler)| handler);
        match route.or(self.otherwise.as_ref()) {
            Some(handler) => handler(delivery),
            None => Box::pin(async {
                Err(Failure::permanent("no handler for this event and action").into())
            }),
        }
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handlers").field(&self.events()).finish()
    }
}
