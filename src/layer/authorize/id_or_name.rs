use crate::delivery::Identity;

/// A repository or an account in a [`Policy`](crate::Policy). It converts from a `u64` id or from
/// a name.
#[derive(Debug, Clone)]
pub struct IdOrName(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Id(u64),
    Name(String),
}

impl IdOrName {
    pub(super) fn matches(&self, identity: &Identity) -> bool {
        match &self.0 {
            Kind::Id(id) => identity.id() == Some(*id),
            Kind::Name(allowed) => identity
                .name()
                .is_some_and(|name| name.eq_ignore_ascii_case(allowed)),
        }
    }

    /// Returns `None` for an id.
    pub(super) fn name(&self) -> Option<&str> {
        match &self.0 {
            Kind::Id(_) => None,
            Kind::Name(name) => Some(name),
        }
    }
}

impl From<u64> for IdOrName {
    fn from(id: u64) -> Self {
        Self(Kind::Id(id))
    }
}

impl From<String> for IdOrName {
    fn from(name: String) -> Self {
        Self(Kind::Name(name))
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
