//! Logs on standard error, and the live view on a terminal.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io::IsTerminal;
use std::time::SystemTime;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{FilterExt, Targets};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use crate::output::{STDERR, STDOUT};
use crate::printable;

const AUDIT_TARGET: &str = "tower_webhook::audit";

/// Logs what goes wrong, and leaves successes to standard output. `RUST_LOG` replaces it.
const DEFAULT_FILTER: &str = "warn,tower_webhook::recovery=info,tower_webhook::worker=info";

pub fn init(with_live_view: bool) {
    // The default hook writes to standard error directly, which can block.
    std::panic::set_hook(Box::new(|panic| {
        STDERR.write_or_drop(format!("{}\n", printable(&panic.to_string())));
    }));

    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_FILTER.into());
    let log = tracing_subscriber::fmt::layer()
        .with_writer(|| &*STDERR)
        .with_ansi(std::io::stderr().is_terminal() && wants_colour());
    let registry = tracing_subscriber::registry();
    if with_live_view {
        let audit = Targets::new().with_target(AUDIT_TARGET, Level::INFO);
        registry
            .with(log.with_filter(filter.and(audit.clone().not())))
            .with(LiveView.with_filter(audit))
            .init();
    } else {
        registry.with(log).with(filter).init();
    }
}

/// Prints one aligned line for each answer and each attempt.
struct LiveView;

impl<S: Subscriber> Layer<S> for LiveView {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);

        let timestamp = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let (_date, time) = timestamp.split_once('T').unwrap_or_default();
        let outcome = outcome_column(&fields, *event.metadata().level());
        let mut line = format!("{time}  {outcome} ");

        let id = fields.get("id");
        if !id.is_empty() {
            let name = format!("{}.{}", fields.get("event"), fields.get("action"));
            let name = name.trim_end_matches('.');
            line += &format!("{name:<28} {:<24} {id}  ", fields.get("repository"));
        }
        let attempt = fields.get("attempt");
        if !matches!(attempt, "" | "1") {
            line += &format!("attempt {attempt}  ");
        }
        // A refusal's text starts with its outcome, which has a column already.
        let error = fields.get("error");
        let prefix = format!("{}: ", fields.get("outcome"));
        line += error.strip_prefix(&prefix).unwrap_or(error);

        STDOUT.write_or_drop(format!("{}\n", line.trim_end()));
    }
}

fn outcome_column(fields: &Fields, level: Level) -> String {
    const GREEN: u8 = 32;
    const YELLOW: u8 = 33;
    const RED: u8 = 31;
    const DIM: u8 = 2;

    let outcome = match fields.get("outcome") {
        "" => fields.get("message"),
        outcome => outcome,
    };
    let text = format!("{:>3} {outcome:<13}", fields.get("status"));
    if !wants_colour() {
        return text;
    }
    let colour = match (level, outcome) {
        (Level::INFO, "processed" | "accepted" | "completed") => GREEN,
        (Level::WARN, _) | (Level::INFO, "failed") => YELLOW,
        (Level::INFO, _) => DIM,
        _ => RED,
    };
    format!("\x1b[{colour}m{text}\x1b[0m")
}

fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

#[derive(Default)]
struct Fields(HashMap<&'static str, String>);

impl Fields {
    /// A field that the event lacks is empty.
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), printable(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
