//! Where the store gets its connections.

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use tokio_postgres::Client;

use super::url::Target;
use crate::error::BoxError;

/// A pool of tokio-postgres connections.
///
/// Implement this for your application's pool, from any crate, and pass it to
/// [`PostgresStore::from_pool`](super::PostgresStore::from_pool).
///
/// ```
/// use tower_webhook::BoxError;
/// use tower_webhook::store::{PostgresPool, tokio_postgres::Client};
///
/// struct AppPool(deadpool_postgres::Pool);
///
/// impl PostgresPool for AppPool {
///     type Connection = deadpool_postgres::Object;
///
///     async fn get(&self) -> Result<Self::Connection, BoxError> {
///         Ok(self.0.get().await?)
///     }
///
///     fn client(connection: &Self::Connection) -> &Client {
///         connection
///     }
/// }
/// ```
pub trait PostgresPool: Send + Sync + 'static {
    /// A connection that returns to the pool when dropped.
    type Connection: Send + Sync;

    /// Takes a connection from the pool.
    ///
    /// The store uses it for one statement, and leaves no open transaction or changed setting.
    fn get(&self) -> impl Future<Output = Result<Self::Connection, BoxError>> + Send;

    /// Returns the client inside a connection.
    fn client(connection: &Self::Connection) -> &Client;

    /// Disposes of a connection that should not be used again, because its statement was cancelled
    /// or its server has become read-only.
    ///
    /// Close the connection if your pool allows that. By default, it returns to the pool.
    fn discard(connection: Self::Connection) {
        drop(connection);
    }
}

const POOL_SIZE: usize = 16;

/// The pool that the store opens when it is given a URL.
pub(super) struct DefaultPool(Pool);

impl DefaultPool {
    pub(super) fn new(target: &Target) -> Result<Self, BoxError> {
        let manager = Manager::new(target.config.clone(), target.tls.clone());
        let pool = Pool::builder(manager).max_size(POOL_SIZE).build()?;
        Ok(Self(pool))
    }
}

impl PostgresPool for DefaultPool {
    type Connection = Object;

    async fn get(&self) -> Result<Object, BoxError> {
        self.0.get().await.map_err(|error| match error {
            PoolError::Backend(cause) => cause.into(),
            other => other.into(),
        })
    }

    fn client(connection: &Object) -> &Client {
        connection
    }

    fn discard(connection: Object) {
        drop(Object::take(connection));
    }
}
