use deadpool_postgres::{Manager, Object, Pool};
use tokio_postgres::Client;

use super::url::Target;
use crate::error::BoxError;

/// Your own pool of tokio-postgres connections, whichever crate and version it comes from.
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

    /// Takes a connection. The store uses it for one statement and leaves no transaction or setting behind.
    fn get(&self) -> impl Future<Output = Result<Self::Connection, BoxError>> + Send;

    /// The client inside a connection.
    fn client(connection: &Self::Connection) -> &Client;

    /// Gets a connection whose statement was given up on, and which may hang. Close it if your pool can.
    fn discard(connection: Self::Connection) {
        drop(connection);
    }
}

/// The pool behind a URL.
pub(super) struct OwnPool(Pool);

impl OwnPool {
    pub(super) fn new(target: &Target) -> Result<Self, BoxError> {
        Ok(Self(
            Pool::builder(Manager::new(target.config.clone(), target.tls.clone()))
                .max_size(16)
                .build()?,
        ))
    }
}

impl PostgresPool for OwnPool {
    type Connection = Object;

    async fn get(&self) -> Result<Object, BoxError> {
        self.0.get().await.map_err(|error| match error {
            deadpool_postgres::PoolError::Backend(cause) => cause.into(),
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
