//! The inbox and inline receipts in PostgreSQL. The logic is in `sql/schema_1.sql`.

mod accept;
mod batches;
mod database;
mod inbox;
mod pool;
mod receipts;
mod steps;
mod store;
mod url;
mod wakeups;

pub use self::pool::PostgresPool;
pub use self::store::PostgresStore;
