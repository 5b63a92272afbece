//! Finds the rules that would deny deliveries by mistake, before the first one arrives.

use super::id_or_name::IdOrName;
use super::policy::Policy;
use crate::delivery::Field;
use crate::error::ConfigError;
use crate::provider::Provider;

impl Policy {
    /// Checks for the mistakes that do not depend on the sender.
    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        if let Some((field, _)) = self.rules().find(|&(_, length)| length == 0) {
            return Err(denies_everything(field, "its list is empty"));
        }
        for name in self
            .repositories
            .iter()
            .flatten()
            .filter_map(IdOrName::name)
        {
            if !is_full_name(name) {
                return Err(ConfigError::new(format!(
                    "{name:?} is not a repository; write `owner/name` or an id"
                )));
            }
        }
        let accounts = self.owners.iter().chain(&self.senders).flatten();
        for name in accounts.filter_map(IdOrName::name) {
            if name.trim().is_empty() || name.contains(['*', ',']) {
                return Err(ConfigError::new(format!(
                    "{name:?} is not an account; list each by its login or id, without wildcards"
                )));
            }
        }
        Ok(())
    }

    /// Checks that this sender's deliveries, and each of the listed events, can satisfy the rules.
    pub(crate) fn validate_for(
        &self,
        provider: &Provider,
        events: &[&str],
    ) -> Result<(), ConfigError> {
        let scheme = provider.scheme();
        let sender = provider.name();
        for (field, _) in self.rules() {
            if !scheme.may_have_field(field, None) {
                return Err(denies_everything(
                    field,
                    &format!("{sender} names no {field}"),
                ));
            }
            if field == Field::Repository && self.covers_events_without_repository() {
                continue;
            }
            if let Some(event) = events
                .iter()
                .find(|event| !scheme.may_have_field(field, Some(event)))
            {
                let advice = match field {
                    Field::Repository => "add an owner or installation rule, or drop the event",
                    _ => "drop the event or give it a route of its own",
                };
                let cause = format!("`{event}` names no {field}; {advice}");
                return Err(denies_everything(field, &cause));
            }
        }

        for (field, rule) in [
            (Field::Repository, &self.repositories),
            (Field::Owner, &self.owners),
            (Field::Sender, &self.senders),
        ] {
            let has_id = rule.iter().flatten().any(|entry| entry.name().is_none());
            if has_id && !scheme.has_numeric_id(field) {
                return Err(ConfigError::new(format!(
                    "{sender} gives no numeric id for the {field}; allow it by name"
                )));
            }
        }
        Ok(())
    }

    /// The rules that are set, each with the length of its list.
    fn rules(&self) -> impl Iterator<Item = (Field, usize)> {
        [
            (Field::Repository, self.repositories.as_ref().map(Vec::len)),
            (Field::Owner, self.owners.as_ref().map(Vec::len)),
            (
                Field::Installation,
                self.installations.as_ref().map(Vec::len),
            ),
            (Field::Ref, self.refs.as_ref().map(Vec::len)),
            (Field::Sender, self.senders.as_ref().map(Vec::len)),
        ]
        .into_iter()
        .filter_map(|(field, length)| Some((field, length?)))
    }
}

fn denies_everything(field: Field, cause: &str) -> ConfigError {
    ConfigError::new(format!(
        "the {field} rule would deny every delivery: {cause}"
    ))
}

fn is_full_name(name: &str) -> bool {
    let Some((owner, repository)) = name.split_once('/') else {
        return false;
    };
    !owner.is_empty() && !repository.is_empty() && !name.contains([' ', '*', ':'])
}
