//! Changing case and wrapping lines.

use std::iter;

use super::args::{Function, exactly, texts};
use crate::template::value::{Fallible, Value, append};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "upper" => |args| recase(args, |_, c| upper(c)),
        "lower" => |args| recase(args, |_, c| lower(c)),
        "title" => |args| recase(args, |before, c| if before.is_some_and(is_in_word) { c } else { upper(c) }),
        "untitle" => |args| recase(args, |before, c| if before.is_none_or(char::is_whitespace) { lower(c) } else { c }),
        "swapcase" => |args| recase(args, |_, c| if c.is_uppercase() { lower(c) } else { upper(c) }),
        "camelcase" => |args| texts(args).map(|[text]| camel_case(text).into()),
        "snakecase" => |args| texts(args).map(|[text]| delimit(text, '_').into()),
        "kebabcase" => |args| texts(args).map(|[text]| delimit(text, '-').into()),
        "initials" => |args| {
            let [text] = texts(args)?;
            Ok(text.split_whitespace().filter_map(|word| word.chars().next()).collect::<String>().into())
        },
        "wrap" => |args| exactly(args).and_then(|[width, text]| wrap(text.text()?, width, "\n", false)),
        "wrapWith" => |args| exactly(args).and_then(|[width, end, text]| wrap(text.text()?, width, end.text()?, true)),
        _ => return None,
    })
}

/// Go maps one character to one, so it leaves `ß` alone.
fn upper(c: char) -> char {
    let mut upper = c.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(c) } else { c }
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn is_in_word(c: char) -> bool {
    if c.is_ascii() { c.is_ascii_alphanumeric() || c == '_' } else { !c.is_whitespace() }
}

fn is_connector(c: char) -> bool {
    matches!(c, '_' | '-') || c.is_whitespace()
}

/// Each character, with the one before it.
fn pairs(text: &str) -> impl Iterator<Item = (Option<char>, char)> {
    iter::once(None).chain(text.chars().map(Some)).zip(text.chars())
}

fn recase(args: &[Value], change: fn(Option<char>, char) -> char) -> Fallible {
    let [text] = texts(args)?;
    Ok(pairs(text).map(|(before, c)| change(before, c)).collect::<String>().into())
}

/// Drops the one connector before each word but the first, and capitalises the words.
fn camel_case(text: &str) -> String {
    let words = text.trim_start_matches(is_connector);
    let mut out = text[..text.len() - words.len()].to_owned();
    for (before, c) in pairs(words) {
        if before.is_some_and(is_connector) && !is_connector(c) {
            out.pop();
        }
        out.push(if before.is_none_or(is_connector) { upper(c) } else { lower(c) });
    }
    out
}

/// Lower-cases, with a connector between words: `HTTPServer2xx` has the words `http`, `server` and `2xx`.
fn delimit(text: &str, connector: char) -> String {
    let mut out = String::new();
    let mut numbered = false;
    for ((before, c), (at, _)) in pairs(text).zip(text.char_indices()) {
        let after = &text[at + c.len_utf8()..];
        let starts_word = before.is_some_and(|before| {
            if c.is_uppercase() {
                before.is_alphanumeric() && (!before.is_uppercase() || after.starts_with(char::is_lowercase))
            } else {
                c.is_numeric()
                    && !numbered
                    && before.is_alphabetic()
                    && after.trim_start_matches(char::is_numeric).starts_with(char::is_lowercase)
            }
        });
        numbered = c.is_numeric() || (numbered && c.is_lowercase());
        out.extend(starts_word.then_some(connector));
        out.push(if is_connector(c) { connector } else { lower(c) });
    }
    out
}

/// Breaks at the last space that fits. A word longer than a line is cut if `cut_words`, and otherwise overflows.
fn wrap(text: &str, width: &Value, line_end: &str, cut_words: bool) -> Fallible {
    let width = usize::try_from(width.int()?).unwrap_or(1).max(1);
    let line_end = if line_end.is_empty() { "\n" } else { line_end };
    let (mut out, mut rest) = (String::new(), text);
    while rest.len() > width {
        if let Some(unindented) = rest.strip_prefix(' ') {
            rest = unindented;
            continue;
        }
        let (line, after) = match rest.as_bytes()[..=width].iter().rposition(|&byte| byte == b' ') {
            Some(space) => (&rest[..space], &rest[space + 1..]),
            None if cut_words => rest.split_at(rest.ceil_char_boundary(width)),
            None => match rest.split_once(' ') {
                Some(split) => split,
                None => break,
            },
        };
        append(&mut out, line)?;
        append(&mut out, line_end)?;
        rest = after;
    }
    Ok((out + rest).into())
}
