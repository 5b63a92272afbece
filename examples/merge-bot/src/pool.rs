//! The bot's own connection pool, which the inbox shares.

use deadpool_postgres::{Manager, Object, Pool};
use tokio_postgres::{Client, NoTls};
use tower_webhook::BoxError;
use tower_webhook::store::PostgresPool;

const MAX_CONNECTIONS: usize = 16;

#[derive(Clone)]
pub struct Database(Pool);

impl Database {
    pub fn new(url: &str) -> Result<Self, BoxError> {
        let manager = Manager::new(url.parse()?, NoTls);
        let pool = Pool::builder(manager).max_size(MAX_CONNECTIONS).build()?;
        Ok(Self(pool))
    }
}

impl PostgresPool for Database {
    type Connection = Object;

    async fn get(&self) -> Result<Object, BoxError> {
        Ok(self.0.get().await?)
    }

    fn client(connection: &Object) -> &Client {
        connection
    }

    fn discard(connection: Object) {
        drop(Object::take(connection));
    }
}
