//! Go's `fmt.Sprintf`. gotmpl formats each scalar; this pairs directives with arguments and bounds the result.

use std::sync::LazyLock;

use regex::Regex;

use crate::template::{
    error::Fault,
    value::{Fallible, Value, append},
};

pub fn all(format: &str, args: &[Value]) -> Fallible<String> {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)%(?<flags>[-+# 0-9.*]*)(?:\[(?<position>[0-9]+)\])?(?<verb>.)?|[^%]+")
            .expect("the pattern is valid")
    });
    let (mut out, mut next, mut reordered) = (String::new(), 0, false);
    for piece in PIECE.captures_iter(format) {
        let (Some(flags), Some(verb)) = (piece.name("flags"), piece.name("verb")) else {
            append(&mut out, if piece[0].starts_with('%') { "%!(NOVERB)" } else { &piece[0] })?;
            continue;
        };
        let (mut flags, verb) = (flags.as_str().to_owned(), verb.as_str());
        if verb == "%" {
            append(&mut out, verb)?;
            continue;
        }
        // The width and the precision may each come from an argument.
        for _ in 0..flags.matches('*').count().min(2) {
            flags = flags.replacen('*', &args.get(next).ok_or(Fault::Arity)?.int()?.to_string(), 1);
            next += 1;
        }
        if let Some(position) = piece.name("position") {
            next = position.as_str().parse::<usize>().ok().and_then(|n| n.checked_sub(1)).ok_or(Fault::Range)?;
            reordered = true;
        }
        match args.get(next) {
            Some(arg) => write(&mut out, &flags, verb, arg)?,
            None => append(&mut out, &format!("%!{verb}({})", if reordered { "BADINDEX" } else { "MISSING" }))?,
        }
        next += 1;
    }
    if let Some(extra @ [_, ..]) = args.get(next..).filter(|_| !reordered) {
        let extra: Vec<_> = extra.iter().map(|arg| format!("{}={arg}", scalar(arg, "v").type_name())).collect();
        append(&mut out, &format!("%!(EXTRA {})", extra.join(", ")))?;
    }
    Ok(out)
}

/// In a list or a map, the directive applies to each element.
fn write(out: &mut String, flags: &str, verb: &str, value: &Value) -> Fallible<()> {
    static PRINTF: LazyLock<gotmpl::Template> = LazyLock::new(|| {
        gotmpl::Template::new("").parse("{{ printf (index . 0) (index . 1) }}").expect("the template is valid")
    });
    let (open, elements): (_, Vec<_>) = match value {
        Value::List(items) => ("[", items.iter().map(|item| (None, item.clone())).collect()),
        Value::Dict(_) | Value::TextMap(_) => {
            ("map[", value.entries()?.into_iter().map(|(key, item)| (Some(key), item)).collect())
        }
        _ => {
            let args = vec![format!("%{flags}{verb}").into(), scalar(value, verb)];
            return append(out, &PRINTF.execute_to_string(&args.into()).map_err(|_| Fault::Invalid("bad format"))?);
        }
    };
    append(out, open)?;
    for (index, (key, item)) in elements.into_iter().enumerate() {
        append(out, if index == 0 { "" } else { " " })?;
        if let Some(key) = key {
            write(out, flags, verb, &key.into())?;
            append(out, ":")?;
        }
        write(out, flags, verb, &item)?;
    }
    append(out, "]")
}

fn scalar(value: &Value, verb: &str) -> gotmpl::Value {
    match (value, value.integer()) {
        (Value::Nil, _) => gotmpl::Value::Nil,
        (Value::Bool(value), _) => gotmpl::Value::Bool(*value),
        (Value::Float(number), _) if verb != "v" => gotmpl::Value::Float(*number),
        (Value::Int(number), _) => gotmpl::Value::Int(*number),
        // A duration, month or weekday is a number or a name, as the verb asks.
        (_, Some(number)) if !matches!(verb, "v" | "s" | "q") => gotmpl::Value::Int(number),
        _ => value.to_string().into(),
    }
}
