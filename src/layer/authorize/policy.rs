//! Rules over the signed fields of a delivery.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::id_or_name::IdOrName;
use crate::delivery::{Delivery, Identity};
use crate::error::BoxError;
use crate::layer::lookup::look_up;
use crate::response::Refusal;

/// Says which authentic deliveries are allowed.
///
/// A delivery must satisfy every kind of rule that is set, and is denied if it lacks the field that
/// a rule tests. There is one exception. Some events name no repository, and for those an owner or
/// installation rule replaces the repository rule.
///
/// Calling a method again adds to its list. An empty list allows nothing.
///
/// ```
/// use tower_webhook::Policy;
///
/// let policy = Policy::new()
///     .repositories([1296269])
///     .repositories(["acme/app"])
///     .refs(["main", "refs/tags/v*"]);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Policy {
    pub(super) repositories: Option<Vec<IdOrName>>,
    pub(super) owners: Option<Vec<IdOrName>>,
    pub(super) installations: Option<Vec<u64>>,
    pub(super) refs: Option<Vec<String>>,
    pub(super) senders: Option<Vec<IdOrName>>,
    predicates: Vec<Predicate>,
}

type Predicate = Arc<dyn Fn(Delivery) -> BoxFuture<'static, Result<bool, BoxError>> + Send + Sync>;

impl Policy {
    /// Creates a policy that allows everything until rules are added.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows these repositories, by id or as `owner/name` in any case. Ids survive a rename.
    pub fn repositories(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        let list = self.repositories.get_or_insert_default();
        list.extend(allowed.into_iter().map(Into::into));
        self
    }

    /// Allows these owners, by id or login.
    pub fn owners(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        let list = self.owners.get_or_insert_default();
        list.extend(allowed.into_iter().map(Into::into));
        self
    }

    /// Allows these installations of a GitHub App.
    pub fn installations(mut self, allowed: impl IntoIterator<Item = u64>) -> Self {
        self.installations.get_or_insert_default().extend(allowed);
        self
    }

    /// Allows these refs. Case matters. A name that does not start with `refs/` is a branch, and a
    /// final `*` matches any ending.
    pub fn refs(mut self, allowed: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let list = self.refs.get_or_insert_default();
        list.extend(allowed.into_iter().map(|name| full_ref(name.as_ref())));
        self
    }

    /// Allows events that these accounts caused, by id or login.
    pub fn senders(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        let list = self.senders.get_or_insert_default();
        list.extend(allowed.into_iter().map(Into::into));
        self
    }

    /// Adds a check of your own, which runs after the other rules.
    ///
    /// `Ok(false)` answers 403. An error, or no result within five seconds, answers 503.
    pub fn allow_if<F>(mut self, predicate: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.predicates
            .push(Arc::new(move |delivery| Box::pin(predicate(delivery))));
        self
    }

    pub(crate) async fn check(&self, delivery: &Delivery) -> Result<(), Refusal> {
        let mut verdict = self.check_rules(delivery);
        if verdict.is_ok() {
            verdict = self.check_predicates(delivery).await;
        }
        // A handshake often lacks the fields that the rules test. It gets its usual reply instead
        // of a 403, and does not reach the inner service.
        if verdict.is_err() && delivery.is_handshake() {
            return Err(Refusal::PING);
        }
        verdict
    }

    fn check_rules(&self, delivery: &Delivery) -> Result<(), Refusal> {
        if let Some(allowed) = &self.repositories {
            let is_exempt =
                self.covers_events_without_repository() && delivery.repository().is_none();
            if !is_exempt && !is_listed(allowed, delivery.repository()) {
                return Err(Refusal::REPOSITORY_DENIED);
            }
        }
        if let Some(allowed) = &self.owners
            && !is_listed(allowed, delivery.owner())
        {
            return Err(Refusal::OWNER_DENIED);
        }
        if let Some(allowed) = &self.installations
            && !delivery
                .installation()
                .is_some_and(|id| allowed.contains(&id))
        {
            return Err(Refusal::INSTALLATION_DENIED);
        }
        if let Some(allowed) = &self.senders
            && !is_listed(allowed, delivery.sender())
        {
            return Err(Refusal::SENDER_DENIED);
        }
        if let Some(allowed) = &self.refs
            && !delivery
                .git_ref()
                .is_some_and(|name| is_listed_ref(allowed, name))
        {
            return Err(Refusal::REF_DENIED);
        }
        Ok(())
    }

    async fn check_predicates(&self, delivery: &Delivery) -> Result<(), Refusal> {
        for predicate in &self.predicates {
            if !look_up(predicate(delivery.clone())).await? {
                return Err(Refusal::PREDICATE_DENIED);
            }
        }
        Ok(())
    }

    pub(super) fn covers_events_without_repository(&self) -> bool {
        self.owners.is_some() || self.installations.is_some()
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy")
            .field("repositories", &self.repositories)
            .field("owners", &self.owners)
            .field("installations", &self.installations)
            .field("refs", &self.refs)
            .field("senders", &self.senders)
            .field("predicates", &self.predicates.len())
            .finish()
    }
}

fn full_ref(name: &str) -> String {
    if name.starts_with("refs/") {
        name.to_owned()
    } else {
        format!("refs/heads/{name}")
    }
}

fn is_listed(allowed: &[IdOrName], identity: Option<&Identity>) -> bool {
    identity.is_some_and(|identity| allowed.iter().any(|entry| entry.matches(identity)))
}

fn is_listed_ref(allowed: &[String], name: &str) -> bool {
    allowed.iter().any(|entry| match entry.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == entry,
    })
}
