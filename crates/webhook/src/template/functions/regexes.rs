//! Regular expressions. The regex crate's syntax is close to Go's, as both descend from RE2.

use regex::{Regex, RegexBuilder};

use super::args::{Function, exactly, texts};
use crate::template::{
    error::Fault,
    value::{Fallible, MAX_SIZE, Value, append, fits},
};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "regexMatch" => {
            |args| texts(args).map(|[pattern, text]| compile(pattern).is_ok_and(|it| it.is_match(text)).into())
        }
        "mustRegexMatch" => |args| texts(args).and_then(|[pattern, text]| Ok(compile(pattern)?.is_match(text).into())),
        "regexFind" | "mustRegexFind" => |args| {
            let [pattern, text] = texts(args)?;
            Ok(compile(pattern)?.find(text).map_or("", |found| found.as_str()).into())
        },
        "regexFindAll" | "mustRegexFindAll" => |args| {
            let (regex, text, limit) = limited(args)?;
            Ok(Value::list(regex.find_iter(text).take(limit).map(|found| found.as_str())))
        },
        "regexSplit" | "mustRegexSplit" => split,
        "regexReplaceAll" | "mustRegexReplaceAll" => {
            |args| texts(args).and_then(|[pattern, text, with]| replace(pattern, text, with))
        }
        "regexReplaceAllLiteral" | "mustRegexReplaceAllLiteral" => {
            |args| texts(args).and_then(|[pattern, text, with]| replace(pattern, text, &with.replace('$', "$$")))
        }
        "regexQuoteMeta" => |args| {
            let [text] = texts(args)?;
            let escaped =
                text.chars().flat_map(|c| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]));
            Ok(escaped.collect::<String>().into())
        },
        _ => return None,
    })
}

fn compile(pattern: &str) -> Fallible<Regex> {
    /// The compiled size has a limit of its own, but it applies only after parsing.
    const MAX_PATTERN: usize = 4096;
    if pattern.len() > MAX_PATTERN {
        return Err(Fault::Limit("a pattern's length"));
    }
    let built = RegexBuilder::new(&respell(pattern)).size_limit(MAX_SIZE).build();
    built.map_err(|_| Fault::Invalid("invalid regular expression"))
}

/// Respells what the two syntaxes read differently. In Go the class escapes are ASCII, `\<` and `\>` are literal, and
/// so are a brace that starts no repetition and a bracket inside a class.
fn respell(pattern: &str) -> String {
    let (mut out, mut chars, mut in_class) = (String::new(), pattern.chars(), false);
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match c {
            '\\' => match chars.next() {
                Some(class @ ('d' | 'D' | 's' | 'S' | 'w' | 'W')) => {
                    let members = match class.to_ascii_lowercase() {
                        'd' => "0-9",
                        's' => r"\t\n\f\r ",
                        _ => "0-9A-Za-z_",
                    };
                    out.extend(["[", if class.is_uppercase() { "^" } else { "" }, members, "]"]);
                }
                Some(literal @ ('<' | '>')) => out.push(literal),
                // As in `\p{Greek}`.
                Some(kind @ ('p' | 'P' | 'x')) => out.extend(['\\', kind].into_iter().chain(chars.next())),
                other => out.extend(['\\'].into_iter().chain(other)),
            },
            '{' if !rest.starts_with(|c: char| c.is_ascii_digit()) => out.push_str(r"\{"),
            '[' if in_class && !rest.starts_with(':') => out.push_str(r"\["),
            _ => {
                in_class = c == '[' || (in_class && (c != ']' || out.ends_with(['[', ':']) || out.ends_with("[^")));
                out.push(c);
            }
        }
    }
    out
}

/// The arguments `pattern text limit`, where a negative limit means none.
fn limited(args: &[Value]) -> Fallible<(Regex, &str, usize)> {
    let [pattern, text, limit] = exactly(args)?;
    Ok((compile(pattern.text()?)?, text.text()?, limit.int()?.try_into().unwrap_or(usize::MAX)))
}

/// In Go, an empty match at either end of the text makes no empty part.
fn split(args: &[Value]) -> Fallible {
    let (regex, text, limit) = limited(args)?;
    let cuts = regex.find_iter(text).filter(|cut| cut.end() > 0 && cut.start() < text.len());
    let ends = cuts.map(|cut| cut.range()).take(limit.saturating_sub(1)).chain(std::iter::once(text.len()..text.len()));
    let parts = ends.scan(0, |start, cut| Some(&text[std::mem::replace(start, cut.end)..cut.start]));
    Ok(Value::list(parts.take(limit)))
}

fn replace(pattern: &str, text: &str, with: &str) -> Fallible {
    let (mut out, mut copied, references) = (String::new(), 0, with.matches('$').count());
    for groups in compile(pattern)?.captures_iter(text) {
        let found = groups.get_match();
        append(&mut out, &text[copied..found.start()])?;
        fits(references.saturating_mul(found.len()))?;
        groups.expand(with, &mut out);
        copied = found.end();
    }
    Ok((out + &text[copied..]).into())
}
