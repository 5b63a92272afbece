//! TLS beside the application's own.
