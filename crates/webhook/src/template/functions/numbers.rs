//! Arithmetic and conversions. Arguments are converted freely, and what is not a number counts as zero.

use super::args::{Function, exactly, first_and_rest, texts};
use crate::template::{
    error::Fault,
    value::{Fallible, Value},
};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "int" | "int64" => |args| exactly(args).map(|[value]| int(value).into()),
        "float64" => |args| exactly(args).map(|[value]| float(value).into()),
        "atoi" => |args| texts(args).map(|[text]| Value::Int(text.parse().unwrap_or(0))),
        "add" => |args| Ok(args.iter().map(int).fold(0, i64::wrapping_add).into()),
        "add1" => |args| exactly(args).map(|[value]| int(value).wrapping_add(1).into()),
        "sub" => |args| exactly(args).map(|[a, b]| int(a).wrapping_sub(int(b)).into()),
        "mul" => |args| reduce(args, int, i64::wrapping_mul),
        "div" => |args| divide(args, i64::wrapping_div),
        "mod" => |args| divide(args, i64::wrapping_rem),
        "max" | "biggest" => |args| reduce(args, int, i64::max),
        "min" => |args| reduce(args, int, i64::min),
        "addf" => |args| decimal(args, |a, b| a + b),
        "add1f" => |args| exactly(args).and_then(|[value]| decimal(&[value.clone(), Value::Int(1)], |a, b| a + b)),
        "subf" => |args| decimal(args, |a, b| a - b),
        "mulf" => |args| decimal(args, |a, b| a * b),
        "divf" => |args| decimal(args, |a, b| a / b),
        "maxf" => |args| reduce(args, float, f64::max),
        "minf" => |args| reduce(args, float, f64::min),
        "floor" => |args| exactly(args).map(|[value]| float(value).floor().into()),
        "ceil" => |args| exactly(args).map(|[value]| float(value).ceil().into()),
        "round" => round,
        _ => return None,
    })
}

#[expect(clippy::cast_possible_truncation, reason = "Go truncates too")]
fn int(value: &Value) -> i64 {
    match value {
        Value::Bool(value) => (*value).into(),
        Value::Float(number) => *number as i64,
        Value::Text(text) => parse_int(text).unwrap_or(0),
        other => other.integer().unwrap_or(0),
    }
}

/// A Go integer literal, so `010` is octal. A fraction of zeros is allowed.
fn parse_int(text: &str) -> Option<i64> {
    let whole = text.trim_end_matches('0').strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let (sign, unsigned) = whole.split_at(usize::from(whole.starts_with(['-', '+'])));
    let mut radixes = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)].into_iter();
    let (digits, radix) = radixes.find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
}

#[expect(clippy::cast_precision_loss, reason = "Go rounds too")]
fn float(value: &Value) -> f64 {
    match value {
        Value::Float(number) => *number,
        Value::Text(text) => text.parse().unwrap_or(0.0),
        other => int(other) as f64,
    }
}

fn reduce<T: Into<Value>>(args: &[Value], convert: fn(&Value) -> T, combine: fn(T, T) -> T) -> Fallible {
    args.iter().map(convert).reduce(combine).map(Into::into).ok_or(Fault::Arity)
}

fn divide(args: &[Value], operation: fn(i64, i64) -> i64) -> Fallible {
    match exactly(args)?.each_ref().map(int) {
        [_, 0] => Err(Fault::Invalid("division by zero")),
        [a, b] => Ok(operation(a, b).into()),
    }
}

/// Sprig works in decimal, so 0.1 and 0.2 make 0.3. A result within rounding error of a short decimal becomes it.
fn decimal(args: &[Value], operation: fn(f64, f64) -> f64) -> Fallible {
    let (first, rest) = first_and_rest(args)?;
    let result = rest.iter().map(float).fold(float(first), operation);
    if !result.is_finite() {
        return Err(Fault::Invalid("division by zero, or overflow"));
    }
    let digits = |count: usize| format!("{result:.count$e}").parse().unwrap_or(result);
    let (short, long): (f64, f64) = (digits(11), digits(13));
    Ok(if short.total_cmp(&long).is_eq() && result.fract() != 0.0 { short } else { result }.into())
}

/// Rounds up from the threshold, which is a half unless given.
fn round(args: &[Value]) -> Fallible {
    let (value, places, threshold) = match args {
        [value, places] => (value, places, 0.5),
        [value, places, threshold] => (value, places, float(threshold)),
        _ => return Err(Fault::Arity),
    };
    let scale = 10_f64.powf(float(places));
    let scaled = float(value) * scale;
    Ok((if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() } / scale).into())
}
