//! The store on an application's sqlx pool.

// The two versions of sqlx are separate crates with the same API, so one file serves both.
#[cfg(feature = "sqlx-0_8")]
#[path = "."]
mod v0_8 {
    use ::sqlx;
    mod driver;
}

#[cfg(feature = "sqlx-0_9")]
#[path = "."]
mod v0_9 {
    use ::sqlx_0_9 as sqlx;
    #[allow(clippy::duplicate_mod)]
    mod driver;
}

use futures_util::future::BoxFuture;

use crate::store::StoreError;
use crate::store::postgres::store::PostgresStore;

impl PostgresStore {
    /// Uses your application's `sqlx::PgPool`, and brings the schema up to date.
    ///
    /// The store holds a connection only while a statement runs, and at most 8 at once. It opens up
    /// to three more outside the pool, with the pool's options: two while the pool has none to
    /// spare, and one on which a worker listens for new deliveries.
    ///
    /// ```no_run
    /// use tower_webhook::store::PostgresStore;
    /// use tower_webhook::{BoxError, Inbox};
    /// # #[cfg(not(feature = "sqlx-0_8"))] use sqlx_0_9 as sqlx;
    ///
    /// async fn inbox(pool: &sqlx::PgPool) -> Result<Inbox, BoxError> {
    ///     Ok(Inbox::new("mybot", PostgresStore::from_sqlx(pool.clone()).await?))
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Returns an error if the database cannot be used. The kind is
    /// [`NewerSchema`](crate::store::StoreErrorKind::NewerSchema) if a newer version of this crate
    /// has migrated the database.
    pub async fn from_sqlx(pool: impl SqlxPool) -> Result<Self, StoreError> {
        pool.open().await
    }
}

/// A `sqlx::PgPool` of version 0.8 or 0.9, with the feature `sqlx-0_8` or `sqlx-0_9`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `sqlx::PgPool` of a version that tower-webhook was built for",
    note = "enable tower-webhook's feature `sqlx-0_8` or `sqlx-0_9`, whichever matches your sqlx, \
            and pass the pool by value"
)]
pub trait SqlxPool: Sealed {}

/// It is public only because [`SqlxPool`] is. No other crate can name it.
pub trait Sealed: Send {
    fn open(self) -> BoxFuture<'static, Result<PostgresStore, StoreError>>;
}
