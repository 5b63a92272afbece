//! Real processes on a PostgreSQL server that these tests may crash.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const SERVER: &str = "TEST_FAULTY_POSTGRES_URL";

/// Held by each test, so that none crashes the server under another.
static SERVER_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

async fn pg_ctl(arguments: &str) {
    let script = format!("{} {arguments}", server("TEST_FAULTY_POSTGRES_CONTROL"));
    let mut command = Command::new("sh");
    command.args(["-c", &script]).stdout(Stdio::null());
    let status = tokio::task::spawn_blocking(move || command.status()).await;
    assert!(status.unwrap().unwrap().success());
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn tls_checks_the_certificate_and_the_name_when_required() {
    const ENCRYPTED_SESSIONS: &str = "
        SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE application_name = 'tower-webhook' AND ssl";

    let _lock = SERVER_LOCK.lock().await;
    let database = Database::on(SERVER).await;
    let roots = format!("sslrootcert={}/ca.pem", server("TEST_CERTIFICATES"));
    // The certificate is for `localhost`.
    let by_address = database.url.clone();
    let by_name = by_address.replace("127.0.0.1", "localhost");

    let verified = format!("{by_name}?sslmode=verify-full&{roots}");
    for url in [&verified, &by_address] {
        let _store = PostgresStore::connect(url).await.unwrap();
        assert!(database.number(ENCRYPTED_SESSIONS).await > 0);
    }

    let unknown_authority = format!("{by_name}?sslmode=require");
    let wrong_name = format!("{by_address}?{roots}");
    for url in [unknown_authority, wrong_name] {
        let error = PostgresStore::connect(&url).await.unwrap_err();
        assert!(error.to_string().contains("certificate"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn an_acknowledged_commit_survives_a_crash_though_commits_default_to_asynchronous() {
    let _lock = SERVER_LOCK.lock().await;
    let database = Database::on(SERVER).await;
    let inbox = Inbox::new("test", database.store().await);
    inbox.accept(&push(1).delivery()).await.unwrap();

    pg_ctl("-m immediate restart").await;
    eventually(async || inbox.stats().await.is_ok()).await;
    assert_eq!(count(&inbox, State::Received).await, 1);
}

#[derive(Clone, Copy)]
enum Fault {
    KillReceiver,
    KillWorker,
    FreezeWorker,
    CrashDatabase,
    CutConnections,
}

const FAULTS: [Fault; 5] = [
    Fault::KillReceiver,
    Fault::KillWorker,
    Fault::FreezeWorker,
    Fault::CrashDatabase,
    Fault::CutConnections,
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers; run scripts/test"]
async fn under_kills_freezes_crashes_and_cuts_nothing_is_lost_and_effects_happen_once() {
    let _lock = SERVER_LOCK.lock().await;
    let scratch = scratch();
    let dir = scratch.path();
    let database = Database::on(SERVER).await;
    let cuts = Arc::new(AtomicUsize::new(0));
    let url = start_proxy(&database, cuts.clone()).await;

    let mut workers = [start_worker(dir, &url).await, start_worker(dir, &url).await];
    let mut receivers = [
        start_receiver(dir, &url).await,
        start_receiver(dir, &url).await,
    ];
    let load = Arc::new(Load::default());
    *load.receivers.lock().unwrap() = vec![receivers[0].addr, receivers[1].addr];
    let senders: Vec<_> = (0..4).map(|_| tokio::spawn(load.clone().send())).collect();

    let mut rng = fastrand::Rng::with_seed(4);
    let rounds = rounds(1);
    let count_effects = async || database.number("SELECT count(*) FROM deployments").await;
    for fault in FAULTS.repeat(rounds) {
        sleep(ms(rng.u64(50..300))).await;
        let victim = rng.usize(..2);
        match fault {
            Fault::KillReceiver => {
                // Stop sending to it first, because another test's server could get its port.
                load.receivers.lock().unwrap()[victim] = receivers[1 - victim].addr;
                receivers[victim].kill();
                receivers[victim] = start_receiver(dir, &url).await;
                load.receivers.lock().unwrap()[victim] = receivers[victim].addr;
            }
            Fault::KillWorker => {
                workers[victim].kill();
                workers[victim] = start_worker(dir, &url).await;
            }
            Fault::FreezeWorker => {
                workers[victim].signal("STOP");
                sleep(ms(3000)).await;
                workers[victim].signal("CONT");
            }
            Fault::CrashDatabase => {
                let before = load.unavailable.load(SeqCst);
                pg_ctl("-m immediate stop").await;
                eventually(async || load.unavailable.load(SeqCst) > before + 10).await;
                pg_ctl("start").await;
            }
            Fault::CutConnections => {
                cuts.store(20, SeqCst);
                eventually(async || cuts.load(SeqCst) == 0).await;
            }
        }
        // Both receiving and handling must resume.
        let effects = count_effects().await;
        let acknowledged = load.acknowledged().len();
        eventually(async || count_effects().await > effects).await;
        eventually(async || load.acknowledged().len() > acknowledged).await;
    }
    load.is_over.store(true, SeqCst);
    try_join_all(senders).await.unwrap();

    println!("{rounds} of each fault");
    assert_each_ran_once_and_in_order(&database, &load).await;
    for process in workers.iter_mut().chain(&mut receivers) {
        process.terminate().await;
    }
}

async fn assert_each_ran_once_and_in_order(database: &Database, load: &Load) {
    const OVERTAKEN: &str = "
        SELECT count(*) FROM (
            SELECT d.number < lag(d.number) OVER (PARTITION BY e.repository ORDER BY e.number)
                AS was_overtaken
            FROM deployments e JOIN tower_webhook.deliveries d ON d.id = e.delivery
        ) ordered
        WHERE was_overtaken";

    let inbox = Inbox::new("deployer", database.store().await);
    eventually(async || inbox.stats().await.unwrap().pending() == 0).await;
    let client = connect(&database.url).await;
    let effects = client
        .query("SELECT delivery FROM deployments", &[])
        .await
        .unwrap();
    let handled: BTreeSet<String> = effects.iter().map(|row| row.get(0)).collect();
    let acknowledged = load.acknowledged();
    let entries = entries(&inbox).await;
    println!(
        "{} acknowledged, {} answered 503, {} effects, {} retried",
        acknowledged.len(),
        load.unavailable.load(SeqCst),
        effects.len(),
        entries.iter().filter(|entry| entry.attempts > 1).count(),
    );

    let lost: Vec<_> = acknowledged.difference(&handled).collect();
    assert!(lost.is_empty(), "lost: {lost:?}");
    assert_eq!(effects.len(), handled.len(), "an effect happened twice");
    assert_eq!(count(&inbox, State::Dead).await, 0);
    assert_eq!(database.number(OVERTAKEN).await, 0);
}

async fn start_receiver(dir: &Path, url: &str) -> Process {
    let mut command = example(dir, "replicas");
    command.arg("receive").env("DATABASE_URL", url);
    Process::listening(&mut command).await
}

async fn start_worker(dir: &Path, url: &str) -> Process {
    let mut command = example(dir, "replicas");
    command.arg("work").env("DATABASE_URL", url);
    command.env_remove("WEBHOOK_SECRET");
    let mut worker = Process::spawn(&mut command);
    worker.says("working").await;
    worker
}

/// What the senders share.
#[derive(Default)]
struct Load {
    receivers: Mutex<Vec<SocketAddr>>,
    next_number: AtomicUsize,
    acknowledged: Mutex<BTreeSet<String>>,
    unavailable: AtomicUsize,
    is_over: AtomicBool,
}

impl Load {
    /// Sends each delivery to both receivers, until the load is over.
    async fn send(self: Arc<Self>) {
        let http = Http::new();
        while !self.is_over.load(SeqCst) {
            let number = self.next_number.fetch_add(1, SeqCst);
            let receivers = self.receivers.lock().unwrap().clone();
            for addr in receivers {
                let request = push_to(number, number % 16).signed(&secrets());
                let answer = tokio::time::timeout(ms(10_000), http.try_send(addr, request))
                    .await
                    .expect("no answer within GitHub's ten seconds");
                // There is no answer if the receiver has been killed.
                if let Some(answer) = answer {
                    self.record(number, answer.status);
                }
            }
            sleep(ms(10)).await;
        }
    }

    fn record(&self, number: usize, status: u16) {
        if matches!(status, 200 | 202) {
            let id = format!("id-{number}");
            self.acknowledged.lock().unwrap().insert(id);
        } else {
            assert_eq!(status, 503);
            self.unavailable.fetch_add(1, SeqCst);
        }
    }

    fn acknowledged(&self) -> BTreeSet<String> {
        self.acknowledged.lock().unwrap().clone()
    }
}

/// Starts a proxy in front of the database, and returns the database's URL through it.
///
/// While `cuts` is above zero, the proxy drops a reply, closes that connection and counts down. The
/// statement has then been committed, and its sender does not know.
async fn start_proxy(database: &Database, cuts: Arc<AtomicUsize>) -> String {
    let host = database.url.split(['@', '/']).nth(3).unwrap();
    let server: SocketAddr = host.parse().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, server, cuts.clone()));
        }
    });
    format!("{}?sslmode=disable", database.url.replace(host, &proxy))
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    cuts: Arc<AtomicUsize>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();

    let requests = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        Ok(())
    };
    let replies = async {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let length = from_server.read(&mut buffer).await?;
            if length == 0 || take_cut(&cuts) {
                return Ok(());
            }
            to_client.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}

fn take_cut(cuts: &AtomicUsize) -> bool {
    cuts.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1))
        .is_ok()
}
