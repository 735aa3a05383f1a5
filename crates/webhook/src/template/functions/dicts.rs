//! Dicts. Those that only read also take `.NodeLabels`, which Sprig's refuse.

use super::args::{Function, exactly, first_and_rest};
use crate::template::{
    error::Fault,
    value::{Entries, Fallible, Value},
};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "dict" => |args| {
            let entry =
                |pair: &[Value]| (pair[0].to_string().into(), pair.get(1).cloned().unwrap_or_else(|| "".into()));
            Ok(Value::dict(args.chunks(2).map(entry).collect()))
        },
        "get" => |args| exactly(args).and_then(|[dict, key]| Ok(get(dict, key)?.unwrap_or_else(|| "".into()))),
        "hasKey" => |args| exactly(args).and_then(|[dict, key]| Ok(get(dict, key)?.is_some().into())),
        "keys" => |args| Ok(Value::list(all_entries(args)?.into_iter().flat_map(Entries::into_keys))),
        "values" => |args| exactly(args).and_then(|[dict]| Ok(Value::list(dict.entries()?.into_values()))),
        "pluck" => |args| {
            let (key, dicts) = first_and_rest(args)?;
            let key = key.text()?;
            Ok(Value::list(all_entries(dicts)?.iter().filter_map(|entries| entries.get(key))))
        },
        "pick" => |args| select(args, true),
        "omit" => |args| select(args, false),
        "dig" => dig,
        "deepCopy" | "mustDeepCopy" => |args| exactly(args).map(|[value]| deep_copy(value)),
        "set" => |args| {
            let [dict, key, value] = exactly(args)?;
            let key = key.text()?;
            change(dict, |entries| drop(entries.insert(key.into(), value.clone())))
        },
        "unset" => |args| {
            let [dict, key] = exactly(args)?;
            let key = key.text()?;
            change(dict, |entries| drop(entries.remove(key)))
        },
        "merge" | "mustMerge" => |args| merge(args, false),
        "mergeOverwrite" | "mustMergeOverwrite" => |args| merge(args, true),
        _ => return None,
    })
}

fn get(dict: &Value, key: &Value) -> Fallible<Option<Value>> {
    Ok(dict.entries()?.remove(key.text()?))
}

fn all_entries(dicts: &[Value]) -> Fallible<Vec<Entries>> {
    dicts.iter().map(Value::entries).collect()
}

fn select(args: &[Value], keep_listed: bool) -> Fallible {
    let (dict, keys) = first_and_rest(args)?;
    let keys = keys.iter().map(Value::text).collect::<Fallible<Vec<_>>>()?;
    let mut entries = dict.entries()?;
    entries.retain(|key, _| keys.contains(&&**key) == keep_listed);
    Ok(Value::dict(entries))
}

fn dig(args: &[Value]) -> Fallible {
    let [keys @ .., default, dict] = args else { return Err(Fault::Arity) };
    let mut found = dict.clone();
    for key in keys {
        let Some(inner) = get(&found, key)? else { return Ok(default.clone()) };
        found = inner;
    }
    Ok(found)
}

fn deep_copy(value: &Value) -> Value {
    match value {
        Value::List(items) => Value::list(items.iter().map(deep_copy)),
        Value::Dict(dict) => Value::dict(dict.borrow().iter().map(|(key, it)| (key.clone(), deep_copy(it))).collect()),
        other => other.clone(),
    }
}

/// Changes a dict in place and returns it. It must be the function's first argument, which the evaluator tracks.
fn change(dict: &Value, edit: impl FnOnce(&mut Entries)) -> Fallible {
    let Value::Dict(entries) = dict else { return Err(dict.is_not("a dict")) };
    edit(&mut entries.borrow_mut());
    Ok(dict.clone())
}

fn merge(args: &[Value], overwrite: bool) -> Fallible {
    let (target, sources) = first_and_rest(args)?;
    let all = all_entries(sources)?.into_iter().fold(target.entries()?, |into, from| merged(into, from, overwrite));
    change(target, |entries| *entries = all)
}

/// Without `overwrite`, only missing and empty values are replaced.
fn merged(mut into: Entries, from: Entries, overwrite: bool) -> Entries {
    for (key, new) in from {
        let value = match (into.remove(&key), new) {
            (Some(Value::Dict(old)), Value::Dict(new)) => {
                Value::dict(merged(old.borrow().clone(), new.borrow().clone(), overwrite))
            }
            (Some(old), _) if old.is_true() && !overwrite => old,
            (_, new) => new,
        };
        into.insert(key, value);
    }
    into
}
