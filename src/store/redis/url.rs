//! Reads a URL the way redis-cli does.

use std::env;

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::error::store_error;
use crate::store::StoreError;

/// The variables that valkey-cli and redis-cli take a password from.
const PASSWORD_VARIABLES: [&str; 2] = ["VALKEYCLI_AUTH", "REDISCLI_AUTH"];

const DEFAULT_HOST: &str = "127.0.0.1";

/// Parses `url`. `default_password` is used if the URL has no password.
pub(super) fn parse(
    url: &str,
    default_password: Option<&str>,
) -> Result<ConnectionInfo, StoreError> {
    let (url, userinfo) = split_userinfo(url.trim());
    let info = url.into_connection_info().map_err(store_error)?;
    // The redis crate would obey this if any other dependency turned on its feature for it.
    if let ConnectionAddr::TcpTls { insecure: true, .. } = info.addr() {
        return Err(StoreError::message(
            "the server's certificate is always checked, so `#insecure` is not supported; to \
             trust a private authority, set SSL_CERT_FILE to its certificate",
        ));
    }

    // Without a colon, the text before the `@` is a password.
    let (user, password) = userinfo.split_once(':').unwrap_or(("", userinfo));
    let mut settings = info.redis_settings().clone();
    if !user.is_empty() {
        settings = settings.set_username(decode(user)?);
    }
    if !password.is_empty() {
        settings = settings.set_password(decode(password)?);
    }
    if settings.password().is_none() {
        if let Some(password) = default_password {
            settings = settings.set_password(password);
        } else if settings.username().is_some() {
            // Without any password, the redis crate would not log in, and act as the default user.
            settings = settings.set_password("");
        }
    }
    Ok(info.set_redis_settings(settings))
}

pub(super) fn password_from_environment() -> Option<String> {
    PASSWORD_VARIABLES
        .into_iter()
        .filter_map(|variable| env::var(variable).ok())
        .find(|password| !password.is_empty())
}

/// Returns the URL without its user and password, and those two. They are taken out first, because
/// redis-cli lets a password contain characters such as `/` and `#`, and a URL parser does not.
fn split_userinfo(url: &str) -> (String, &str) {
    match url.split_once("://") {
        Some((scheme, rest)) if !scheme.to_ascii_lowercase().ends_with("unix") => {
            let (userinfo, place) = rest.rsplit_once('@').unwrap_or(("", rest));
            let has_host = !place.is_empty() && !place.starts_with([':', '/']);
            let host = if has_host { "" } else { DEFAULT_HOST };
            (format!("{scheme}://{host}{place}"), userinfo)
        }
        // The URL of a socket has its user and password in the query.
        _ => (url.to_owned(), ""),
    }
}

fn decode(text: &str) -> Result<String, StoreError> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|error| {
        StoreError::new(error).context("the URL's user or password is not valid UTF-8")
    })?;
    Ok(decoded.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_and_the_database_have_defaults() {
        for (url, address, database) in [
            ("redis://", "127.0.0.1:6379", 0),
            ("redis:///3", "127.0.0.1:6379", 3),
            ("redis://secret@:7000", "127.0.0.1:7000", 0),
            ("REDIS://cache/", "cache:6379", 0),
            ("valkey://cache:7000/2?protocol=3", "cache:7000", 2),
            ("redis://a:b/c@[::1]:7000/1", "::1:7000", 1),
        ] {
            let info = parse(url, None).unwrap();
            assert_eq!(info.addr().to_string(), address, "{url}");
            assert_eq!(info.redis_settings().db(), database, "{url}");
        }
    }

    #[test]
    fn the_urls_password_comes_before_the_default() {
        for (url, default, user, password) in [
            ("redis://cache", None, None, None),
            ("redis://:@cache", None, None, None),
            ("redis://secret@cache", None, None, Some("secret")),
            ("redis://:secret@cache", None, None, Some("secret")),
            ("redis://app:@cache", None, Some("app"), Some("")),
            ("redis://a%3Ab:%40+@cache", None, Some("a:b"), Some("@+")),
            ("redis://app:/?#:@@cache", None, Some("app"), Some("/?#:@")),
            ("redis://cache", Some("env"), None, Some("env")),
            ("redis://app:@cache", Some("env"), Some("app"), Some("env")),
            ("redis://own@cache", Some("env"), None, Some("own")),
        ] {
            let info = parse(url, default).unwrap();
            assert_eq!(info.redis_settings().username(), user, "{url}");
            assert_eq!(info.redis_settings().password(), password, "{url}");
        }
    }

    #[test]
    fn what_cannot_be_obeyed_is_refused() {
        for (url, cause) in [
            ("rediss://cache#insecure", "SSL_CERT_FILE"),
            ("valkeys://app:secret@cache/0#insecure", "SSL_CERT_FILE"),
            ("redis://cache/one", "database"),
            ("redis://%ff@cache", "UTF-8"),
            ("http://cache", "did not parse"),
        ] {
            let message = parse(url, None).unwrap_err().to_string();
            assert!(message.contains(cause), "{url}: {message}");
        }
    }
}
