//! The PostgreSQL store during outages, on every driver.

mod census;
pub mod driver;

mod commits;
mod interruptions;
mod pgbouncer;
mod run;
mod stalls;
