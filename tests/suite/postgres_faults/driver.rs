//! Runs a test on each driver that is compiled in.

use std::thread;

use crate::support::*;

/// Runs `test` for all drivers side by side, since most of its time is spent waiting.
///
/// Each driver has its own runtime, on a thread whose name tells which driver has panicked.
pub fn on_each_driver(test: impl AsyncFn(Driver) + Sync) {
    let test = &test;
    thread::scope(|scope| {
        for &driver in Driver::ALL {
            let thread = thread::Builder::new().name(driver.name().to_owned());
            let spawned = thread.spawn_scoped(scope, move || {
                let mut runtime = tokio::runtime::Builder::new_multi_thread();
                runtime.worker_threads(2).enable_all();
                runtime.build().unwrap().block_on(test(driver));
            });
            spawned.unwrap();
        }
    });
}

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    TokioPostgres,
    #[cfg(feature = "sqlx-0_8")]
    Sqlx08,
    #[cfg(feature = "sqlx-0_9")]
    Sqlx09,
}

impl Driver {
    const ALL: &[Self] = &[
        Self::TokioPostgres,
        #[cfg(feature = "sqlx-0_8")]
        Self::Sqlx08,
        #[cfg(feature = "sqlx-0_9")]
        Self::Sqlx09,
    ];

    /// The name by which the `replicas` example knows the driver.
    pub fn name(self) -> &'static str {
        match self {
            Self::TokioPostgres => "tokio-postgres",
            #[cfg(feature = "sqlx-0_8")]
            Self::Sqlx08 => "sqlx-0.8",
            #[cfg(feature = "sqlx-0_9")]
            Self::Sqlx09 => "sqlx-0.9",
        }
    }

    pub async fn store(self, url: &str) -> PostgresStore {
        // So large that only the store limits how many connections it takes.
        #[cfg(any(feature = "sqlx-0_8", feature = "sqlx-0_9"))]
        const POOL_SIZE: u32 = 50;

        match self {
            Self::TokioPostgres => PostgresStore::connect(url).await.unwrap(),
            #[cfg(feature = "sqlx-0_8")]
            Self::Sqlx08 => {
                let options = sqlx::postgres::PgPoolOptions::new().max_connections(POOL_SIZE);
                let pool = options.connect(url).await.unwrap();
                PostgresStore::from_sqlx(pool).await.unwrap()
            }
            #[cfg(feature = "sqlx-0_9")]
            Self::Sqlx09 => {
                let options = sqlx_0_9::postgres::PgPoolOptions::new().max_connections(POOL_SIZE);
                let pool = options.connect(url).await.unwrap();
                PostgresStore::from_sqlx(pool).await.unwrap()
            }
        }
    }
}
