//! The integration tests, in one binary. Those that need a server are ignored; `scripts/test` starts the servers and runs them.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod support;

mod bodies;
mod corpus;
mod events;
mod hosts;
mod inbox;
mod inline;
mod policy;
mod secrets;
mod senders;
mod signatures;
mod stacking;
mod workers;

#[cfg(feature = "cli")]
mod cli_inbox;
#[cfg(feature = "cli")]
mod cli_serve;
#[cfg(feature = "cli")]
mod cli_tools;
#[cfg(feature = "cli")]
mod crashes;
#[cfg(feature = "encryption")]
mod encryption;
#[cfg(feature = "cli")]
mod formats;
#[cfg(feature = "forward")]
mod forwarding;
#[cfg(feature = "guards")]
mod guards;
#[cfg(feature = "cli")]
mod postgres;
#[cfg(feature = "cli")]
mod postgres_faults;
#[cfg(feature = "cli")]
mod recovery;
#[cfg(feature = "cli")]
mod redis;
#[cfg(feature = "cli")]
mod replicas;
#[cfg(feature = "cli")]
mod sqlite;
#[cfg(feature = "cli")]
mod telemetry;
