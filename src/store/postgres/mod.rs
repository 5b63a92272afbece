//! The inbox and inline receipts in PostgreSQL.
//!
//! The logic is in the functions of `sql/schema_1.sql`. The Rust code batches calls to them.

mod accept_batch;
mod batcher;
mod database;
mod inbox;
mod migrate;
mod pool;
mod receipt_batch;
mod receipts;
mod rows;
mod store;
mod target;
mod wakeups;

pub use self::pool::PostgresPool;
pub use self::store::PostgresStore;
