//! The inbox and inline receipts in one SQLite file.
//!
//! A call goes from the `store` to the `writer` thread, which runs it in a transaction on the
//! `database`. Reports run on connections of their own.

// The public type and its traits.
mod admin;
mod inbox;
mod receipts;
mod store;

// The statements.
mod claim;
mod clock;
mod columns;
mod history;
mod jobs;
mod matches;
mod migration;
mod payloads;
mod queue;
mod reports;
mod schema;

// The connections, and the files under them.
mod application;
mod batch;
mod connection;
mod database;
mod disk;
mod error;
mod files;
mod lock;
mod session;
mod transaction;
mod writer;

pub use self::store::SqliteStore;
