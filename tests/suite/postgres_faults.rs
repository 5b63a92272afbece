//! Real processes on a PostgreSQL server that these tests may crash.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const SERVER: &str = "TEST_FAULTY_POSTGRES_URL";
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

async fn control(action: &'static str) {
    let command = format!("{} {action}", server("TEST_FAULTY_POSTGRES_CONTROL"));
    let status = tokio::task::spawn_blocking(move || {
        Command::new("sh")
            .args(["-c", &command])
            .stdout(Stdio::null())
            .status()
    });
    assert!(status.await.unwrap().unwrap().success());
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn tls_checks_the_certificate_and_the_name_when_required() {
    let _turn = ONE_AT_A_TIME.lock().await;
    let (database, roots) = (
        Database::on(SERVER).await,
        format!("sslrootcert={}/ca.pem", server("TEST_CERTIFICATES")),
    );
    let named = database.url.replace("127.0.0.1", "localhost");
    for url in [
        format!("{named}?sslmode=verify-full&{roots}"),
        database.url.clone(),
    ] {
        let _store = PostgresStore::connect(&url).await.unwrap();
        let sessions = "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tower-webhook' AND ssl";
        assert!(database.number(sessions).await > 0);
    }
    for url in [
        format!("{named}?sslmode=require"),
        format!("{}?{roots}", database.url),
    ] {
        assert!(
            PostgresStore::connect(&url)
                .await
                .unwrap_err()
                .to_string()
                .contains("certificate")
        );
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn an_acknowledged_commit_survives_a_crash_though_the_database_defaults_to_asynchronous_commits()
 {
    let _turn = ONE_AT_A_TIME.lock().await;
    let database = Database::on(SERVER).await;
    let inbox = Inbox::new("test", database.store().await);
    inbox.accept(&push(1).delivery()).await.unwrap();
    control("-m immediate restart").await;
    eventually(async || inbox.stats().await.is_ok()).await;
    assert_eq!(count(&inbox, State::Received).await, 1);
}

/// Passes bytes to the database. While `cuts` is above zero, it swallows a reply and closes the connection,
/// so the statement has committed and its sender does not know.
async fn proxy(database: SocketAddr, cuts: Arc<AtomicUsize>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    let relay = move |mut client: TcpStream, cuts: Arc<AtomicUsize>| async move {
        let mut server = TcpStream::connect(database).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), server.split());
        let replies = async {
            let mut bytes = vec![0; 16 << 10];
            loop {
                let length = from_server.read(&mut bytes).await?;
                if length == 0
                    || cuts
                        .fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1))
                        .is_ok()
                {
                    return Ok(0);
                }
                to_client.write_all(&bytes[..length]).await?;
            }
        };
        tokio::select! { ended = tokio::io::copy(&mut from_client, &mut to_server) => ended, ended = replies => ended }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, cuts.clone()));
        }
    });
    addr
}

#[derive(Default)]
struct Load {
    receivers: Mutex<Vec<SocketAddr>>,
    next: AtomicUsize,
    acknowledged: Mutex<BTreeSet<String>>,
    unavailable: AtomicUsize,
    is_over: AtomicBool,
}

/// Sends each delivery to both receivers.
async fn send(load: Arc<Load>) {
    let http = Http::new();
    while !load.is_over.load(SeqCst) {
        let (number, receivers) = (
            load.next.fetch_add(1, SeqCst),
            load.receivers.lock().unwrap().clone(),
        );
        for addr in receivers {
            let sending = tokio::time::timeout(
                ms(10_000),
                http.try_send(addr, push_to(number, number % 16).signed(&secrets())),
            );
            match sending
                .await
                .expect("no answer within GitHub's ten seconds")
                .map(|answer| answer.status)
            {
                Some(200 | 202) => drop(
                    load.acknowledged
                        .lock()
                        .unwrap()
                        .insert(format!("id-{number}")),
                ),
                Some(503) => drop(load.unavailable.fetch_add(1, SeqCst)),
                other => assert_eq!(other, None),
            }
        }
        sleep(ms(10)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers; run scripts/test"]
async fn under_kills_freezes_crashes_and_cuts_nothing_is_lost_and_effects_happen_once() {
    let _turn = ONE_AT_A_TIME.lock().await;
    let (dir, database, cuts, load) = (
        scratch(),
        Database::on(SERVER).await,
        Arc::new(AtomicUsize::new(0)),
        Arc::new(Load::default()),
    );
    let direct = database.url.split(['@', '/']).nth(3).unwrap();
    let url = database.url.replace(
        direct,
        &proxy(direct.parse().unwrap(), cuts.clone())
            .await
            .to_string(),
    ) + "?sslmode=disable";
    let receiver = async || {
        Process::listening(
            example(dir.path(), "replicas")
                .arg("receive")
                .env("DATABASE_URL", &url),
        )
        .await
    };
    let worker = async || {
        let mut worker = Process::spawn(
            example(dir.path(), "replicas")
                .arg("work")
                .env("DATABASE_URL", &url)
                .env_remove("WEBHOOK_SECRET"),
        );
        worker.says("working").await;
        worker
    };
    let (mut workers, mut receivers) = (
        [worker().await, worker().await],
        [receiver().await, receiver().await],
    );
    *load.receivers.lock().unwrap() = receivers.iter().map(|receiver| receiver.addr).collect();
    let senders: Vec<_> = (0..4).map(|_| tokio::spawn(send(load.clone()))).collect();

    let (mut rng, rounds) = (fastrand::Rng::with_seed(4), rounds(1));
    let effects = async || database.number("SELECT count(*) FROM deployments").await;
    for fault in (0..rounds).flat_map(|_| {
        [
            "kill receiver",
            "kill worker",
            "freeze worker",
            "crash database",
            "cut connections",
        ]
    }) {
        sleep(ms(rng.u64(50..300))).await;
        let which = rng.usize(..2);
        match fault {
            "kill receiver" => {
                // Out of the list first: its port could go to another test's server.
                load.receivers.lock().unwrap()[which] = receivers[1 - which].addr;
                receivers[which].kill();
                receivers[which] = receiver().await;
                load.receivers.lock().unwrap()[which] = receivers[which].addr;
            }
            "kill worker" => workers[which] = (workers[which].kill(), worker().await).1,
            "freeze worker" => {
                (
                    workers[which].signal("STOP"),
                    sleep(ms(3000)).await,
                    workers[which].signal("CONT"),
                )
                    .2
            }
            "crash database" => {
                let before = load.unavailable.load(SeqCst);
                control("-m immediate stop").await;
                eventually(async || load.unavailable.load(SeqCst) > before + 10).await;
                control("start").await;
            }
            _ => {
                (
                    cuts.store(20, SeqCst),
                    eventually(async || cuts.load(SeqCst) == 0).await,
                )
                    .1
            }
        }
        let before = (effects().await, load.acknowledged.lock().unwrap().len());
        eventually(async || {
            effects().await > before.0 && load.acknowledged.lock().unwrap().len() > before.1
        })
        .await;
    }
    load.is_over.store(true, SeqCst);
    futures_util::future::try_join_all(senders).await.unwrap();

    let inbox = Inbox::new("deployer", database.store().await);
    eventually(async || inbox.stats().await.unwrap().pending() == 0).await;
    let rows = connect(&database.url)
        .await
        .query("SELECT delivery FROM deployments", &[])
        .await
        .unwrap();
    let (distinct, acknowledged) = (
        BTreeSet::from_iter(rows.iter().map(|row| row.get::<_, String>(0))),
        load.acknowledged.lock().unwrap().clone(),
    );
    let retried = entries(&inbox)
        .await
        .iter()
        .filter(|entry| entry.attempts > 1)
        .count();
    println!(
        "{rounds} of each fault, {} acknowledged, {} answered 503, {} effects, {retried} retried",
        acknowledged.len(),
        load.unavailable.load(SeqCst),
        rows.len()
    );
    assert!(
        acknowledged.is_subset(&distinct),
        "lost: {:?}",
        acknowledged.difference(&distinct)
    );
    assert_eq!(
        (rows.len(), count(&inbox, State::Dead).await),
        (distinct.len(), 0)
    );
    let overtaken = "SELECT count(*) FROM (SELECT d.number < lag(d.number) OVER (PARTITION BY e.repository ORDER BY e.number) AS early
                     FROM deployments e JOIN tower_webhook.deliveries d ON d.id = e.delivery) ordered WHERE early";
    assert_eq!(database.number(overtaken).await, 0);
    for process in workers.iter_mut().chain(&mut receivers) {
        process.terminate().await;
    }
}
