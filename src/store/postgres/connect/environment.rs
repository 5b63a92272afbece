//! The variables and files from which libpq takes its defaults.

use std::collections::HashMap;
use std::path::PathBuf;

/// The `PG*` variables and the user's home directory.
#[derive(Default)]
pub(super) struct Environment {
    pub(super) variables: HashMap<String, String>,
    /// On Windows, this is libpq's folder in `%APPDATA%`.
    pub(super) home: Option<PathBuf>,
}

impl Environment {
    pub(super) fn of_process() -> Self {
        let mut variables = HashMap::new();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if name.starts_with("PG") {
                variables.insert(name.into_owned(), value.to_string_lossy().into_owned());
            }
        }
        let home = if cfg!(windows) {
            std::env::var_os("APPDATA").map(|data| PathBuf::from(data).join("postgresql"))
        } else {
            std::env::home_dir()
        };
        Self { variables, home }
    }

    /// Returns a variable's value, unless it is unset or empty.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name)?;
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn password_file(&self) -> Option<PathBuf> {
        let name = if cfg!(windows) {
            "pgpass.conf"
        } else {
            ".pgpass"
        };
        Some(self.home.as_ref()?.join(name))
    }

    /// Returns the path of the user's service file, if it exists.
    pub(super) fn service_file(&self) -> Option<PathBuf> {
        let path = self.home.as_ref()?.join(".pg_service.conf");
        path.exists().then_some(path)
    }

    /// Returns the path of a file in `~/.postgresql`, if it exists.
    pub(super) fn tls_file(&self, name: &str) -> Option<PathBuf> {
        let folder = if cfg!(windows) { "" } else { ".postgresql" };
        let path = self.home.as_ref()?.join(folder).join(name);
        path.exists().then_some(path)
    }
}
