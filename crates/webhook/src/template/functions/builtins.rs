//! The functions of `text/template` itself, and Sprig's for defaults and the environment.

use std::{cmp::Ordering, env, sync::LazyLock};

use regex::{Captures, Regex};

use super::{
    args::{Function, exactly, first_and_rest, texts},
    printf,
};
use crate::template::{
    error::Fault,
    output::NO_VALUE,
    value::{Fallible, Value, append, spaced},
};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        // The evaluator has already returned any earlier operand that decides.
        "and" | "or" => |args| args.last().cloned().ok_or(Fault::Arity),
        "not" | "empty" => |args| exactly(args).map(|[value]| (!value.is_true()).into()),
        "eq" => eq,
        "ne" => |args| exactly(args).and_then(|[a, b]| Ok((!equal(a, b)?).into())),
        "lt" => |args| compare(args, Ordering::is_lt),
        "le" => |args| compare(args, Ordering::is_le),
        "gt" => |args| compare(args, Ordering::is_gt),
        "ge" => |args| compare(args, Ordering::is_ge),
        "len" => len,
        "index" => |args| first_and_rest(args).and_then(|(value, keys)| keys.iter().try_fold(value.clone(), index)),
        "print" => |args| Ok(print(args).into()),
        "println" => |args| Ok((spaced(args) + "\n").into()),
        "printf" => {
            |args| first_and_rest(args).and_then(|(format, args)| Ok(printf::all(format.text()?, args)?.into()))
        }
        "html" => |args| Ok(gotmpl::html_escape(&printable(args)).into()),
        "js" => |args| Ok(gotmpl::js_escape(&printable(args)).into()),
        // Go writes a space as a plus.
        "urlquery" => |args| Ok(gotmpl::url_encode(&printable(args)).replace("%20", "+").into()),

        "default" => |args| {
            let (default, given) = first_and_rest(args)?;
            Ok(given.first().filter(|given| given.is_true()).unwrap_or(default).clone())
        },
        "coalesce" => |args| Ok(args.iter().find(|arg| arg.is_true()).cloned().unwrap_or(Value::Nil)),
        "all" => |args| Ok(args.iter().all(Value::is_true).into()),
        "any" => |args| Ok(args.iter().any(Value::is_true).into()),
        "ternary" => |args| match exactly(args)? {
            [yes, _, Value::Bool(true)] => Ok(yes.clone()),
            [_, no, Value::Bool(false)] => Ok(no.clone()),
            [_, _, other] => Err(other.is_not("a boolean")),
        },
        "deepEqual" => |args| exactly(args).map(|[a, b]| (a == b).into()),
        "fail" => |args| texts(args).and_then(|[message]| Err(Fault::Raised(message.into()))),
        "env" => |args| texts(args).map(|[name]| env::var(name).unwrap_or_default().into()),
        "expandenv" => expand_env,
        _ => return None,
    })
}

fn eq(args: &[Value]) -> Fallible {
    let (first, others @ [_, ..]) = first_and_rest(args)? else { return Err(Fault::Arity) };
    for other in others {
        if equal(first, other)? {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

fn equal(a: &Value, b: &Value) -> Fallible<bool> {
    match (a, b) {
        (Value::Nil, _) | (_, Value::Nil) | (Value::Bool(_), Value::Bool(_)) | (Value::Time(_), Value::Time(_)) => {
            Ok(a == b)
        }
        _ => order(a, b).map(Ordering::is_eq),
    }
}

fn compare(args: &[Value], holds: fn(Ordering) -> bool) -> Fallible {
    let [a, b] = exactly(args)?;
    Ok(holds(order(a, b)?).into())
}

fn order(a: &Value, b: &Value) -> Fallible<Ordering> {
    match (a, b) {
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
        _ => a.integer().zip(b.integer()).map(|(a, b)| a.cmp(&b)),
    }
    .ok_or_else(|| Fault::Raised(format!("cannot compare {} with {}", a.type_name(), b.type_name())))
}

fn len(args: &[Value]) -> Fallible {
    let [value] = exactly(args)?;
    let len = value.len().ok_or_else(|| value.is_not("a string, list or map"))?;
    Ok(Value::Int(len.try_into().unwrap_or(i64::MAX)))
}

fn index(within: Value, key: &Value) -> Fallible {
    match within {
        Value::List(items) => items.get(key.count()?).cloned().ok_or(Fault::Range),
        Value::Text(text) => text.as_bytes().get(key.count()?).map(|&byte| Value::Int(byte.into())).ok_or(Fault::Range),
        Value::Dict(dict) => Ok(dict.borrow().get(key.text()?).cloned().unwrap_or(Value::Nil)),
        Value::TextMap(entries) => Ok(entries.get(key.text()?).cloned().unwrap_or_else(|| "".into())),
        other => Err(other.is_not("a string, list or map")),
    }
}

/// A space goes between two operands if neither is a string.
fn print(args: &[Value]) -> String {
    let is_text = |value: &Value| matches!(value, Value::Text(_));
    args.chunk_by(|a, b| !is_text(a) && !is_text(b)).map(spaced).collect()
}

fn printable(args: &[Value]) -> String {
    if let [Value::Nil] = args { NO_VALUE.into() } else { print(args) }
}

fn expand_env(args: &[Value]) -> Fallible {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$\{([^}]*)\}|\$([-*#$@!?0-9]|[[:word:]]+)|\$|[^$]+").expect("the pattern is valid")
    });
    let [text] = texts(args)?;
    let expand = |piece: Captures| match piece.get(1).or(piece.get(2)) {
        Some(name) => env::var(name.as_str()).unwrap_or_default(),
        None => piece[0].into(),
    };
    let mut out = String::new();
    PIECE.captures_iter(text).try_for_each(|piece| append(&mut out, &expand(piece)))?;
    Ok(out.into())
}
