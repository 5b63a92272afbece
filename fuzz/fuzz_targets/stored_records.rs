//! Whatever bytes a store hands back, reading them gives a delivery or an error.
#![no_main]

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tower_webhook::store::*;
use tower_webhook::{Inbox, Secrets};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Besides the bytes as they are, a record whose lengths are right, so that its head and body get read.
    let (head, body) = data.split_at(data.iter().position(|&byte| byte == b'\n').unwrap_or(0));
    let length = body.len().min(14);
    let framed = [
        &[1][..],
        &(head.len() as u32).to_le_bytes(),
        &(length as u32).to_le_bytes(),
        head,
        &[(length as u8) << 4],
        &body[..length],
    ]
    .concat();
    let compressed_as_given = [
        &[1, 42, 0, 0, 0, data.len() as u8, 0, 0, 0][..],
        br#"["github","1","push",null,null,"a",1,1,[]]"#,
        data,
    ]
    .concat();

    for record in [data.to_vec(), framed, compressed_as_given] {
        let inbox = Inbox::new("fuzz", OneRecord(record.into()))
            .encrypt_with(&Secrets::new([b'k'; 32]).unwrap())
            .unwrap();
        let (summary, received_at) = (Summary::default(), std::time::UNIX_EPOCH);
        let entry = Entry::new(1, Digest([0; 16]), summary, State::Dead, received_at);
        if let Ok(Some(delivery)) = inbox.show(&entry).now_or_never().unwrap() {
            std::hint::black_box((
                delivery.repository(),
                delivery.git_ref(),
                delivery.received_at(),
            ));
        }
    }
});

struct OneRecord(Bytes);

macro_rules! only_payload {
    ($($name:ident($($argument:ty),*) -> $answer:ty;)*) => {
        #[async_trait]
        impl InboxStore for OneRecord {
            async fn payload(&self, _: i64) -> Result<Option<Bytes>, StoreError> {
                Ok(Some(self.0.clone()))
            }

            fn wakeups(&self) -> tokio::sync::watch::Receiver<()> {
                unreachable!()
            }

            $(async fn $name(&self, $(_: $argument),*) -> Result<$answer, StoreError> { unreachable!() })*
        }
    };
}

only_payload! {
    accept(NewEntry) -> Admission;
    claim(&JobRequest) -> Vec<Job>;
    renew(&[Ticket], Duration) -> Vec<bool>;
    settle(&[Settlement], bool) -> Vec<Option<State>>;
    receivers() -> Vec<String>;
    stats(&str, bool) -> Stats;
    list(&str, &Filter) -> Vec<Entry>;
    holds(Digest) -> bool;
    replay(&[i64]) -> u64;
    discard(&[i64]) -> u64;
    prune(&str, Duration, u32) -> u64;
}
