//! Pools of tokio-postgres connections.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tokio_postgres::Client;

use super::from_own_settings;
use crate::error::BoxError;
use crate::store::StoreError;
use crate::store::postgres::connect::Target;
use crate::store::postgres::database::MAX_CALLS;

/// A pool of tokio-postgres connections.
///
/// Implement this for your application's pool, from any crate, and pass it to
/// [`PostgresStore::from_pool`](crate::store::PostgresStore::from_pool).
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
///
///     fn discard(connection: Self::Connection) {
///         drop(deadpool_postgres::Object::take(connection));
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

    /// Disposes of a connection that should not be used again, because its statement got no
    /// answer or its server has become read-only.
    ///
    /// Close the connection if your pool allows that, so that the store can follow a failover. By
    /// default, it returns to the pool.
    fn discard(connection: Self::Connection) {
        drop(connection);
    }
}

/// Makes the server drop a session within a minute once the network has cut it off. By default that
/// takes two hours. A pooler's sessions are shared with other clients, so they are left alone.
const NOTICE_A_VANISHED_CLIENT: &str = concat!(
    "SELECT set_config('tcp_keepalives_idle', '30', false),
            set_config('tcp_keepalives_interval', '5', false),
            set_config('tcp_keepalives_count', '4', false),
            set_config('tcp_user_timeout', '50s', false) ",
    from_own_settings!("'application_name'")
);

/// Once a pool's worth of attempts to connect has not succeeded, the next ones are this far apart.
/// A paused pooler counts each against its limit, even after it has been given up.
const ATTEMPT_INTERVAL: Duration = Duration::from_millis(500);

/// The pool that the store opens when it is given a URL.
pub(super) struct DefaultPool {
    target: Target,
    idle: Idle,
    slots: Arc<Semaphore>,
    attempts: Mutex<Attempts>,
}

impl DefaultPool {
    pub(super) fn new(target: &Target) -> Self {
        Self {
            target: target.clone(),
            idle: Idle::default(),
            slots: Arc::new(Semaphore::new(MAX_CALLS)),
            attempts: Mutex::default(),
        }
    }

    fn take_idle(&self) -> Option<Session> {
        let mut idle = lock(&self.idle);
        idle.retain(|session| !session.client.is_closed());
        idle.pop()
    }

    async fn connect(&self) -> Result<Session, StoreError> {
        lock(&self.attempts).start()?;
        let result = self.open_session().await.map_err(StoreError::new);
        let mut attempts = lock(&self.attempts);
        match &result {
            Ok(_) => *attempts = Attempts::default(),
            Err(error) => attempts.last_error = Some(error.clone()),
        }
        result
    }

    async fn open_session(&self) -> Result<Session, BoxError> {
        let (client, mut connection) = self.target.connect().await?;
        // The connection is not spawned yet, so dropping this future closes it.
        tokio::select! {
            configured = client.batch_execute(NOTICE_A_VANISHED_CLIENT) => configured?,
            ended = &mut connection => {
                ended?;
                return Err("the server closed the connection".into());
            }
        }
        let task = tokio::spawn(connection).abort_handle();
        Ok(Session { client, task })
    }
}

impl PostgresPool for DefaultPool {
    type Connection = Borrowed;

    async fn get(&self) -> Result<Borrowed, BoxError> {
        let slot = self.slots.clone().acquire_owned().await?;
        let session = match self.take_idle() {
            Some(session) => session,
            None => self.connect().await?,
        };
        Ok(Borrowed {
            session: Some(session),
            idle: self.idle.clone(),
            _slot: slot,
        })
    }

    fn client(connection: &Borrowed) -> &Client {
        &connection
            .session
            .as_ref()
            .expect("taken only on drop")
            .client
    }

    fn discard(mut connection: Borrowed) {
        // Otherwise the task would keep the socket open until the server has answered.
        if let Some(session) = connection.session.take() {
            session.task.abort();
        }
    }
}

/// A connection that returns to the pool when dropped.
pub(super) struct Borrowed {
    session: Option<Session>,
    idle: Idle,
    _slot: OwnedSemaphorePermit,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        lock(&self.idle).extend(self.session.take());
    }
}

struct Session {
    client: Client,
    /// The task that drives the socket.
    task: AbortHandle,
}

type Idle = Arc<Mutex<Vec<Session>>>;

/// The attempts to connect since the last one that succeeded.
#[derive(Default)]
struct Attempts {
    started: usize,
    last_started: Option<Instant>,
    last_error: Option<StoreError>,
}

impl Attempts {
    /// Returns the last attempt's error if it is too early for another.
    fn start(&mut self) -> Result<(), StoreError> {
        let is_recent = self
            .last_started
            .is_some_and(|at| at.elapsed() < ATTEMPT_INTERVAL);
        if is_recent && self.started >= MAX_CALLS {
            let unanswered = || StoreError::message("the server does not answer new connections");
            return Err(self.last_error.clone().unwrap_or_else(unanswered));
        }
        self.started += 1;
        self.last_started = Some(Instant::now());
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
