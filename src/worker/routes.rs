//! The table behind [`Handlers`](super::Handlers), which finds the route for a delivery.

use std::cmp::Reverse;
use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use crate::delivery::{Delivery, EventPattern};
use crate::error::BoxError;
use crate::inbox::is_same_sender;
use crate::provider::Provider;

pub(super) type HandlerFuture = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;
pub(super) type Handler = Arc<dyn Fn(Delivery) -> HandlerFuture + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Routes(Vec<Route>);

#[derive(Clone)]
struct Route {
    sender: Option<Provider>,
    /// `None` for a fallback, which takes any event.
    pattern: Option<EventPattern>,
    handler: Handler,
}

impl Routes {
    /// Adds a route that names no sender. Panics if the pattern already has one.
    #[track_caller]
    pub(super) fn add(&mut self, pattern: Option<EventPattern>, handler: Handler) {
        self.insert(Route {
            sender: None,
            pattern,
            handler,
        });
    }

    /// Adds `routes` for this sender alone. Panics if one is taken, or names another sender.
    #[track_caller]
    pub(super) fn add_for_sender(&mut self, sender: &Provider, routes: &Self) {
        for route in &routes.0 {
            if let Some(inner) = &route.sender {
                assert!(
                    is_same_sender(inner, sender),
                    "routes for `{}` cannot be nested in the routes for `{}`",
                    inner.name(),
                    sender.name()
                );
            }
            self.insert(Route {
                sender: Some(sender.clone()),
                ..route.clone()
            });
        }
    }

    #[track_caller]
    fn insert(&mut self, route: Route) {
        let taken = self.0.iter().position(|old| old.conflicts_with(&route));
        match (taken, &route.pattern) {
            (None, _) => self.0.push(route),
            (Some(index), None) => self.0[index] = route,
            (Some(_), Some(pattern)) => panic!("`{}` has two handlers", pattern.as_str()),
        }
    }

    /// Returns the handler of the most specific route that matches.
    pub(super) fn find(&self, delivery: &Delivery) -> Result<&Handler, RouteError> {
        let route = self
            .0
            .iter()
            .filter(|route| route.matches(delivery))
            .max_by_key(|route| route.specificity(delivery.provider()))
            .ok_or(RouteError::NoRoute)?;
        // Any sender can sign any event name, so this route could run for the wrong sender.
        if (delivery.facts().notes.several_senders || self.names_other_than(delivery.provider()))
            && let Some(pattern) = route.pattern_without_sender()
        {
            return Err(RouteError::NoSender {
                pattern: pattern.to_owned(),
                sender: delivery.provider().name().to_owned(),
                constructor: constructor(delivery.provider()),
            });
        }
        Ok(&route.handler)
    }

    fn names_other_than(&self, sender: &Provider) -> bool {
        let mut named = self.0.iter().filter_map(|route| route.sender.as_ref());
        named.any(|named| !is_same_sender(named, sender))
    }

    /// Every pattern once, longest first.
    pub(super) fn patterns(&self) -> Vec<String> {
        let mut patterns = Vec::new();
        for pattern in self.0.iter().filter_map(|route| route.pattern.as_ref()) {
            let pattern = pattern.as_str().to_owned();
            if !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
        patterns.sort_by_key(|pattern| Reverse(pattern.len()));
        patterns
    }

    pub(super) fn patterns_without_sender(&self) -> Vec<&str> {
        let routes = self.0.iter();
        routes.filter_map(Route::pattern_without_sender).collect()
    }
}

impl Route {
    fn matches(&self, delivery: &Delivery) -> bool {
        let pattern = self.pattern.as_ref();
        let sender = self.sender.as_ref();
        pattern.is_none_or(|pattern| pattern.matches(delivery))
            && sender.is_none_or(|sender| is_same_sender(sender, delivery.provider()))
    }

    /// Of two patterns that match, the longer is more specific. Naming the sender breaks a tie.
    fn specificity(&self, sender: &Provider) -> (usize, bool) {
        let length = match &self.pattern {
            Some(pattern) => pattern.spelled_by(sender).len(),
            None => 0,
        };
        (length, self.sender.is_some())
    }

    fn pattern_without_sender(&self) -> Option<&str> {
        match (&self.pattern, &self.sender) {
            (Some(pattern), None) => Some(pattern.as_str()),
            _ => None,
        }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let has_same_sender = match (&self.sender, &other.sender) {
            (Some(ours), Some(theirs)) => is_same_sender(ours, theirs),
            (None, None) => true,
            _ => false,
        };
        let has_same_pattern = match (&self.pattern, &other.pattern) {
            (Some(ours), Some(theirs)) => ours
                .spellings()
                .any(|ours| theirs.spellings().any(|theirs| ours == theirs)),
            (None, None) => true,
            _ => false,
        };
        has_same_sender && has_same_pattern
    }
}

/// Why no handler can run for a delivery.
#[derive(Debug)]
pub(super) enum RouteError {
    NoRoute,
    /// The inbox has several senders, and the route does not name one.
    NoSender {
        pattern: String,
        sender: String,
        constructor: String,
    },
}

impl fmt::Display for RouteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoute => f.write_str("no handler for this sender, event and action"),
            Self::NoSender {
                pattern,
                sender,
                constructor,
            } => write!(
                f,
                "this inbox has several senders, so the route for `{pattern}` must name the one \
                 it is meant for. This delivery is from {sender}. If that is the one, write \
                 `.provider({constructor}, Handlers::new().on({pattern:?}, ...))` and replay the \
                 delivery. If not, name the right sender there and discard the delivery"
            ),
        }
    }
}

impl Error for RouteError {}

/// The Rust expression that makes this provider.
fn constructor(provider: &Provider) -> String {
    let name = provider.name();
    match name.parse::<Provider>() {
        Ok(built_in) if is_same_sender(&built_in, provider) => {
            format!("Provider::{}()", name.replace('-', "_"))
        }
        _ => "Provider::custom(...)?".to_owned(),
    }
}
