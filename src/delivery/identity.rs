//! The repositories and accounts that a signed payload names.

use std::fmt;

/// A repository or an account, as a signed payload names it.
///
/// A name is case-insensitive, and can be given up and taken by someone else. An id never changes.
/// An identity displays as its name if it has one, and otherwise as its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    id: Option<u64>,
    name: Option<String>,
}

impl Identity {
    pub(crate) fn new(id: Option<u64>, name: Option<String>) -> Option<Self> {
        (id.is_some() || name.is_some()).then_some(Self { id, name })
    }

    /// Returns its numeric id.
    pub fn id(&self) -> Option<u64> {
        self.id
    }

    /// Returns a repository's full name, such as `acme/app`, or an account's login.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// A key that survives renaming where the sender gives an id.
    pub(crate) fn stable_key(&self) -> String {
        match self.id {
            Some(id) => format!("#{id}"),
            None => self.name().unwrap_or_default().to_lowercase(),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.id) {
            (Some(name), _) => name.fmt(f),
            (None, id) => id.unwrap_or_default().fmt(f),
        }
    }
}

/// The kinds of signed field that a policy can test.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    Repository,
    Owner,
    Installation,
    Ref,
    Sender,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Repository => "repository",
            Self::Owner => "owner",
            Self::Installation => "installation",
            Self::Ref => "ref",
            Self::Sender => "sender",
        })
    }
}
