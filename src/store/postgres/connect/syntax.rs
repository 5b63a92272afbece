//! Splits a connection string into parameters.
//!
//! A general URL parser cannot do this, because libpq's URLs may list several hosts and ports. No
//! error quotes a value, since a password with a stray delimiter can end up in any of them.

use percent_encoding::percent_decode_str;

use super::keywords;
use crate::error::ConfigError;

/// Names and values, in the order in which they were written.
pub(super) type Pairs = Vec<(String, String)>;

const SCHEMES: [&str; 2] = ["postgres", "postgresql"];

/// Reads a URL or a list of `key=value` pairs. Returns an error if a name is not known.
pub(super) fn parse(text: &str) -> Result<Pairs, ConfigError> {
    let text = text.trim_ascii();
    match text.split_once("://") {
        Some((scheme, rest)) if SCHEMES.contains(&&*scheme.to_lowercase()) => parse_url(rest),
        _ if text.is_empty() => Err(ConfigError::new("the connection string is empty")),
        _ => parse_pairs(text),
    }
}

/// Reads `user:password@host:port,host:port/dbname?key=value&key=value`, where all is optional.
fn parse_url(url: &str) -> Result<Pairs, ConfigError> {
    let (credentials, rest) = split_credentials(url);
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, dbname) = rest.split_once('/').unwrap_or((rest, ""));

    // A `/` in a password ends the hosts early, and leaves the real `@` further on. Going on would
    // send parts of the password to the resolver, and show them in errors.
    let may_have_password = credentials.contains(':') || addresses.contains(':');
    let has_stray_at = dbname.contains('@') || (query.contains('@') && !starts_with_key(query));
    if may_have_password && has_stray_at {
        return Err(ConfigError::new(
            "the URL has an `@` after its host; in a password or a database name, write `/` as \
             `%2F` and `@` as `%40`",
        ));
    }

    let (hosts, ports) = split_addresses(addresses)?;
    let mut pairs = Pairs::new();
    for (key, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ] {
        if !value.is_empty() {
            pairs.push((key.to_owned(), decode(value)?));
        }
    }
    pairs.extend(parse_query(query)?);
    Ok(pairs)
}

/// Splits a URL at the `@` that ends its user and password. The first part is empty if it has none.
fn split_credentials(url: &str) -> (&str, &str) {
    // A password may contain `?` and `@`, and so may the query.
    let query = url
        .match_indices('?')
        .map(|(start, _)| start)
        .find(|start| starts_with_key(&url[start + 1..]));
    let before_query = &url[..query.unwrap_or(url.len())];
    let path = before_query.find('/').unwrap_or(before_query.len());
    match before_query[..path].rfind('@') {
        Some(at) => (&url[..at], &url[at + 1..]),
        None => ("", url),
    }
}

fn starts_with_key(query: &str) -> bool {
    query
        .split_once('=')
        .is_some_and(|(key, _)| keywords::is_known(key))
}

/// Turns `a:1,[::1]:2` into the lists `a,::1` and `1,2`.
fn split_addresses(addresses: &str) -> Result<(String, String), ConfigError> {
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for address in addresses.split(',') {
        let parts = match address.strip_prefix('[') {
            Some(bracketed) => bracketed
                .split_once("]:")
                .or_else(|| Some((bracketed.strip_suffix(']')?, ""))),
            None => address.split_once(':').or(Some((address, ""))),
        };
        let Some((host, port)) = parts else {
            return Err(ConfigError::new(
                "write an IPv6 address in a URL as `[address]` or `[address]:port`",
            ));
        };
        hosts.push(host);
        ports.push(port);
    }
    Ok((hosts.join(","), ports.join(",")))
}

fn parse_query(query: &str) -> Result<Pairs, ConfigError> {
    let mut pairs = Pairs::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let Some((key, value)) = parameter.split_once('=') else {
            return Err(ConfigError::new("a parameter of the URL has no `=`"));
        };
        let key = decode(key)?;
        check_known(&key, &pairs)?;
        // To sqlx a `+` is a space, and to libpq it is not. Only the first reading fits `-c+`.
        let value = if key == "options" && value.starts_with("-c+") {
            decode(&value.replace('+', " "))?
        } else {
            decode(value)?
        };
        pairs.push((key, value));
    }
    Ok(pairs)
}

fn decode(text: &str) -> Result<String, ConfigError> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(ConfigError::new(
            "the URL has a percent-encoded value that is not UTF-8; write `%` itself as `%25`",
        )),
    }
}

/// Reads `key=value key = 'another value'`.
fn parse_pairs(mut text: &str) -> Result<Pairs, ConfigError> {
    let mut pairs = Pairs::new();
    while !text.is_empty() {
        let (key, rest) = text.split_once('=').unwrap_or_default();
        let key = key.trim_ascii_end();
        let is_word = key
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.[]".contains(c));
        if key.is_empty() || !is_word {
            return Err(ConfigError::new(
                "expected a `postgres://` URL or `key=value` pairs, with single quotes around a \
                 value that has spaces",
            ));
        }
        check_known(key, &pairs)?;

        // In `user= password=secret`, the user's name would be the password, and errors show it.
        let value_start = rest.trim_ascii_start();
        if value_start.starts_with("password=") && key != "password" {
            return Err(ConfigError::new(format!("`{key}` has no value")));
        }
        let (value, rest) = take_value(value_start)?;
        pairs.push((key.to_owned(), value));
        text = rest.trim_ascii_start();
    }
    Ok(pairs)
}

/// Returns the value at the start of `text`, without its quotes and backslashes, and what follows.
fn take_value(text: &str) -> Result<(String, &str), ConfigError> {
    let quoted = text.strip_prefix('\'');
    let is_quoted = quoted.is_some();
    let mut characters = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            Some('\\') => value.extend(characters.next()),
            Some('\'') if is_quoted => break,
            Some(space) if !is_quoted && space.is_ascii_whitespace() => break,
            Some(character) => value.push(character),
            None if is_quoted => return Err(ConfigError::new("a value has no closing quote")),
            None => break,
        }
    }
    Ok((value, characters.as_str()))
}

fn check_known(key: &str, earlier: &Pairs) -> Result<(), ConfigError> {
    if keywords::is_known(key) {
        return Ok(());
    }
    let message = match earlier.last() {
        // What looks like a name may be the rest of the password.
        Some((previous, _)) if previous.ends_with("password") => format!(
            "the parameter after `{previous}` is not known; if it is part of the password, quote \
             or percent-encode that"
        ),
        _ => format!("`{key}` is not a known connection parameter"),
    };
    Err(ConfigError::new(message))
}

#[cfg(test)]
mod tests {
    use super::parse;

    /// Returns the parameters as `key=value`, joined by `|`.
    fn parsed(text: &str) -> String {
        let pairs = parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        let pairs: Vec<_> = pairs.iter().map(|(k, v)| format!("{k}={v}")).collect();
        pairs.join("|")
    }

    #[test]
    fn urls_are_split_into_parameters() {
        for (url, expected) in [
            ("postgres://", ""),
            ("postgresql:///db", "dbname=db"),
            ("POSTGRES://h/\n", "host=h"),
            ("postgres://:6", "port=6"),
            ("postgres://u:@h", "user=u|host=h"),
            (
                "postgres://u:p@h:1/d",
                "user=u|password=p|host=h|port=1|dbname=d",
            ),
            (
                "postgres://a%40b:%2F%25+@/%C3%A9",
                "user=a@b|password=/%+|dbname=é",
            ),
            (
                "postgres://u:a?b=c#d:e@f@h",
                "user=u|password=a?b=c#d:e@f|host=h",
            ),
            ("postgres://h:1?user=a@b", "host=h|port=1|user=a@b"),
            (
                "postgres://h:1/d?user=a@b",
                "host=h|port=1|dbname=d|user=a@b",
            ),
            (
                "postgres://a:1,b,[::1]:3,[::2]",
                "host=a,b,::1,::2|port=1,,3,",
            ),
            ("postgres://%2Frun%2Fpg:1", "host=/run/pg|port=1"),
            ("postgres://?host=/run/pg&", "host=/run/pg"),
            ("postgres://?password=a+b%26", "password=a+b&"),
            ("postgres://?options=-c%20a%3D+1", "options=-c a=+1"),
            ("postgres://?options=-c+a%3D1", "options=-c a=1"),
        ] {
            assert_eq!(parsed(url), expected, "{url}");
        }
    }

    #[test]
    fn pairs_may_be_quoted_and_escaped() {
        for (text, expected) in [
            (" host = h\tport=1 ", "host=h|port=1"),
            (r"password='a \'b\' \\'user=u", r"password=a 'b' \|user=u"),
            (r"password=a\ b'c=d", "password=a b'c=d"),
            ("password='' user=", "password=|user="),
            ("password=postgres://x?y", "password=postgres://x?y"),
        ] {
            assert_eq!(parsed(text), expected, "{text}");
        }
    }

    #[test]
    fn an_error_names_the_fault_but_no_part_of_the_password() {
        for (text, cause) in [
            ("", "empty"),
            ("postgres://u:hunter@h?sslmod=require", "`sslmod`"),
            ("postgres://u:12/hunter@h/d", "%2F"),
            ("postgres://u:a@hunter/b@h/d", "%2F"),
            ("postgres://u:12/a?hunter=b@h/d", "%2F"),
            ("postgres://u:hunter%ff@h", "UTF-8"),
            ("postgres://u:hunter@[::1", "IPv6"),
            ("postgres://h?password=a&hunter", "no `=`"),
            ("postgres://h?password=a&hunter=b", "after `password`"),
            ("postgre://u:hunter@h?sslmode=require", "expected a"),
            ("password=a hunter", "single quotes"),
            ("password=a hunter=b", "after `password`"),
            ("password='hunter", "closing quote"),
            ("user= password=hunter", "`user` has no value"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
            assert!(!message.contains("hunter"), "{text}: {message}");
        }
    }
}
