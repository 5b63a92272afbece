//! A command that can be sent more than once.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, ErrorKind, RedisResult, Script, ServerErrorKind, ToRedisArgs, Value};

use crate::store::Digest;

pub(super) struct Request {
    /// The hash tag of the command's keys, which decides its node in a cluster.
    pub(super) tag: u16,
    command: Cmd,
    /// The script that the command runs.
    script: Option<&'static Script>,
    /// How many times the command has been sent without a reply.
    unanswered: AtomicU32,
}

impl Request {
    /// A command that goes to the server that holds `key`.
    pub(super) fn command(key: Digest, command: Cmd) -> Self {
        Self {
            tag: hash_tag(key),
            command,
            script: None,
            unanswered: AtomicU32::new(0),
        }
    }

    /// A call of a script whose keys are a receipt's and, if there is one, its fingerprint's.
    pub(super) fn script(
        script: &'static Script,
        key: Digest,
        fingerprint: Option<Digest>,
    ) -> Self {
        let key_count = if fingerprint.is_some() { 2 } else { 1 };
        let mut command = redis::cmd("EVALSHA");
        command
            .arg(script.get_hash())
            .arg(key_count)
            .arg(redis_key(key))
            .arg(fingerprint.map(redis_key));
        Self {
            script: Some(script),
            ..Self::command(key, command)
        }
    }

    pub(super) fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }

    /// Whether the server may have run the command without its reply arriving.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.unanswered.load(Relaxed) > 0
    }

    /// Sends the command, and loads its script if the server does not have it.
    ///
    /// `is_asking` is for a cluster node that is still importing the keys' slot.
    pub(super) async fn send(
        &self,
        socket: &mut MultiplexedConnection,
        is_asking: bool,
    ) -> RedisResult<Value> {
        let reply = self.send_once(socket, is_asking).await;
        if let Err(error) = &reply
            && error.kind() == ErrorKind::Server(ServerErrorKind::NoScript)
            && let Some(script) = self.script
        {
            script.load_async(socket).await?;
            return self.send_once(socket, is_asking).await;
        }
        reply
    }

    async fn send_once(
        &self,
        socket: &mut MultiplexedConnection,
        is_asking: bool,
    ) -> RedisResult<Value> {
        self.unanswered.fetch_add(1, Relaxed);
        let reply = if is_asking {
            // `ASKING` applies to the next command only, so no other request may come between.
            let mut pipeline = redis::pipe();
            pipeline.cmd("ASKING").add_command(self.command.clone());
            let mut replies = socket.send_packed_commands(&pipeline, 0, 2).await?;
            replies.pop().unwrap_or(Value::Nil)
        } else {
            socket.send_packed_command(&self.command).await?
        };
        self.unanswered.fetch_sub(1, Relaxed);
        reply.extract_error()
    }
}

pub(super) fn redis_key(digest: Digest) -> String {
    format!("webhook:{{{:04x}}}{digest}", hash_tag(digest))
}

/// The digests of one receipt share their first two bytes. Using those as the hash tag keeps the
/// receipt's keys in one cluster slot.
fn hash_tag(digest: Digest) -> u16 {
    let [first, second, ..] = digest.0;
    u16::from_be_bytes([first, second])
}
