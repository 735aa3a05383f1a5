//! Lists. None of these changes its argument.

use std::iter;

use super::args::{Function, exactly, first_and_rest};
use crate::template::{
    error::Fault,
    value::{Fallible, Value},
};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "list" | "tuple" => |args| Ok(Value::list(args)),
        "first" | "mustFirst" => |args| only(args).map(|items| items.first().cloned().unwrap_or(Value::Nil)),
        "last" | "mustLast" => |args| only(args).map(|items| items.last().cloned().unwrap_or(Value::Nil)),
        "rest" | "mustRest" => |args| only(args).map(|items| Value::list(items.iter().skip(1))),
        "initial" | "mustInitial" => |args| only(args).map(|items| Value::list(items.iter().rev().skip(1).rev())),
        "reverse" | "mustReverse" => |args| only(args).map(|items| Value::list(items.iter().rev())),
        "compact" | "mustCompact" => |args| only(args).map(|items| Value::list(items.iter().filter(|it| it.is_true()))),
        "uniq" | "mustUniq" => |args| {
            let items = only(args)?;
            Ok(Value::list(items.iter().enumerate().filter(|(at, it)| !items[..*at].contains(it)).map(|(_, it)| it)))
        },
        "append" | "mustAppend" | "push" | "mustPush" => {
            |args| exactly(args).and_then(|[list, item]| Ok(Value::list(list.items()?.iter().chain([item]))))
        }
        "prepend" | "mustPrepend" => {
            |args| exactly(args).and_then(|[list, item]| Ok(Value::list(iter::once(item).chain(list.items()?))))
        }
        "concat" => |args| Ok(Value::list(args.iter().map(Value::items).collect::<Fallible<Vec<_>>>()?.concat())),
        "without" | "mustWithout" => |args| {
            let (list, unwanted) = first_and_rest(args)?;
            Ok(Value::list(list.items()?.iter().filter(|item| !unwanted.contains(item))))
        },
        "has" | "mustHas" => |args| match exactly(args)? {
            [_, Value::Nil] => Ok(false.into()),
            [item, list] => Ok(list.items()?.contains(item).into()),
        },
        "slice" | "mustSlice" => slice,
        "chunk" | "mustChunk" => |args| {
            let [size, list] = exactly(args)?;
            match size.count()? {
                0 => Err(Fault::Invalid("the size is zero")),
                size => Ok(Value::list(list.items()?.chunks(size).map(Value::list))),
            }
        },
        "until" => |args| {
            let [end] = exactly(args)?;
            end.int().map(|end| steps(0, end, end.signum()))
        },
        "untilStep" => |args| exactly(args).and_then(|[start, end, by]| Ok(steps(start.int()?, end.int()?, by.int()?))),
        _ => return None,
    })
}

fn only(args: &[Value]) -> Fallible<&[Value]> {
    exactly(args).and_then(|[list]| list.items())
}

/// Sprig's `slice` hides Go's, and takes only lists. Strings work here too.
fn slice(args: &[Value]) -> Fallible {
    let (value, bounds) = first_and_rest(args)?;
    let bound = |at: usize, default| bounds.get(at).map_or(Ok(default), Value::count);
    let range = bound(0, 0)?..bound(1, value.len().unwrap_or(0))?;
    match value {
        Value::Text(text) => text.as_bytes().get(range).map(Value::from_bytes),
        // Whatever the bounds, so `slice .Pods 0 5` gets through the trial run.
        list if list.items()?.is_empty() => Some(Value::Nil),
        // Go can reach into a list's spare capacity, so templates that overshoot the end exist.
        list => list.items()?.get(range.start..range.end.min(list.items()?.len())).map(Value::list),
    }
    .ok_or(Fault::Range)
}

fn steps(start: i64, end: i64, by: i64) -> Value {
    let all = iter::successors(Some(start), |at| at.checked_add(by));
    Value::list(all.take_while(|&at| (by > 0 && at < end) || (by < 0 && at > end)))
}
