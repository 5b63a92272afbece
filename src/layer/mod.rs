//! The layers, in the order in which a request meets them.

#[cfg(feature = "guards")]
pub mod source;

pub mod body;

pub mod verify;

pub mod events;

pub mod authorize;

#[cfg(feature = "guards")]
pub mod rate_limit;

pub mod dedupe;

// What several layers share.
pub(crate) mod gate;
mod lookup;
