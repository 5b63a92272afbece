//! The inbox and inline receipts in PostgreSQL.
//!
//! The logic is in the SQL functions of `sql/logic/`. The Rust code batches calls to them, and
//! gives each call a deadline. Only `driver/` and `connect/` know which client library is in use.

mod accept_batch;
mod admin;
mod batcher;
mod checkout;
#[cfg(feature = "postgres")]
mod connect;
mod database;
mod driver;
mod inbox;
mod receipt_batch;
mod receipts;
mod rows;
mod schema;
mod store;
mod wakeups;

#[cfg(feature = "postgres")]
pub use self::driver::pool::PostgresPool;
#[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9"))]
pub use self::driver::sqlx::SqlxPool;
pub use self::store::PostgresStore;
