//! A worker's hold on an inbox entry.

/// Proves that a worker holds an inbox entry. It stays good until another claim replaces it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket {
    /// The entry's number in its store.
    pub entry: i64,
    /// The fencing token of the claim.
    pub token: i64,
}
