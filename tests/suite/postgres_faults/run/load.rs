//! A sender like GitHub: it keeps its pace whatever the answers are, and never tries again.

use std::net::SocketAddr;
use std::time::Instant;

use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::support::*;

pub const REPOSITORIES: usize = 31;

/// Slow enough that two cores keep up with several runs at once, in a debug build.
const SEND_INTERVAL: Duration = Duration::from_millis(100);

/// How long GitHub waits for an answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// One delivery in this many goes to both receivers at once, as it would with two hooks.
const DOUBLED: usize = 5;

/// Sends numbered pushes to two receivers in turn, and records their answers.
pub struct Load {
    log: Arc<Mutex<Log>>,
    task: JoinHandle<()>,
}

impl Load {
    pub fn start(receivers: [SocketAddr; 2]) -> Self {
        let log = Arc::<Mutex<Log>>::default();
        let task = tokio::spawn(keep_sending(receivers, log.clone()));
        Self { log, task }
    }

    /// The number that the next delivery will have.
    pub fn next_number(&self) -> usize {
        self.log.lock().unwrap().next_number
    }

    /// The number of the oldest delivery that still waits for its answer, or else of the next one.
    pub fn first_unanswered(&self) -> usize {
        let log = self.log.lock().unwrap();
        log.waiting.iter().copied().min().unwrap_or(log.next_number)
    }

    /// Whether a delivery from number `first` on has been refused.
    pub fn has_refused(&self, first: usize) -> bool {
        self.has_sent(|sent| sent.number >= first && !sent.is_acknowledged())
    }

    /// Whether each receiver has acknowledged a delivery from number `first` on.
    pub fn each_receiver_has_acknowledged(&self, first: usize) -> bool {
        (0..2).all(|receiver| {
            self.has_sent(|sent| {
                sent.receiver == receiver && sent.number >= first && sent.is_acknowledged()
            })
        })
    }

    /// Waits for the answers to all that has been sent from number `first` on, and returns them.
    pub async fn answers_from(&self, first: usize) -> Vec<Sent> {
        let numbers = first..self.next_number();
        eventually(async || {
            let log = self.log.lock().unwrap();
            !log.waiting.iter().any(|number| numbers.contains(number))
        })
        .await;
        let mut answered = self.log.lock().unwrap().answered.clone();
        answered.retain(|sent| numbers.contains(&sent.number));
        answered
    }

    /// Stops sending, and returns all answers.
    pub async fn stop(mut self) -> Vec<Sent> {
        self.task.abort();
        let _ = (&mut self.task).await;
        self.answers_from(0).await
    }

    fn has_sent(&self, matches: impl Fn(&Sent) -> bool) -> bool {
        self.log.lock().unwrap().answered.iter().any(matches)
    }
}

/// A request and what became of it.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub number: usize,
    pub receiver: usize,
    pub sent_at: Instant,
    pub answered_at: Instant,
    pub reply: Reply,
}

impl Sent {
    pub fn is_acknowledged(&self) -> bool {
        matches!(self.reply, Reply::Status(200 | 202))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Status(u16),
    ConnectionFailed,
    TooLate,
}

#[derive(Default)]
struct Log {
    next_number: usize,
    /// The delivery's number for each request that has no answer yet.
    waiting: Vec<usize>,
    answered: Vec<Sent>,
}

async fn keep_sending(receivers: [SocketAddr; 2], log: Arc<Mutex<Log>>) {
    let http = Http::new();
    for number in 0.. {
        sleep(SEND_INTERVAL).await;
        let mut locked = log.lock().unwrap();
        locked.next_number = number + 1;
        for (receiver, addr) in receivers.into_iter().enumerate() {
            if number % 2 == receiver || number % DOUBLED == 0 {
                locked.waiting.push(number);
                tokio::spawn(send(http.clone(), number, receiver, addr, log.clone()));
            }
        }
    }
}

async fn send(http: Http, number: usize, receiver: usize, addr: SocketAddr, log: Arc<Mutex<Log>>) {
    let request = push_to(number, number % REPOSITORIES).signed(&secrets());
    let sent_at = Instant::now();
    let reply = match timeout(PATIENCE, http.try_send(addr, request)).await {
        Ok(Some(answer)) => Reply::Status(answer.status),
        Ok(None) => Reply::ConnectionFailed,
        Err(_elapsed) => Reply::TooLate,
    };

    let mut log = log.lock().unwrap();
    let position = log.waiting.iter().position(|&waiting| waiting == number);
    log.waiting.swap_remove(position.unwrap());
    log.answered.push(Sent {
        number,
        receiver,
        sent_at,
        answered_at: Instant::now(),
        reply,
    });
}
