//! Inline receipts in Redis or Valkey. The logic is in the two Lua scripts.

mod connection;
mod receipts;

pub use self::receipts::RedisStore;
