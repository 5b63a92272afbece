//! The inbox and inline receipts in one SQLite file.

/// The text of a statement in `sql/`.
macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!("sql/", $name, ".sql"))
    };
}

mod file;
mod inbox;
mod matches;
mod queue;
mod receipts;
mod reports;
mod store;
mod writer;

pub use self::store::SqliteStore;
