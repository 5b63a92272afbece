//! Which servers will do: `target_session_attrs`, and the store's own need to write.

use tokio_postgres::{Client, SimpleQueryMessage};

use super::parameters::Parameters;
use crate::error::ConfigError;

/// The value of `target_session_attrs`.
#[derive(Clone, Copy)]
pub(super) enum SessionAttrs {
    Any,
    PreferStandby,
    Only(Role),
}

impl SessionAttrs {
    pub(super) fn new(parameters: &Parameters) -> Result<Self, ConfigError> {
        let choices = [
            ("any", Self::Any),
            ("read-write", Self::Only(Role::ReadWrite)),
            ("read-only", Self::Only(Role::ReadOnly)),
            ("primary", Self::Only(Role::Primary)),
            ("standby", Self::Only(Role::Standby)),
            ("prefer-standby", Self::PreferStandby),
        ];
        let chosen = parameters.choice("target_session_attrs", &choices)?;
        Ok(chosen.unwrap_or(Self::Any))
    }

    /// Returns the roles to look for, best first.
    pub(super) fn roles(self, allows_standby: bool) -> Result<Vec<Role>, ConfigError> {
        match self {
            Self::Only(Role::ReadOnly | Role::Standby) if !allows_standby => Err(ConfigError::new(
                "`target_session_attrs` asks for a read-only server, but the store has to write",
            )),
            _ if !allows_standby => Ok(vec![Role::ReadWrite]),
            Self::Any => Ok(vec![Role::ReadWrite, Role::Any]),
            Self::PreferStandby => Ok(vec![Role::Standby, Role::Any]),
            Self::Only(role) => Ok(vec![role]),
        }
    }
}

/// A kind of server.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Role {
    /// Returns why the server does not have this role, or `None` if it does.
    ///
    /// This runs a query, because what a pooler reports at login can date from before a failover.
    pub(super) async fn mismatch(
        self,
        client: &Client,
    ) -> Result<Option<&'static str>, tokio_postgres::Error> {
        const IS_READ_ONLY: &str =
            "SELECT pg_catalog.current_setting('transaction_read_only')::bool";
        const IS_STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";

        let (question, right_answer, mismatch) = match self {
            Self::Any => return Ok(None),
            Self::ReadWrite => (IS_READ_ONLY, "f", "the server is read-only"),
            Self::ReadOnly => (IS_READ_ONLY, "t", "the server is not read-only"),
            Self::Primary => (IS_STANDBY, "f", "the server is a standby"),
            Self::Standby => (IS_STANDBY, "t", "the server is not a standby"),
        };
        for message in client.simple_query(question).await? {
            if let SimpleQueryMessage::Row(row) = message
                && row.try_get(0)? == Some(right_answer)
            {
                return Ok(None);
            }
        }
        Ok(Some(mismatch))
    }
}
