//! Where the store gets its connections.

use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::Client;

use super::target::Target;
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
pub(super) struct DefaultPool {
    target: Target,
    idle: Arc<Mutex<Vec<Client>>>,
    slots: Arc<Semaphore>,
}

impl DefaultPool {
    pub(super) fn new(target: &Target) -> Self {
        Self {
            target: target.clone(),
            idle: Arc::default(),
            slots: Arc::new(Semaphore::new(POOL_SIZE)),
        }
    }

    fn take_idle(&self) -> Option<Client> {
        let mut idle = self.idle.lock().unwrap();
        idle.retain(|client| !client.is_closed());
        idle.pop()
    }
}

impl PostgresPool for DefaultPool {
    type Connection = Pooled;

    async fn get(&self) -> Result<Pooled, BoxError> {
        let slot = self.slots.clone().acquire_owned().await?;
        let client = match self.take_idle() {
            Some(client) => client,
            None => {
                let (client, connection) = self.target.connect().await?;
                tokio::spawn(connection);
                client
            }
        };
        Ok(Pooled {
            client: Some(client),
            idle: self.idle.clone(),
            _slot: slot,
        })
    }

    fn client(connection: &Pooled) -> &Client {
        connection.client.as_ref().expect("taken only on drop")
    }

    fn discard(mut connection: Pooled) {
        connection.client = None;
    }
}

/// A connection that returns to the pool when dropped.
pub(super) struct Pooled {
    client: Option<Client>,
    idle: Arc<Mutex<Vec<Client>>>,
    _slot: OwnedSemaphorePermit,
}

impl Drop for Pooled {
    fn drop(&mut self) {
        self.idle.lock().unwrap().extend(self.client.take());
    }
}
