//! The parameters that a connection string may have.

/// The parameters that take effect, each with the variable that supplies its default.
const HONOURED: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// libpq's parameters that this client cannot honour, and that it would be unsafe to ignore.
pub(super) const UNSUPPORTED: &[(&str, Option<&str>)] = &[
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslpassword", None),
    // Older ways to set `sslmode`, when `normalize` does not know their value.
    ("requiressl", None),
    ("ssl", None),
];

/// Parameters that mean nothing to this client and have no bearing on security.
///
/// They are listed so that any other name can be refused: it may be a misspelt `sslmode`.
const IGNORED: &[&str] = &[
    // libpq's.
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "max_protocol_version",
    "sslcompression",
    "sslkeylogfile",
    // Those that hosting providers add, and those of other clients that share the URL.
    "charset",
    "connection_limit",
    "currentSchema",
    "encoding",
    "pgbouncer",
    "pool",
    "pool_max_conns",
    "pool_min_conns",
    "pool_timeout",
    "prepared_statements",
    "schema",
    "serverVersion",
    "socket_timeout",
    "statement-cache-capacity",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
    "workaround",
];

/// The spellings of sqlx and tokio-postgres, each with libpq's.
const ALIASES: &[(&str, &str)] = &[
    ("keepalives_retries", "keepalives_count"),
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
];

pub(super) fn is_known(key: &str) -> bool {
    HONOURED
        .iter()
        .chain(UNSUPPORTED)
        .any(|(name, _)| *name == key)
        || ALIASES.iter().any(|(alias, _)| *alias == key)
        || IGNORED.contains(&key)
        || server_option(key).is_some()
}

/// Returns libpq's usual spelling of a parameter and its value.
pub(super) fn normalize<'a>(key: &'a str, value: &'a str) -> (&'a str, &'a str) {
    if let Some((_, name)) = ALIASES.iter().find(|(alias, _)| *alias == key) {
        return (name, value);
    }
    match (key, value) {
        ("ssl", "true" | "1") | ("requiressl", "1") => ("sslmode", "require"),
        ("requiressl", "0") => ("sslmode", "prefer"),
        _ => (key, value),
    }
}

/// Returns the name of the server setting in sqlx's `options[name]`.
pub(super) fn server_option(key: &str) -> Option<&str> {
    key.strip_prefix("options[")?.strip_suffix(']')
}

/// Yields each parameter that has a variable, with the name of that variable.
pub(super) fn variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    HONOURED
        .iter()
        .chain(UNSUPPORTED)
        .filter_map(|&(name, variable)| Some((name, variable?)))
}
