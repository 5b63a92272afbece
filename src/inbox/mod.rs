#![doc = include_str!("../../docs/inbox.md")]

mod accept;
mod backlog;
#[cfg(feature = "encryption")]
mod cipher;
mod manage;
mod record;
mod settings;

pub(crate) use self::record::Unreadable;
pub use self::settings::{Inbox, OrderBy};
