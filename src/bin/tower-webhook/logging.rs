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

use crate::{print, printable};

const AUDIT: &str = "tower_webhook::audit";

/// `RUST_LOG` replaces the default, which logs what goes wrong and leaves successes to standard output.
pub fn init(with_live_view: bool) {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| "warn,tower_webhook::recovery=info,tower_webhook::worker=info".into());
    let log = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal() && wants_colour());
    let registry = tracing_subscriber::registry();
    if with_live_view {
        let audit = || Targets::new().with_target(AUDIT, Level::INFO);
        registry
            .with(log.with_filter(filter.and(audit().not())))
            .with(LiveView.with_filter(audit()))
            .init();
    } else {
        registry.with(log).with(filter).init();
    }
}

fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// One aligned line for each answer and each attempt.
struct LiveView;

impl<S: Subscriber> Layer<S> for LiveView {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let get = |name: &str| fields.0.get(name).map_or("", String::as_str);

        let colour = match (*event.metadata().level(), get("outcome")) {
            (Level::INFO, "processed" | "accepted" | "completed") => "32",
            (Level::INFO, _) => "2",
            (Level::WARN, _) => "33",
            _ => "31",
        };
        let outcome = format!(
            "{:>3} {:<13}",
            get("status"),
            fields
                .0
                .get("outcome")
                .map_or(get("message"), String::as_str)
        );
        let outcome = if wants_colour() {
            format!("\x1b[{colour}m{outcome}\x1b[0m")
        } else {
            outcome
        };
        let event = [get("event"), get("action")].join(".");
        let attempt = Some(get("attempt"))
            .filter(|&attempt| !matches!(attempt, "" | "1"))
            .map(|attempt| format!("attempt {attempt}  "));
        // A refusal's text starts with its outcome, which has a column already.
        let cause = get("error")
            .strip_prefix(&format!("{}: ", get("outcome")))
            .unwrap_or(get("error"));
        let about = match get("id") {
            "" => String::new(),
            id => format!(
                "{:<28} {:<24} {id}  ",
                event.trim_end_matches('.'),
                get("repository")
            ),
        };
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        print(
            format!(
                "{}  {outcome} {about}{}{cause}",
                &time[11..],
                attempt.unwrap_or_default()
            )
            .trim_end()
            .to_owned(),
        )
        .ok();
    }
}

#[derive(Default)]
struct Fields(HashMap<&'static str, String>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), printable(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
