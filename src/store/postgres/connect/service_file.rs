//! Reads the named groups of parameters in `pg_service.conf`.

use std::fs;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::keywords;
use super::syntax::Pairs;
use crate::error::ConfigError;

/// Where Debian's and Red Hat's builds of libpq keep the system's file.
const SYSTEM_FOLDERS: [&str; 2] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql"];

/// Returns the parameters of a service, from the user's file or else from the system's.
pub(super) fn look_up(service: &str, environment: &Environment) -> Result<Pairs, ConfigError> {
    let user_file = match environment.variable("PGSERVICEFILE") {
        Some(path) => Some(PathBuf::from(path)),
        None => environment.service_file(),
    };
    let system_folders = match environment.variable("PGSYSCONFDIR") {
        Some(folder) => vec![folder],
        None => SYSTEM_FOLDERS.to_vec(),
    };
    let system_files = system_folders
        .into_iter()
        .map(|folder| Path::new(folder).join("pg_service.conf"))
        .filter(|path| path.exists());

    for path in user_file.into_iter().chain(system_files) {
        if let Some(pairs) = read_section(&path, service)? {
            return Ok(pairs);
        }
    }
    Err(ConfigError::new(format!(
        "no service file defines the service `{service}`"
    )))
}

fn read_section(path: &Path, service: &str) -> Result<Option<Pairs>, ConfigError> {
    let file = path.display();
    let bytes = fs::read(path)
        .map_err(|error| ConfigError::caused_by(format!("cannot read {file}"), error))?;
    let text = String::from_utf8_lossy(&bytes);

    let heading = format!("[{service}]");
    let mut lines = text.lines().map(str::trim_ascii).zip(1..);
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }

    let mut pairs = Pairs::new();
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match line.split_once('=') {
            Some((key, value)) if key != "service" && keywords::is_known(key) => {
                pairs.push((key.to_owned(), value.to_owned()));
            }
            _ => {
                return Err(ConfigError::new(format!(
                    "line {number} of {file} is not `key=value` with a key that a service can set"
                )));
            }
        }
    }
    Ok(Some(pairs))
}
