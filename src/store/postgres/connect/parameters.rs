//! Merges a connection's parameters from the places where libpq looks for them.

use std::collections::HashMap;
use std::fmt;

use super::environment::Environment;
use super::{keywords, service_file, syntax};
use crate::error::ConfigError;

/// The value of each parameter, under libpq's name for it.
#[derive(Default)]
pub(super) struct Parameters {
    values: HashMap<String, Value>,
    /// The server settings that were given in sqlx's form, `options[name]=value`.
    server_options: Vec<(String, String)>,
}

struct Value {
    text: String,
    /// The variable that supplied the value, so that an error can point to it.
    variable: Option<&'static str>,
}

impl Parameters {
    /// Takes each parameter from the string, or else from the service file, or else from its
    /// variable.
    ///
    /// Returns an error if any of them asks for something that this client cannot do.
    pub(super) fn gather(text: &str, environment: &Environment) -> Result<Self, ConfigError> {
        let mut parameters = Self::default();
        // In a string the last value of a parameter wins, and in a service file the first.
        for (key, value) in syntax::parse(text)?.iter().rev() {
            parameters.set_if_absent(key, value, None);
        }
        if let Some(service) = parameters
            .get("service")
            .or(environment.variable("PGSERVICE"))
        {
            for (key, value) in service_file::look_up(service, environment)? {
                parameters.set_if_absent(&key, &value, None);
            }
        }
        for (key, variable) in keywords::variables() {
            if let Some(value) = environment.variable(variable) {
                parameters.set_if_absent(key, value, Some(variable));
            }
        }
        if environment.variable("PGREQUIRESSL") == Some("1") {
            parameters.set_if_absent("sslmode", "require", Some("PGREQUIRESSL"));
        }
        parameters.refuse_unsupported()?;
        Ok(parameters)
    }

    /// Returns a parameter's value, unless it is absent or empty.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let text = &self.values.get(key)?.text;
        (!text.is_empty()).then_some(text)
    }

    /// Returns the items of a comma-separated parameter.
    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        match self.get(key) {
            Some(list) => list.split(',').collect(),
            None => Vec::new(),
        }
    }

    pub(super) fn integer(&self, key: &str) -> Result<Option<i32>, ConfigError> {
        let Some(text) = self.get(key) else {
            return Ok(None);
        };
        match text.trim().parse() {
            Ok(integer) => Ok(Some(integer)),
            Err(_) => Err(self.invalid(key, "must be a whole number")),
        }
    }

    /// Returns the meaning of a parameter that must be one of a few words.
    ///
    /// An empty value is an error, so that `sslmode=` cannot hide a stricter `PGSSLMODE`.
    pub(super) fn choice<T: Copy>(
        &self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.values.get(key) else {
            return Ok(None);
        };
        for (word, meaning) in choices {
            if value.text.eq_ignore_ascii_case(word) {
                return Ok(Some(*meaning));
            }
        }
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        Err(self.invalid(key, format!("supports only: {}", words.join(", "))))
    }

    /// Returns the command-line options for the server's process.
    pub(super) fn options(&self) -> Option<String> {
        let mut options = Vec::from_iter(self.get("options").map(str::to_owned));
        for (name, value) in &self.server_options {
            let value = value.replace('\\', r"\\").replace(' ', r"\ ");
            options.push(format!("-c {name}={value}"));
        }
        (!options.is_empty()).then(|| options.join(" "))
    }

    /// Returns an error that names a parameter and its variable, but not its value.
    pub(super) fn invalid(&self, key: &str, fault: impl fmt::Display) -> ConfigError {
        match self.values.get(key).and_then(|value| value.variable) {
            Some(variable) => ConfigError::new(format!("`{key}` (set by {variable}) {fault}")),
            None => ConfigError::new(format!("`{key}` {fault}")),
        }
    }

    fn set_if_absent(&mut self, key: &str, value: &str, variable: Option<&'static str>) {
        let (key, value) = keywords::normalize(key, value);
        if self.values.contains_key(key) {
            return;
        }
        if let Some(name) = keywords::server_option(key) {
            self.server_options
                .push((name.to_owned(), value.to_owned()));
        }
        let text = value.to_owned();
        self.values.insert(key.to_owned(), Value { text, variable });
    }

    fn refuse_unsupported(&self) -> Result<(), ConfigError> {
        for (key, _) in keywords::UNSUPPORTED {
            if self.get(key).is_some() {
                return Err(self.invalid(key, "is not supported"));
            }
        }
        self.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        self.choice("min_protocol_version", &[("3.0", ())])?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gather(text: &str, variables: &[(&str, &str)]) -> Result<Parameters, ConfigError> {
        let mut environment = Environment::default();
        for &(name, value) in variables {
            environment.variables.insert(name.into(), value.into());
        }
        Parameters::gather(text, &environment)
    }

    #[test]
    fn the_string_beats_the_service_file_which_beats_the_variables() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let services = "[other]\nport=9\n\n[app]\n # a comment\nhost=b\nuser=b\nuser=x\n[last]\n?";
        std::fs::write(&file, services).unwrap();
        let variables = [
            ("PGSERVICEFILE", file.path().to_str().unwrap()),
            ("PGSERVICE", "app"),
            ("PGHOST", "c"),
            ("PGUSER", "c"),
            ("PGPORT", "3"),
            ("PGPASSWORD", "c"),
        ];

        let parameters = gather("postgres://x?host=a&password=", &variables).unwrap();
        assert_eq!(parameters.get("host"), Some("a"));
        assert_eq!(parameters.get("user"), Some("b"));
        assert_eq!(parameters.get("port"), Some("3"));
        assert_eq!(parameters.get("password"), None);

        for (service, cause) in [("typo", "`typo`"), ("last", "line 10")] {
            let error = gather(&format!("service={service}"), &variables)
                .err()
                .unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn other_spellings_mean_the_same() {
        for query in ["ssl-mode=require", "ssl=true", "requiressl=1"] {
            let url = format!("postgres://?{query}");
            let parameters = gather(&url, &[("PGSSLMODE", "disable")]).unwrap();
            assert_eq!(parameters.get("sslmode"), Some("require"), "{query}");
        }
        let parameters = gather("postgres://", &[("PGREQUIRESSL", "1")]).unwrap();
        assert_eq!(parameters.get("sslmode"), Some("require"));

        let parameters = gather("postgres://?options[a]=1%202", &[("PGOPTIONS", "-c b=3")]);
        assert_eq!(parameters.unwrap().options().unwrap(), r"-c b=3 -c a=1\ 2");
    }

    #[test]
    fn a_security_setting_that_cannot_be_honoured_is_refused_by_name() {
        for (key, variable, value) in [
            ("sslcrl", "PGSSLCRL", "revoked.pem"),
            ("sslcrldir", "PGSSLCRLDIR", "revoked"),
            ("gssencmode", "PGGSSENCMODE", "require"),
            ("require_auth", "PGREQUIREAUTH", "scram-sha-256"),
            ("requirepeer", "PGREQUIREPEER", "postgres"),
        ] {
            let error = gather(&format!("{key}={value}"), &[]).err().unwrap();
            assert!(error.to_string().contains(key), "{error}");
            let error = gather("postgres://", &[(variable, value)]).err().unwrap();
            assert!(error.to_string().contains(variable), "{error}");
        }
    }
}
