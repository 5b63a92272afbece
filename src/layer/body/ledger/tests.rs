//! Floods against the ledger alone, on a fake clock.

use fastrand::Rng;

use super::*;
use crate::body::Length;

const TICK: Duration = Duration::from_millis(10);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);
const FRAME: usize = 16 << 10;
/// A gigabyte a second, shared by all clients.
const FRAMES_PER_TICK: usize = 600;

/// Sends `sends` bytes. A forger then stalls, and starts again when it is evicted.
#[derive(Debug, Clone, Copy)]
struct Client {
    declared: Option<usize>,
    sends: usize,
    is_real: bool,
    upload: Option<UploadId>,
    sent: usize,
    starts_at: Instant,
    is_answered: bool,
}

struct Flood {
    ledger: Ledger,
    now: Instant,
    clients: Vec<Client>,
    rng: Rng,
}

impl Flood {
    fn add(&mut self, declared: Option<usize>, sends: usize, is_real: bool) {
        self.clients.push(Client {
            declared,
            sends,
            is_real,
            upload: None,
            sent: 0,
            starts_at: self.now,
            is_answered: false,
        });
    }

    fn tick(&mut self) {
        self.now += TICK;
        self.clients.retain(|client| !client.is_answered);
        let mut ready: Vec<usize> = (0..self.clients.len()).collect();
        for _ in 0..FRAMES_PER_TICK {
            while !ready.is_empty() {
                let pick = self.rng.usize(..ready.len());
                if self.send(ready[pick]) {
                    break;
                }
                ready.swap_remove(pick);
            }
            assert!(self.ledger.total <= Limits::new().memory);
        }
        if self.ledger.needs_rebalancing() {
            self.ledger.rebalance(self.now);
        }
    }

    /// Returns whether the client sent a frame.
    fn send(&mut self, index: usize) -> bool {
        let client = &mut self.clients[index];
        if self.now < client.starts_at {
            return false;
        }
        let id = *client.upload.get_or_insert_with(|| {
            let length = Length {
                declared: client.declared,
                limit: 75 << 20,
            };
            let upload = Upload::new(1000, length, self.now);
            self.ledger.begin(upload, self.now).0
        });
        match self.ledger.status(id) {
            Status::Paused => false,
            Status::Evicted => {
                assert!(!client.is_real, "evicted {client:?}");
                client.upload = None;
                client.sent = 0;
                client.starts_at = self.now + RECONNECT_DELAY;
                false
            }
            Status::Reading if client.sent < client.sends => {
                let bytes = FRAME.min(client.sends - client.sent);
                client.sent += bytes;
                self.ledger.receive(id, bytes, self.now);
                true
            }
            Status::Reading => {
                if client.is_real {
                    let holding = self.ledger.finish(id, client.sent);
                    self.ledger.release(holding);
                    client.is_answered = true;
                }
                false
            }
        }
    }
}

#[test]
fn real_bodies_get_through_any_flood_in_time_and_nothing_stays_counted() {
    for seed in 0..6 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut flood = Flood {
            ledger: Ledger::new(&Limits::new()),
            now: Instant::now(),
            clients: Vec::new(),
            rng: rng.fork(),
        };
        for _ in 0..3 {
            let sends =
                [0, 1000, 20 << 10, 250 << 10, 300 << 10, 3 << 20, 24 << 20][rng.usize(..7)];
            let declared = [Some(sends + 1), Some(25 << 20), Some(75 << 20), None][rng.usize(..4)];
            for _ in 0..((600 << 20) / sends.max(1)).min(680) {
                flood.add(declared, sends, false);
            }
        }
        for _ in 0..rng.usize(..300) {
            flood.tick();
        }

        let started = flood.now;
        for size in [8000, 200_000, 1_000_000, 25_000_000] {
            flood.add(Some(size), size, true);
        }
        while flood.clients.iter().any(|client| client.is_real) {
            flood.tick();
            assert!(flood.now - started < Duration::from_secs(10));
        }
        println!("answered after {:?}", flood.now - started);

        let mut ledger = flood.ledger;
        for id in flood.clients.iter().filter_map(|client| client.upload) {
            ledger.remove(id);
        }
        assert_eq!((ledger.total, ledger.complete, ledger.large), (0, 0, 0));
        assert_eq!(ledger.overflow, None);
    }
}

#[test]
fn a_late_sender_that_is_paused_in_a_burst_is_spared_but_one_that_trickles_is_not() {
    let mut ledger = Ledger::new(&Limits::new());
    let started = Instant::now();
    let length = Length {
        declared: Some(10 << 20),
        limit: 25 << 20,
    };
    let [bursting, trickling] = [(); 2].map(|()| {
        let (id, _) = ledger.begin(Upload::new(1000, length, started), started);
        ledger.receive(id, 1 << 20, started);
        id
    });
    ledger.hold(ledger.large_limit, false);

    let later = started + Duration::from_secs(2);
    assert_eq!(ledger.receive(bursting, FRAME, later), Status::Paused);
    assert_eq!(ledger.receive(trickling, 1000, later), Status::Paused);
    ledger.rebalance(later);

    assert_eq!(ledger.status(bursting), Status::Reading);
    assert_eq!(ledger.status(trickling), Status::Evicted);
}
