//! Keeps enough of the disk free to drain the inbox.
//!
//! Finishing a delivery takes room too, because its payload is overwritten with zeros and those go
//! through the log. The log can be emptied only if the database has room to grow by the pages that
//! were added in it. A store that filled its disk could do neither.

use std::cell::Cell;
use std::path::Path;

use super::error::{Error, Result};
use super::files::OpenFiles;
use super::transaction::Transaction;
use crate::store::StoreErrorKind;

const MIB: u64 = 1024 * 1024;

/// New deliveries leave an eighth of the disk free, within these bounds.
const MIN_RESERVE: u64 = MIB;
const MAX_RESERVE: u64 = 64 * MIB;

/// With this much free space, there is no need to work out the reserve.
const PLENTY: u64 = 4096 * MIB;

/// The bytes that storing or finishing a delivery writes, apart from its payload.
const DELIVERY_OVERHEAD: u64 = 32 * 1024;

/// The disk space that one transaction may use.
pub(super) struct Budget {
    left: Cell<u64>,
    reserve: u64,
    log_is_empty: bool,
}

impl Budget {
    pub(super) fn unlimited() -> Self {
        Self {
            left: Cell::new(u64::MAX),
            reserve: 0,
            log_is_empty: true,
        }
    }

    pub(super) fn measure(files: &OpenFiles) -> Self {
        let Some(space) = Space::of(&files.paths.database) else {
            return Self::unlimited();
        };
        let log_size = files.log_size();
        Self {
            // Emptying the log can make the database grow by as much as the log holds.
            left: Cell::new(space.available.saturating_sub(log_size)),
            reserve: (space.total / 8).clamp(MIN_RESERVE, MAX_RESERVE),
            log_is_empty: log_size == 0,
        }
    }

    pub(super) fn is_tight(&self) -> bool {
        self.left.get() < MAX_RESERVE
    }

    /// Returns an error if erasing `size` bytes could leave no room to empty the log.
    pub(super) fn spend_on_erasing(&self, size: u64) -> Result<()> {
        let cost = size.saturating_add(DELIVERY_OVERHEAD);
        // With an empty log it is safe to try, and the compressed payload may well fit.
        if self.spend(cost) < cost && !self.log_is_empty {
            return Err(Error::new(StoreErrorKind::Full, "the disk is full"));
        }
        Ok(())
    }

    /// Returns what was left before.
    fn spend(&self, bytes: u64) -> u64 {
        self.left.replace(self.left.get().saturating_sub(bytes))
    }
}

/// Returns an error if storing a delivery with a payload of `size` bytes would use up the reserve.
pub(super) fn spend_on_storing(tx: &Transaction<'_>, size: u64) -> Result<()> {
    let cost = size + DELIVERY_OVERHEAD;
    // Once in the log, and once in the database.
    let left = tx.budget.spend(2 * cost);
    if left > PLENTY + 2 * cost {
        return Ok(());
    }

    let to_erase = largest_delivery(tx)?.max(cost);
    // The file never shrinks, so the room that draining makes is in its free pages.
    let to_store = if free_pages_size(tx)? >= cost {
        MIN_RESERVE / 2
    } else {
        cost + tx.budget.reserve
    };
    if left < to_store + to_erase {
        let message = "the disk is nearly full, and the rest is kept for finishing deliveries";
        return Err(Error::new(StoreErrorKind::Full, message));
    }
    Ok(())
}

/// Whether the log should be emptied at once, while the database has room for it.
pub(super) fn is_log_crowding(files: &OpenFiles) -> bool {
    let log_size = files.log_size();
    let is_crowded = |space: Space| space.available < MAX_RESERVE + 2 * log_size;
    log_size > 0 && Space::of(&files.paths.database).is_some_and(is_crowded)
}

/// Returns 0 if the minimum reserve covers every unfinished delivery.
fn largest_delivery(tx: &Transaction<'_>) -> Result<u64> {
    tx.query_row(
        "SELECT coalesce(max(size), 0) FROM webhook_jobs INDEXED BY webhook_jobs_large
         WHERE size > 262144",
        [],
        |row| row.get(0).map(i64::cast_unsigned),
    )
}

fn free_pages_size(tx: &Transaction<'_>) -> Result<u64> {
    let pages: u32 = tx.query_row("PRAGMA freelist_count", [], |row| row.get(0))?;
    let page_size: u32 = tx.query_row("PRAGMA page_size", [], |row| row.get(0))?;
    Ok(u64::from(pages) * u64::from(page_size))
}

/// The size of a file system, in bytes.
struct Space {
    total: u64,
    available: u64,
}

impl Space {
    /// Returns `None` if the file system does not say.
    #[cfg(unix)]
    fn of(path: &Path) -> Option<Self> {
        let stats = rustix::fs::statvfs(path).ok()?;
        (stats.f_blocks > 0).then(|| Self {
            total: stats.f_blocks.saturating_mul(stats.f_frsize),
            available: stats.f_bavail.saturating_mul(stats.f_frsize),
        })
    }

    #[cfg(not(unix))]
    fn of(_path: &Path) -> Option<Self> {
        None
    }
}
