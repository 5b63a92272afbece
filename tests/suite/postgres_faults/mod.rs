//! The PostgreSQL store during outages, on every driver.

mod census;
mod driver;

mod commits;
mod interruptions;
mod pgbouncer;
mod run;
mod stalls;
