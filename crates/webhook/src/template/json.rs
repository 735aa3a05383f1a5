//! Keeps the text that actions print from breaking a JSON body, or from changing what it says.
//!
//! Templates also escape for themselves, and build JSON with actions. So output is not escaped as a rule: only the
//! event's own text is, and whatever else can't stand where it is.

use std::sync::LazyLock;

use regex::Regex;
use serde::de::IgnoredAny;

use super::{output::Output, value::Value};

/// Windows editors put it at the start of a file, and JSON forbids it.
const BYTE_ORDER_MARK: char = '\u{feff}';

static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^\\(["\\/bfnrt]|u[0-9a-fA-F]{4})"#).expect("the pattern is valid"));

/// The body, from the output and the data that it was made of.
pub fn body(output: Output, data: &Value) -> String {
    let texts = ambiguous_texts(data);
    let careful = write(&output, &texts, false);
    if is_valid(&careful) {
        return careful;
    }
    if is_valid(&output.text) {
        return output.text;
    }
    let repaired = write(&output, &texts, true);
    if is_valid(&repaired) {
        return repaired;
    }
    // The fault is the template's, and some receivers forgive it. Others are sent plain text under the default header.
    if careful.trim_start().starts_with(['{', '[']) { careful } else { output.text }
}

/// The error gives a position, and quotes nothing.
pub fn validate(text: &str) -> serde_json::Result<()> {
    serde_json::from_str::<IgnoredAny>(text).map(drop)
}

fn is_valid(text: &str) -> bool {
    validate(text).is_ok()
}

/// The texts that have a quote or a backslash, which could pass for the template's JSON.
fn ambiguous_texts(data: &Value) -> Vec<&str> {
    match data {
        Value::Text(text) if text.contains(['"', '\\']) => vec![text],
        Value::List(items) => items.iter().flat_map(ambiguous_texts).collect(),
        Value::TextMap(entries) => entries.values().flat_map(ambiguous_texts).collect(),
        Value::Struct(it) => it.fields.iter().flat_map(|field| ambiguous_texts(&field.value)).collect(),
        _ => Vec::new(),
    }
}

/// With `repair`, quotes and backslashes that the template's functions put into a string are escaped too.
fn write(output: &Output, texts: &[&str], repair: bool) -> String {
    let mut writer = Writer::default();
    for (source, printed) in output.parts() {
        let source = if writer.json.is_empty() { source.trim_start_matches(BYTE_ORDER_MARK) } else { source };
        source.chars().for_each(|character| writer.push(character));
        writer.print(printed, texts, repair);
    }
    writer.json
}

#[derive(Default)]
struct Writer {
    json: String,
    in_string: bool,
    after_backslash: bool,
}

impl Writer {
    fn push(&mut self, character: char) {
        self.in_string ^= character == '"' && !self.after_backslash;
        self.after_backslash = character == '\\' && !self.after_backslash;
        self.json.push(character);
    }

    fn print(&mut self, printed: &str, texts: &[&str], repair: bool) {
        let began_in_string = self.in_string;
        let is_part_of = |text: &&str| text.to_lowercase().contains(&printed.to_lowercase());
        // The second is JSON that is quoted as text, as in `"pods: {{ toJson .Pods }}"`.
        if began_in_string && (texts.iter().any(is_part_of) || repair && is_valid(printed)) {
            self.json.push_str(&escape(printed));
            return;
        }
        // `printf` and its kin put the event's text among the template's.
        let printed = texts.iter().fold(printed.to_owned(), |printed, text| {
            let escaped = escape(text);
            if printed.contains(&escaped) { printed } else { printed.replace(text, &escaped) }
        });
        for (at, character) in printed.char_indices() {
            let is_stray = match character {
                _ if !self.in_string || self.after_backslash => false,
                '"' => repair && began_in_string,
                '\\' => repair && !ESCAPE.is_match(&printed[at..]),
                _ => character < ' ',
            };
            if is_stray {
                self.json.push_str(&escape(&character.to_string()));
            } else {
                self.push(character);
            }
        }
    }
}

/// The text as the content of a JSON string.
fn escape(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
