//! Trimming, cutting, quoting, splitting and joining.

use std::rc::Rc;

use super::{
    args::{Function, exactly, texts},
    printf,
};
use crate::template::{
    error::Fault,
    value::{Fallible, MAX_SIZE, OVERHEAD, Value, fits, spaced},
};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "trim" => |args| texts(args).map(|[text]| text.trim().into()),
        "trimAll" | "trimall" => |args| texts(args).map(|[cut, text]| text.trim_matches(|c| cut.contains(c)).into()),
        "trimPrefix" => |args| texts(args).map(|[prefix, text]| text.strip_prefix(prefix).unwrap_or(text).into()),
        "trimSuffix" => |args| texts(args).map(|[suffix, text]| text.strip_suffix(suffix).unwrap_or(text).into()),
        "nospace" => |args| texts(args).map(|[text]| text.replace(char::is_whitespace, "").into()),
        "contains" => |args| texts(args).map(|[part, text]| text.contains(part).into()),
        "hasPrefix" => |args| texts(args).map(|[prefix, text]| text.starts_with(prefix).into()),
        "hasSuffix" => |args| texts(args).map(|[suffix, text]| text.ends_with(suffix).into()),
        "replace" => |args| texts(args).and_then(|[old, new, text]| replace(text, old, new)).map(Value::from),
        "repeat" => |args| exactly(args).and_then(|[count, text]| repeat(text.text()?, count)).map(Value::from),
        "indent" => |args| indent(args).map(Value::from),
        "nindent" => |args| indent(args).map(|text| format!("\n{text}").into()),
        "substr" => substr,
        "trunc" => trunc,
        "abbrev" => abbrev,
        "plural" => |args| exactly(args).and_then(|[one, many, n]| Ok(if n.int()? == 1 { one } else { many }.clone())),
        "toString" => |args| exactly(args).map(|[value]| value.to_string().into()),
        "cat" => |args| Ok(spaced(present(args)).into()),
        "squote" => |args| Ok(spaced(present(args).map(|text| format!("'{text}'"))).into()),
        "quote" => |args| {
            let quoted = present(args).map(|text| printf::all("%q", &[text.into()]));
            Ok(spaced(quoted.collect::<Fallible<Vec<_>>>()?).into())
        },
        "toStrings" => |args| exactly(args).map(|[list]| Value::list(strings(list))),
        "sortAlpha" => |args| {
            let [list] = exactly(args)?;
            let mut sorted = strings(list);
            sorted.sort();
            Ok(Value::list(sorted))
        },
        "join" => |args| {
            let [separator, list] = exactly(args)?;
            let (separator, parts) = (separator.text()?, strings(list));
            fits(separator.len().saturating_mul(parts.len()))?;
            Ok(parts.join(separator).into())
        },
        "splitList" => |args| texts(args).map(|[separator, text]| Value::list(split(text, separator, usize::MAX))),
        "split" => |args| texts(args).map(|[separator, text]| numbered(split(text, separator, usize::MAX))),
        "splitn" => |args| {
            let [separator, limit, text] = exactly(args)?;
            Ok(numbered(split(text.text()?, separator.text()?, limit.int()?.try_into().unwrap_or(usize::MAX))))
        },
        "base" => |args| texts(args).map(|[path]| base(path).into()),
        _ => return None,
    })
}

fn present(values: &[Value]) -> impl Iterator<Item = String> {
    values.iter().filter(|value| !matches!(value, Value::Nil)).map(Value::to_string)
}

/// Anything but a list counts as a list of one.
fn strings(value: &Value) -> Vec<String> {
    present(value.items().unwrap_or(std::slice::from_ref(value))).collect()
}

fn replace(text: &str, old: &str, new: &str) -> Fallible<String> {
    fits(text.matches(old).count().saturating_mul(new.len()))?;
    Ok(text.replace(old, new))
}

fn repeat(text: &str, count: &Value) -> Fallible<String> {
    let count = count.count()?;
    fits(text.len().saturating_mul(count))?;
    Ok(text.repeat(count))
}

fn indent(args: &[Value]) -> Fallible<String> {
    let [width, text] = exactly(args)?;
    let padding = repeat(" ", width)?;
    Ok(format!("{padding}{}", replace(text.text()?, "\n", &format!("\n{padding}"))?))
}

fn substr(args: &[Value]) -> Fallible {
    let [start, end, text] = exactly(args)?;
    let bytes = text.text()?.as_bytes();
    let range = match (usize::try_from(start.int()?), usize::try_from(end.int()?)) {
        (Ok(start), Ok(end)) => start..end.min(bytes.len()),
        (Ok(start), Err(_)) => start..bytes.len(),
        (Err(_), _) => 0..end.count()?,
    };
    bytes.get(range).map(Value::from_bytes).ok_or(Fault::Range)
}

/// A negative length keeps the end.
fn trunc(args: &[Value]) -> Fallible {
    let [length, text] = exactly(args)?;
    let (length, bytes) = (length.int()?, text.text()?.as_bytes());
    let kept = bytes.len().min(length.unsigned_abs().try_into().unwrap_or(usize::MAX));
    Ok(Value::from_bytes(if length < 0 { &bytes[bytes.len() - kept..] } else { &bytes[..kept] }))
}

fn abbrev(args: &[Value]) -> Fallible {
    let [width, text] = exactly(args)?;
    let text = text.text()?;
    Ok(match usize::try_from(width.int()?) {
        Ok(width @ 4..) if text.len() > width => Value::from_bytes(&[&text.as_bytes()[..width - 3], b"..."].concat()),
        _ => text.into(),
    })
}

/// Go's `strings.SplitN`, in which an empty separator splits between characters.
fn split<'a>(text: &'a str, separator: &str, limit: usize) -> Vec<&'a str> {
    // So many parts are refused for their size anyway.
    let limit = limit.min(MAX_SIZE / OVERHEAD);
    if separator.is_empty() {
        text.splitn(limit + 1, "").skip(1).filter(|part| !part.is_empty()).collect()
    } else {
        text.splitn(limit, separator).collect()
    }
}

fn numbered(parts: Vec<&str>) -> Value {
    let entries = parts.into_iter().enumerate().map(|(index, part)| (format!("_{index}").into(), part.into()));
    Value::TextMap(Rc::new(entries.collect()))
}

fn base(path: &str) -> &str {
    path.rsplit('/').find(|segment| !segment.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" })
}
