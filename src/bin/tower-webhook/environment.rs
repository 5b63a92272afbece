//! Flags that come from `WEBHOOK_*` variables.
//!
//! One environment often serves several subcommands, so a variable that was set for one of them
//! must not change what another does.

use std::env;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};

/// These run as services, so every flag can come from the environment.
const SERVICES: [&str; 2] = ["serve", "recover"];

/// The other subcommands are typed by hand. They read only the store's location and the signing
/// settings from the environment. Filters and `--yes` must be given as flags.
const SHARED_FLAGS: [&str; 10] = [
    "inbox",
    "name",
    "encryption-key-file",
    "provider",
    "secret-file",
    "signature-header",
    "signature-prefix",
    "signature-encoding",
    "id-from",
    "event-from",
];

/// Parses the command line and the environment, and exits on bad usage.
pub fn parse(command: Command) -> ArgMatches {
    let command = command.mut_subcommands(|subcommand| {
        let is_service = SERVICES.contains(&subcommand.get_name());
        with_environment(subcommand, is_service)
    });
    let matches = command
        .try_get_matches()
        .unwrap_or_else(|error| exit_with(&error));

    if let Some("send" | "verify") = matches.subcommand_name()
        && let Some(provider) = first_of_several_providers()
        && !is_on_command_line("provider")
    {
        eprintln!(
            "note: WEBHOOK_PROVIDER lists several senders; using {provider:?}, \
             unless you pass --provider"
        );
    }
    matches
}

/// Whether `--flag` was typed, as opposed to coming from its variable.
pub fn is_on_command_line(flag: &str) -> bool {
    env::args_os()
        .skip(1)
        .take_while(|argument| argument != "--")
        .any(|argument| {
            let argument = argument.to_string_lossy();
            let name = argument.split('=').next().unwrap_or_default();
            name.strip_prefix("--") == Some(flag)
        })
}

fn with_environment(command: Command, is_service: bool) -> Command {
    command
        .mut_args(|arg| with_variable(arg, is_service))
        .mut_subcommands(|subcommand| with_environment(subcommand, is_service))
}

fn with_variable(mut arg: Arg, is_service: bool) -> Arg {
    let Some(flag) = arg.get_long() else {
        return arg;
    };
    let takes_variable = if is_service {
        !is_overruled(flag)
    } else {
        SHARED_FLAGS.contains(&flag)
    };
    if !takes_variable {
        return arg;
    }
    // Only `serve` takes a list, and its first sender is the one that answers at `/webhook`.
    if !is_service
        && flag == "provider"
        && let Some(first) = first_of_several_providers()
    {
        return arg.default_value(first);
    }

    let variable = variable_for(flag);
    if matches!(arg.get_action(), ArgAction::SetTrue) {
        // clap would count a switch that is set to false in its conflicts.
        if is_false(&variable) {
            return arg;
        }
        arg = arg.value_parser(BoolishValueParser::new());
    }
    // A value can hold a database password.
    arg.env(variable).hide_env_values(true)
}

/// Whether another choice of store makes this flag's variable irrelevant. It may have been set
/// for the `inbox` subcommand, or for another receiver.
fn is_overruled(flag: &str) -> bool {
    match flag {
        "inbox" => is_on_command_line("dedupe"),
        "dedupe" => is_on_command_line("inbox"),
        // Only an inbox stores payloads.
        "encryption-key-file" => {
            let is_inline_by_variable = is_set("dedupe") && !is_on_command_line("inbox");
            is_inline_by_variable || is_on_command_line("dedupe")
        }
        _ => false,
    }
}

fn first_of_several_providers() -> Option<String> {
    let providers = env::var(variable_for("provider")).ok()?;
    let (first, _others) = providers.split_once(',')?;
    Some(first.trim().to_owned())
}

/// clap's errors name flags even where a variable set them, so this names the variable too.
fn exit_with(error: &clap::Error) -> ! {
    error.print().ok();
    if error.kind() == ErrorKind::ArgumentConflict {
        let message = error.to_string();
        let (conflict, _usage) = message.split_once("\n\n").unwrap_or_default();
        let words = conflict.split([' ', '\'', '\n']);
        for flag in words.filter_map(|word| word.strip_prefix("--")) {
            if is_set(flag) && !is_on_command_line(flag) {
                eprintln!("note: --{flag} comes from {}", variable_for(flag));
            }
        }
    }
    std::process::exit(error.exit_code())
}

fn is_false(variable: &str) -> bool {
    let value = env::var(variable).unwrap_or_default().to_ascii_lowercase();
    matches!(value.as_str(), "false" | "no" | "off" | "0")
}

fn is_set(flag: &str) -> bool {
    env::var_os(variable_for(flag)).is_some()
}

fn variable_for(flag: &str) -> String {
    format!("WEBHOOK_{}", flag.to_uppercase().replace('-', "_"))
}
