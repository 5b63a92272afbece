//! The command-line program. It uses only the library's public API.

mod environment;
mod inbox;
mod logging;
mod options;
mod output;
mod recover;
mod send;
mod serve;
mod stores;
mod verify;

use std::io::{ErrorKind, Write};
use std::process::exit;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser};
use tower_webhook::Secrets;

use crate::output::{STDERR, STDOUT};

/// Receives webhooks: nothing forged gets in, nothing acknowledged is lost, nothing completed runs again.
#[derive(Parser)]
#[command(name = "tower-webhook", version)]
enum Command {
    /// Receive deliveries at POST /webhook, and print or forward each one
    Serve(Box<serve::Args>),
    /// Send a signed delivery, without GitHub
    Send(send::Args),
    /// Check a captured body against its signature, and name the likely cause of a mismatch
    Verify(verify::Args),
    /// Inspect and manage an inbox
    Inbox(inbox::Args),
    /// Ask GitHub to redeliver what never succeeded
    Recover(recover::Args),
    /// Print a new strong secret, for a hook or as an encryption key
    Secret,
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 failed, refused or no match, with the cause on standard error; 2 bad usage.";

/// How long the program's tasks get to drop what they own, such as a store that has to be closed.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

fn main() {
    let runtime = tokio::runtime::Runtime::new().expect("cannot start the async runtime");
    let code = runtime.block_on(run());
    // Dropping the runtime would wait without limit for any blocking call that is still running.
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    exit(code)
}

/// Runs the command, and returns the exit code.
async fn run() -> i32 {
    // The Redis client uses the process's provider. This fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let matches = environment::parse(with_exit_codes(Command::command()));
    let result = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Serve(args) => serve::run(*args).await,
        Command::Send(args) => send::run(args).await,
        Command::Verify(args) => verify::run(&args),
        Command::Inbox(args) => inbox::run(args).await,
        Command::Recover(args) => recover::run(args).await,
        Command::Secret => print(Secrets::generate()),
    };
    let code = match result {
        Ok(()) => 0,
        // A reader such as `head` has closed the pipe, which is not a failure.
        Err(error) if error.is::<OutputClosed>() => 0,
        Err(error) => {
            STDERR.write_or_drop(format!("error: {}\n", describe(&*error)));
            1
        }
    };
    tokio::join!(STDOUT.flush(), STDERR.flush());
    code
}

fn with_exit_codes(command: clap::Command) -> clap::Command {
    command
        .after_help(EXIT_CODES)
        .mut_subcommands(with_exit_codes)
}

#[derive(Debug)]
struct OutputClosed;

impl std::fmt::Display for OutputClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

/// Writes a line to standard output in one piece. Unlike `println!`, it does not panic on a closed pipe.
fn print(mut line: String) -> anyhow::Result<()> {
    line.push('\n');
    std::io::stdout()
        .write_all(line.as_bytes())
        .map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => anyhow::Error::msg(OutputClosed),
            _ => error.into(),
        })
}

/// Puts an error and its sources on one line, leaving out those that an outer error has quoted.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut texts: Vec<String> = Vec::new();
    for error in anyhow::Chain::new(error) {
        let text = printable(&error.to_string());
        if !texts.iter().any(|earlier| earlier.contains(&text)) {
            texts.push(text);
        }
    }
    texts.join(": ")
}

/// Escapes the control characters in text from a delivery or a peer, so that it is safe to print.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}
