//! Two receivers and two workers of the `replicas` example, and the database that they share.

use std::net::SocketAddr;
use std::process::Command;

use crate::postgres_faults::census::Census;
use crate::postgres_faults::driver::Driver;
use crate::support::*;

/// The application names of the workers' own pools, which the census leaves out.
pub const WORKERS: [&str; 2] = ["handlers-0", "handlers-1"];

/// The example's table, with a column that tells which worker wrote a row.
const DEPLOYMENTS: &str = "
    CREATE TABLE deployments (
        number bigserial, delivery text, repository text, sha text,
        worker text DEFAULT current_setting('application_name')
    );
    ALTER TABLE deployments OWNER TO app";

pub struct Site {
    pub driver: Driver,
    pub census: Census,
    pub workers: Vec<Process>,
    receivers: Vec<Process>,
    receiver_ports: [ReservedPort; 2],
    /// Stands for a host name that follows the primary. Clients on sqlx use it, since they take
    /// only one host.
    name: Proxy,
    hosts: Vec<Host>,
    /// An index into `hosts`.
    primary: usize,
    has_failed_over: bool,
    disk: Option<SmallDisk>,
    dir: tempfile::TempDir,
}

/// A server and the network in front of it.
pub struct Host {
    pub postgres: Postgres,
    network: Proxy,
}

impl Site {
    pub async fn with_one_server(driver: Driver) -> Self {
        Self::start(driver, vec![Postgres::new().await], None).await
    }

    pub async fn with_a_standby(driver: Driver) -> Self {
        let primary = Postgres::new().await;
        let standby = primary.add_standby().await;
        Self::start(driver, vec![primary, standby], None).await
    }

    pub async fn on_a_small_disk(driver: Driver) -> Self {
        let disk = SmallDisk::mount(128).await;
        let postgres = Postgres::in_dir(disk.path()).await;
        Self::start(driver, vec![postgres], Some(disk)).await
    }

    pub fn receiver_addrs(&self) -> [SocketAddr; 2] {
        self.receiver_ports.each_ref().map(ReservedPort::addr)
    }

    pub fn primary(&self) -> &Host {
        &self.hosts[self.primary]
    }

    pub fn primary_mut(&mut self) -> &mut Host {
        &mut self.hosts[self.primary]
    }

    pub fn standby(&self) -> &Host {
        &self.hosts[1 - self.primary]
    }

    pub fn disk(&self) -> &SmallDisk {
        self.disk.as_ref().unwrap()
    }

    /// The proxies through which the processes reach the primary.
    pub fn routes_to_primary(&mut self) -> Vec<&mut Proxy> {
        let mut routes = vec![&mut self.name];
        if self.driver == Driver::TokioPostgres {
            routes.push(&mut self.hosts[self.primary].network);
        }
        routes
    }

    pub async fn kill_and_replace_receiver(&mut self, index: usize) {
        self.receivers[index].kill();
        self.receivers[index] = self.start_receiver(index).await;
    }

    pub async fn kill_and_replace_worker(&mut self, index: usize) {
        self.workers[index].kill();
        self.workers[index] = self.start_worker(index).await;
    }

    /// Promotes the standby and moves the name to it. The old primary is left as it is.
    pub async fn fail_over(&mut self) {
        self.standby().postgres.promote().await;
        self.primary = 1 - self.primary;
        self.has_failed_over = true;
        self.name.lead_to(self.primary().postgres.addr()).await;
    }

    /// Clears away what a fault has left: silent connections, and a primary that was replaced.
    pub async fn repair(&mut self) {
        if self.has_failed_over {
            let roles = self
                .hosts
                .get_disjoint_mut([self.primary, 1 - self.primary]);
            let [primary, replaced] = roles.unwrap();
            replaced.postgres.follow(&primary.postgres).await;
            replaced.network.lead_to(replaced.postgres.addr()).await;
            self.has_failed_over = false;
        }
        self.name.close_silent_connections();
        for host in &self.hosts {
            host.network.close_silent_connections();
        }
    }

    pub async fn effects(&self) -> Effects {
        Effects(connect(&self.primary().postgres.admin_url()).await)
    }

    /// Checks that every process is still running, and ends without an error when asked to.
    pub async fn terminate(mut self) {
        for process in self.workers.iter_mut().chain(&mut self.receivers) {
            process.terminate().await;
        }
    }

    async fn start(driver: Driver, servers: Vec<Postgres>, disk: Option<SmallDisk>) -> Self {
        servers[0].execute(DEPLOYMENTS).await;
        let name = Proxy::to(servers[0].addr()).await;
        let census = Census::default();
        let mut hosts = Vec::new();
        for postgres in servers {
            census.watch(&postgres);
            let network = Proxy::to(postgres.addr()).await;
            hosts.push(Host { postgres, network });
        }

        let mut site = Self {
            driver,
            census,
            workers: Vec::new(),
            receivers: Vec::new(),
            receiver_ports: [ReservedPort::new(), ReservedPort::new()],
            name,
            hosts,
            primary: 0,
            has_failed_over: false,
            disk,
            dir: scratch(),
        };
        for index in 0..2 {
            site.workers.push(site.start_worker(index).await);
            site.receivers.push(site.start_receiver(index).await);
        }
        site
    }

    async fn start_receiver(&self, index: usize) -> Process {
        let mut command = self.replica("receive", index);
        command.env("WEBHOOK_ADDR", self.receiver_addrs()[index].to_string());
        Process::listening(&mut command).await
    }

    async fn start_worker(&self, index: usize) -> Process {
        let mut command = self.replica("work", index);
        let url = application_url(WORKERS[index], &[self.name.addr()]);
        command.env("DATABASE_URL", url);
        command.env_remove("WEBHOOK_SECRET");
        let mut worker = Process::spawn(&mut command);
        worker.says("working").await;
        worker
    }

    fn replica(&self, role: &str, index: usize) -> Command {
        let hosts = if self.driver == Driver::TokioPostgres {
            self.hosts.iter().map(|host| host.network.addr()).collect()
        } else {
            vec![self.name.addr()]
        };
        let url = application_url(&format!("store-{role}-{index}"), &hosts);
        let mut command = example(self.dir.path(), "replicas");
        command.arg(role).env("INBOX_URL", url);
        command.env("INBOX_DRIVER", self.driver.name());
        command
    }
}

/// Shows the end of each process's log if the test is failing.
impl Drop for Site {
    fn drop(&mut self) {
        const LINES: usize = 20;

        if !std::thread::panicking() {
            return;
        }
        for (role, processes) in [("worker", &self.workers), ("receiver", &self.receivers)] {
            for process in processes {
                let log = process.stderr();
                let lines: Vec<_> = log.lines().collect();
                let end = lines[lines.len().saturating_sub(LINES)..].join("\n");
                println!("A {role} on {} logged:\n{end}", self.driver.name());
            }
        }
    }
}

/// Reads the rows that the handlers have written.
pub struct Effects(tokio_postgres::Client);

pub struct Effect {
    /// The number that the sender gave the delivery.
    pub number: usize,
    pub worker: String,
}

impl Effects {
    /// Returns the effects of the deliveries from number `first` on, in the order of their writing.
    pub async fn from(&self, first: usize) -> Vec<Effect> {
        // A test push has its number in place of a commit's hash.
        const QUERY: &str =
            "SELECT sha, worker FROM deployments WHERE sha::bigint >= $1 ORDER BY number";
        // Callers poll, and must leave the processor to what they wait for.
        const PAUSE: Duration = Duration::from_millis(100);

        sleep(PAUSE).await;
        let rows = self.0.query(QUERY, &[&(first as i64)]).await.unwrap();
        rows.iter()
            .map(|row| Effect {
                number: row.get::<_, &str>("sha").parse().unwrap(),
                worker: row.get("worker"),
            })
            .collect()
    }
}
