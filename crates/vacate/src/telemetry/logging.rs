//! Logs in NTH's two formats, with the fields of the instance's span on every line.

use std::{
    fmt::{self, Write as _},
    io::{self, Write as _},
};

use jiff::Timestamp;
use serde_json::Value;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*, registry::LookupSpan};

pub fn init(level: Level, json: bool) {
    // Libraries stay silent: their errors reach the log through ours, and their debug lines can hold secrets.
    tracing_subscriber::registry().with(Lines { json }).with(Targets::new().with_target("vacate", level)).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!(error = %panic, "Panicked")));
}

/// Reports the error that ends the process, in the log's format if there is a log.
pub fn fatal(error: &anyhow::Error) {
    if tracing::enabled!(Level::ERROR) {
        tracing::error!(fatal = true, error = %format_args!("{error:#}"), "Cannot run");
    } else {
        eprintln!("error: {error:#}");
    }
}

struct Lines {
    json: bool,
}

#[derive(Clone, Default)]
struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.take(field.name());
        self.0.push((field.name(), value.into()));
    }

    fn take(&mut self, name: &str) -> Option<Value> {
        self.0.iter().position(|(known, _)| *known == name).map(|at| self.0.remove(at).1)
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        // NTH's `event` field is an object.
        let object = (field.name() == "event").then(|| serde_json::from_str(&text).ok()).flatten();
        self.set(field, object.unwrap_or(Value::String(text)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let span = context.event_span(event);
        let mut fields = span.and_then(|span| span.extensions().get::<Fields>().cloned()).unwrap_or_default();
        event.record(&mut fields);
        let level = *event.metadata().level();
        let (short, long) = match level {
            _ if fields.take("fatal").is_some() => ("FTL", "fatal"),
            Level::ERROR => ("ERR", "error"),
            Level::WARN => ("WRN", "warn"),
            Level::INFO => ("INF", "info"),
            _ => ("DBG", "debug"),
        };
        let line = if self.json { json_line(long, &fields) } else { text_line(short, fields) };
        // With nowhere to log to, draining goes on.
        let _ = if self.json || level <= Level::WARN {
            io::stderr().write_all(line.as_bytes())
        } else {
            io::stdout().write_all(line.as_bytes())
        };
    }
}

fn json_line(level: &str, fields: &Fields) -> String {
    let mut line = format!(r#"{{"level":"{level}","time":"{:.3}""#, Timestamp::now());
    for (name, value) in &fields.0 {
        let _ = write!(line, r#","{name}":{value}"#);
    }
    line + "}\n"
}

fn text_line(level: &str, mut fields: Fields) -> String {
    let message = fields.take("message").unwrap_or_default();
    let message = message.as_str().unwrap_or_default().replace(char::is_control, " ");
    let mut line = format!("{} {level} {message}", Timestamp::now().strftime("%Y/%m/%d %H:%M:%S"));
    let is_plain =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !matches!(c, '"' | '\\'));
    for (name, value) in &fields.0 {
        // Anything else is quoted as JSON, so that no text from outside can start a line or a field.
        let _ = match value.as_str().filter(|text| is_plain(text)) {
            Some(text) => write!(line, " {name}={text}"),
            None => write!(line, " {name}={value}"),
        };
    }
    line + "\n"
}
