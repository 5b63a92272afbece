//! The patterns that event lists, routes and workers select deliveries with.

use super::Delivery;
use crate::error::ConfigError;
use crate::provider::Provider;

/// An `event`, an `event.action`, or the start of a dotted event name.
///
/// `customer.subscription` covers Stripe's `customer.subscription.updated`, as `issues` covers
/// GitHub's `issues.opened`. An action is never matched by prefix, since the caller of a dispatch
/// can choose any action.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct EventPattern {
    text: String,
    /// A sender that knows this event by another name, and that name.
    alias: Option<(String, String)>,
}

impl EventPattern {
    /// Returns an error for a pattern that could never match.
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let text = text.trim();
        let problem = if text.is_empty() {
            "it is blank"
        } else if text.contains('*') {
            "there are no wildcards; `issues` already covers every action of `issues`"
        } else if text.contains(',') {
            "it contains a comma; give each event as an entry of its own"
        } else if text.starts_with('.') || text.ends_with('.') {
            "it starts or ends with a dot"
        } else if text.contains(char::is_control) {
            "it contains a control character"
        } else {
            return Ok(Self {
                text: text.to_owned(),
                alias: Provider::event_alias(text),
            });
        };
        Err(ConfigError::new(format!(
            "{text:?} is not an event pattern: {problem}"
        )))
    }

    /// Parses a whole list. Returns an error if it is empty, since it would select nothing.
    pub(crate) fn parse_list(
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Self>, ConfigError> {
        let patterns = patterns
            .into_iter()
            .map(|pattern| Self::parse(pattern.as_ref()))
            .collect::<Result<Vec<_>, _>>()?;
        if patterns.is_empty() {
            return Err(ConfigError::new("the event list is empty"));
        }
        Ok(patterns)
    }

    /// The pattern as it was written.
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// The pattern as this sender's deliveries spell it.
    pub(crate) fn spelled_by(&self, provider: &Provider) -> &str {
        match &self.alias {
            Some((sender, name)) if sender == provider.name() => name,
            _ => &self.text,
        }
    }

    /// Every spelling of the pattern, for a store that does not know who sent a delivery.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = &str> {
        let alias = self.alias.as_ref().map(|(_, name)| name.as_str());
        std::iter::once(self.as_str()).chain(alias)
    }

    #[inline]
    pub(crate) fn matches(&self, delivery: &Delivery) -> bool {
        let pattern = self.spelled_by(delivery.provider());
        // The first letter rules out most of a long list.
        pattern.as_bytes().first() == delivery.event().as_bytes().first()
            && covers(pattern, delivery)
    }
}

fn covers(pattern: &str, delivery: &Delivery) -> bool {
    let event = delivery.event();
    if let Some(rest) = event.strip_prefix(pattern) {
        let scheme = delivery.provider().scheme();
        return rest.is_empty() || (rest.starts_with('.') && scheme.has_event_hierarchy());
    }
    let wanted = pattern
        .strip_prefix(event)
        .and_then(|rest| rest.strip_prefix('.'));
    wanted.is_some() && wanted == delivery.action()
}
