//! Rules over the signed fields of a delivery.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::delivery::Delivery;
use crate::delivery::{Field, Identity};
use crate::error::{BoxError, ConfigError, one_line};
use crate::provider::Provider;
use crate::response::Refusal;
use crate::runtime::within;

/// Which authentic deliveries are allowed.
///
/// Every kind of rule that is set must hold, and a rule whose field is missing denies. The one
/// exception: an owner or installation rule stands in for the repository rule on events that name no
/// repository. Calling a method again adds to its list, and an empty list allows nothing.
///
/// ```
/// use tower_webhook::Policy;
///
/// let policy = Policy::new().repositories([1296269]).repositories(["acme/app"]).refs(["main", "refs/tags/v*"]);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Policy {
    repositories: Option<Vec<IdOrName>>,
    owners: Option<Vec<IdOrName>>,
    installations: Option<Vec<u64>>,
    refs: Option<Vec<String>>,
    senders: Option<Vec<IdOrName>>,
    predicates: Vec<Predicate>,
}

type Predicate = Arc<dyn Fn(Delivery) -> BoxFuture<'static, Result<bool, BoxError>> + Send + Sync>;

/// How long a user's lookup may take; it leaves time to answer within GitHub's ten seconds.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

impl Policy {
    /// Allows everything until rules are added.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows these repositories, by id or as `owner/name` in any case. Ids survive renames.
    pub fn repositories(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        self.repositories
            .get_or_insert_default()
            .extend(allowed.into_iter().map(Into::into));
        self
    }

    /// Allows these owners, by id or login.
    pub fn owners(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        self.owners
            .get_or_insert_default()
            .extend(allowed.into_iter().map(Into::into));
        self
    }

    /// Allows these installations of a GitHub App.
    pub fn installations(mut self, allowed: impl IntoIterator<Item = u64>) -> Self {
        self.installations.get_or_insert_default().extend(allowed);
        self
    }

    /// Allows these refs, case-sensitively. A name without `refs/` is a branch, and a final `*` matches any rest.
    pub fn refs(mut self, allowed: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let in_full = |name: &str| {
            if name.starts_with("refs/") {
                name.to_owned()
            } else {
                format!("refs/heads/{name}")
            }
        };
        self.refs
            .get_or_insert_default()
            .extend(allowed.into_iter().map(|name| in_full(name.as_ref())));
        self
    }

    /// Allows events caused by these accounts, by id or login.
    pub fn senders(mut self, allowed: impl IntoIterator<Item = impl Into<IdOrName>>) -> Self {
        self.senders
            .get_or_insert_default()
            .extend(allowed.into_iter().map(Into::into));
        self
    }

    /// Adds a check of your own, which runs after the other rules. `Ok(false)` answers 403; an error,
    /// or no result within five seconds, answers 503.
    pub fn allow_if<F>(mut self, predicate: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.predicates
            .push(Arc::new(move |delivery| Box::pin(predicate(delivery))));
        self
    }

    pub(crate) async fn check(&self, delivery: &Delivery) -> Result<(), Refusal> {
        let verdict = async {
            self.check_rules(delivery)?;
            for predicate in &self.predicates {
                if !look_up(predicate(delivery.clone())).await? {
                    return Err(Refusal::PREDICATE_DENIED);
                }
            }
            Ok(())
        };
        // A handshake often names nothing. It is answered rather than forbidden, and goes no further.
        verdict.await.map_err(|refusal| {
            if delivery.is_handshake() {
                Refusal::PING
            } else {
                refusal
            }
        })
    }

    fn check_rules(&self, delivery: &Delivery) -> Result<(), Refusal> {
        fn require<T>(
            rule: &Option<Vec<T>>,
            refusal: Refusal,
            allows: impl Fn(&T) -> bool,
        ) -> Result<(), Refusal> {
            if rule
                .as_ref()
                .is_none_or(|allowed| allowed.iter().any(allows))
            {
                Ok(())
            } else {
                Err(refusal)
            }
        }
        let is_covered =
            || self.covers_events_without_repository() && delivery.repository().is_none();
        require(&self.repositories, Refusal::REPOSITORY_DENIED, |allowed| {
            allowed.names(delivery.repository()) || is_covered()
        })?;
        require(&self.owners, Refusal::OWNER_DENIED, |allowed| {
            allowed.names(delivery.owner())
        })?;
        require(
            &self.installations,
            Refusal::INSTALLATION_DENIED,
            |&allowed| delivery.installation() == Some(allowed),
        )?;
        require(&self.senders, Refusal::SENDER_DENIED, |allowed| {
            allowed.names(delivery.sender())
        })?;
        require(&self.refs, Refusal::REF_DENIED, |allowed| {
            let matches = |name: &str| {
                allowed
                    .strip_suffix('*')
                    .map_or(name == allowed, |prefix| name.starts_with(prefix))
            };
            delivery.git_ref().is_some_and(matches)
        })
    }

    fn covers_events_without_repository(&self) -> bool {
        self.owners.is_some() || self.installations.is_some()
    }

    /// Refuses a rule that would deny every delivery of this sender, or of one of the listed events.
    pub(crate) fn validate<'a>(
        &self,
        provider: &Provider,
        events: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), ConfigError> {
        let (scheme, sender) = (provider.scheme(), provider.name());
        let rules = [
            (
                Field::Repository,
                "repository",
                self.repositories.as_ref().map(Vec::len),
            ),
            (Field::Owner, "owner", self.owners.as_ref().map(Vec::len)),
            (
                Field::Installation,
                "installation",
                self.installations.as_ref().map(Vec::len),
            ),
            (Field::Ref, "ref", self.refs.as_ref().map(Vec::len)),
            (Field::Sender, "sender", self.senders.as_ref().map(Vec::len)),
        ];
        for (field, name, length) in rules {
            let is_covered = field == Field::Repository && self.covers_events_without_repository();
            let cause = match length {
                None => continue,
                Some(0) => "its list is empty".to_owned(),
                _ if !scheme.may_name(field, None) => format!("{sender} names no {name}"),
                _ => match events
                    .clone()
                    .find(|event| !is_covered && !scheme.may_name(field, Some(event)))
                {
                    Some(event) if field == Field::Repository => {
                        format!(
                            "`{event}` names none; add an owner or installation rule, or drop the event"
                        )
                    }
                    Some(event) => format!(
                        "`{event}` names none; drop the event or give it a route of its own"
                    ),
                    None => continue,
                },
            };
            return Err(ConfigError::new(format!(
                "the {name} rule would deny every delivery: {cause}"
            )));
        }

        for (field, name, rule) in [
            (Field::Repository, "repository", &self.repositories),
            (Field::Owner, "owner", &self.owners),
            (Field::Sender, "sender", &self.senders),
        ] {
            if !scheme.has_numeric_id(field)
                && rule.iter().flatten().any(|entry| entry.id.is_some())
            {
                return Err(ConfigError::new(format!(
                    "{sender} gives no numeric id for the {name}; allow it by name"
                )));
            }
        }
        let is_full_name = |name: &str| {
            name.split_once('/')
                .is_some_and(|(owner, rest)| !owner.is_empty() && !rest.is_empty())
                && !name.contains([' ', '*', ':'])
        };
        match self
            .repositories
            .iter()
            .flatten()
            .filter_map(|entry| entry.name.as_deref())
            .find(|name| !is_full_name(name))
        {
            Some(name) => Err(ConfigError::new(format!(
                "{name:?} is not a repository; write `owner/name` or an id"
            ))),
            None => Ok(()),
        }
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

/// Awaits a user's lookup. When it fails or is slow the request is refused, never let through.
pub(crate) async fn look_up<T>(
    lookup: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, Refusal> {
    within(LOOKUP_TIMEOUT, lookup)
        .await
        .unwrap_or_else(|| Err("timed out".into()))
        .map_err(|error| {
            crate::telemetry::outage("a lookup failed", &one_line(&*error));
            Refusal::LOOKUP_DOWN
        })
}

/// A repository or account in a [`Policy`]: made from a `u64` id or from a name.
#[derive(Debug, Clone)]
pub struct IdOrName {
    id: Option<u64>,
    name: Option<String>,
}

impl IdOrName {
    fn names(&self, identity: Option<&Identity>) -> bool {
        identity.is_some_and(|identity| match &self.name {
            Some(allowed) => identity
                .name()
                .is_some_and(|name| name.eq_ignore_ascii_case(allowed)),
            None => identity.id() == self.id,
        })
    }
}

impl From<u64> for IdOrName {
    fn from(id: u64) -> Self {
        Self {
            id: Some(id),
            name: None,
        }
    }
}

impl From<String> for IdOrName {
    fn from(name: String) -> Self {
        Self {
            id: None,
            name: Some(name),
        }
    }
}

impl From<&str> for IdOrName {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<&String> for IdOrName {
    fn from(name: &String) -> Self {
        name.clone().into()
    }
}
