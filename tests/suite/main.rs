//! The integration tests, in one binary. Those that need a server are ignored; `scripts/test` starts the servers and runs them.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod support;

mod bodies;
mod corpus;
mod equivalence;
mod events;
mod hosts;
mod inbox;
mod inline;
mod own_store;
mod policy;
mod readiness;
mod routes;
mod secrets;
mod senders;
mod signatures;
mod simulation;
mod stacking;
#[cfg(any(feature = "forward", feature = "postgres", feature = "redis"))]
mod tls;
mod workers;

#[cfg(feature = "cli")]
mod cli_inbox;
#[cfg(feature = "cli")]
mod cli_serve;
#[cfg(feature = "cli")]
mod cli_server;
#[cfg(feature = "cli")]
mod cli_tools;
#[cfg(feature = "sqlite")]
mod crashes;
#[cfg(feature = "encryption")]
mod encryption;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod floods;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
mod formats;
#[cfg(feature = "forward")]
mod forwarding;
#[cfg(feature = "guards")]
mod guards;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod postgres_connect;
#[cfg(feature = "postgres")]
mod postgres_faults;
#[cfg(feature = "recovery")]
mod recovery;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "cli")]
mod replicas;
#[cfg(feature = "sqlite")]
mod sqlite;
mod telemetry;
