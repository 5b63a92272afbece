use deadpool_postgres::{Manager, Object, Pool};
use tokio_postgres::{Client, NoTls};
use tower_webhook::BoxError;
use tower_webhook::store::PostgresPool;

/// The bot's own pool, which the inbox shares.
#[derive(Clone)]
pub struct Database(Pool);

impl Database {
    pub fn new(url: &str) -> Result<Self, BoxError> {
        Ok(Self(
            Pool::builder(Manager::new(url.parse()?, NoTls))
                .max_size(16)
                .build()?,
        ))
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
}
