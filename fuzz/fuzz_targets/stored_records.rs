//! Whatever bytes a store hands back, reading them gives a delivery or an error.
#![no_main]

use std::hint::black_box;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::FutureExt;
use tower_webhook::store::*;
use tower_webhook::{Inbox, Secrets};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    read(data.to_vec());
    // Random bytes rarely get past the checksum and the lengths, so these records supply them.
    for content in [with_head_and_body(data), with_compressed_body(data)] {
        read(checksummed(&content));
    }
});

fn read(record: Vec<u8>) {
    let key = Secrets::new([b'k'; 32]).unwrap();
    let inbox = Inbox::new("fuzz", OneRecord(record.into()))
        .encrypt_with(&key)
        .unwrap();
    let entry = Entry::new(
        1,
        Digest([0; 16]),
        Summary::default(),
        State::Dead,
        UNIX_EPOCH,
    );
    if let Ok(Some(delivery)) = inbox.show(&entry).now_or_never().unwrap() {
        black_box(delivery.repository());
        black_box(delivery.git_ref());
        black_box(delivery.received_at());
    }
}

/// The first line is the head, and the start of the rest is the body.
fn with_head_and_body(data: &[u8]) -> Vec<u8> {
    // The most bytes that an LZ4 block can hold after a token of one byte.
    const MAX_LITERALS: usize = 14;
    let line_end = data.iter().position(|&byte| byte == b'\n').unwrap_or(0);
    let (head, rest) = data.split_at(line_end);
    let length = rest.len().min(MAX_LITERALS);
    let token = (length as u8) << 4;
    content(head, length, &[&[token], &rest[..length]].concat())
}

fn with_compressed_body(data: &[u8]) -> Vec<u8> {
    const HEAD: &[u8] = br#"["github","1","push",null,null,"a",1,1,[]]"#;
    content(HEAD, data.len() % 256, data)
}

fn content(head: &[u8], body_length: usize, compressed_body: &[u8]) -> Vec<u8> {
    let head_length = (head.len() as u32).to_le_bytes();
    let body_length = (body_length as u32).to_le_bytes();
    [&head_length, &body_length, head, compressed_body].concat()
}

fn checksummed(content: &[u8]) -> Vec<u8> {
    const KIND: &[u8] = &[3];
    let checksum = crc32fast::hash(&[KIND, content].concat());
    [KIND, &checksum.to_le_bytes(), content].concat()
}

/// A store that can only hand out this record.
struct OneRecord(Bytes);

/// Implements a trait with the methods in braces, and with the listed ones as unreachable.
macro_rules! implement {
    ($trait:ident { $($method:tt)* } $($name:ident($($argument:ty),*) -> $answer:ty;)*) => {
        #[async_trait]
        impl $trait for OneRecord {
            $($method)*

            $(async fn $name(&self, $(_: $argument),*) -> Result<$answer, StoreError> {
                unreachable!()
            })*
        }
    };
}

implement! {
    InboxStore {
        async fn payload(&self, _: i64) -> Result<Option<Bytes>, StoreError> {
            Ok(Some(self.0.clone()))
        }

        fn wakeups(&self) -> tokio::sync::watch::Receiver<()> {
            unreachable!()
        }
    }
    accept(NewEntry) -> Admission;
    claim(&JobRequest) -> Vec<Job>;
    release(&str, i64) -> ();
    renew(&[Ticket], Duration) -> Vec<bool>;
    settle(&[Settlement], bool) -> Vec<Settled>;
    backlog(&str) -> Stats;
}

implement! {
    InboxAdmin {}
    receivers() -> Vec<String>;
    stats(&str) -> Stats;
    list(&str, &Filter) -> Vec<Entry>;
    holds(Digest) -> bool;
    replay(&[i64]) -> u64;
    discard(&[i64]) -> u64;
    prune(&str, Duration, u32) -> u64;
}
