//! What follows a dot: struct fields, map keys, and the methods of times and durations.

use jiff::{SignedDuration, Span, Timestamp, Zoned, tz::TimeZone};

use super::{
    duration,
    error::Fault,
    layout::{self, ZERO_TIME},
    value::{Fallible, Value},
};

/// Evaluates `receiver.name args`. It fails with [`Fault::Member`] only if there is no such name.
pub fn get(receiver: &Value, name: &str, args: &[Value]) -> Fallible {
    let field = |value: Option<&Value>| plain(args, value.cloned().unwrap_or(Value::Nil));
    let found = match receiver {
        Value::Nil => Some(field(None)),
        Value::Dict(dict) => Some(field(dict.borrow().get(name))),
        Value::TextMap(entries) => Some(field(entries.get(name))),
        Value::Struct(it) => it.fields.iter().find(|it| it.name == name).map(|it| field(Some(&it.value))),
        Value::Time(_) | Value::Duration(_) | Value::Named(..) if name == "String" => {
            Some(plain(args, receiver.to_string()))
        }
        Value::Time(time) => {
            time_property(time, name).map(|it| plain(args, it)).or_else(|| time_method(time, name, args))
        }
        Value::Duration(nanos) => duration_method(*nanos, name, args),
        _ => None,
    };
    match found {
        Some(result) => result.map_err(|fault| fault.within(name)),
        None => Err(Fault::Member { on: receiver.type_name(), name: name.into() }),
    }
}

/// The value of a member that takes no arguments.
fn plain(args: &[Value], value: impl Into<Value>) -> Fallible {
    if args.is_empty() { Ok(value.into()) } else { Err(Fault::Arity) }
}

fn only(args: &[Value]) -> Fallible<&Value> {
    if let [arg] = args { Ok(arg) } else { Err(Fault::Arity) }
}

#[expect(clippy::cast_possible_truncation, reason = "Go's UnixNano wraps too")]
fn time_property(time: &Zoned, name: &str) -> Option<Value> {
    let since_epoch = |unit: i128| Value::Int(time.timestamp().as_nanosecond().div_euclid(unit) as i64);
    Some(match name {
        "UTC" => time.with_time_zone(TimeZone::UTC).into(),
        "Local" => time.with_time_zone(TimeZone::system()).into(),
        "IsZero" => (time.timestamp() == ZERO_TIME).into(),
        "Unix" => since_epoch(1_000_000_000),
        "UnixMilli" => since_epoch(1_000_000),
        "UnixMicro" => since_epoch(1_000),
        "UnixNano" => since_epoch(1),
        "Year" => time.year().into(),
        "Month" => Value::Named(time.month(), layout::format(time, "January").into()),
        "Day" => time.day().into(),
        "YearDay" => time.day_of_year().into(),
        "Weekday" => Value::Named(time.weekday().to_sunday_zero_offset(), layout::format(time, "Monday").into()),
        "Hour" => time.hour().into(),
        "Minute" => time.minute().into(),
        "Second" => time.second().into(),
        "Nanosecond" => time.subsec_nanosecond().into(),
        _ => return None,
    })
}

fn time_method(time: &Zoned, name: &str, args: &[Value]) -> Option<Fallible> {
    let other = || only(args)?.time();
    let nanos = || only(args)?.int();
    Some(match name {
        "Format" => only(args).and_then(Value::text).map(|text| layout::format(time, text).into()),
        "Before" => other().map(|other| (time < other).into()),
        "After" => other().map(|other| (time > other).into()),
        "Equal" => other().map(|other| (time == other).into()),
        "Sub" => other().map(|other| Value::duration(time.duration_since(other))),
        "Add" => nanos().and_then(|nanos| add(time, SignedDuration::from_nanos(nanos))),
        "AddDate" => add_date(time, args),
        "Truncate" => nanos().and_then(|unit| snap(time, unit, 0)),
        "Round" => nanos().and_then(|unit| snap(time, unit, unit / 2)),
        _ => return None,
    })
}

pub const OUT_OF_RANGE: Fault = Fault::Invalid("the time is out of range");

pub fn add(time: &Zoned, duration: SignedDuration) -> Fallible {
    time.checked_add(duration).map(Value::from).map_err(|_| OUT_OF_RANGE)
}

/// Counts from the first of the month, because in Go a day past a month's end spills into the next.
fn add_date(time: &Zoned, args: &[Value]) -> Fallible {
    let [years, months, days] = args else { return Err(Fault::Arity) };
    let (years, months, days) = (years.int()?, months.int()?, days.int()?);
    let shifted = || {
        let months = Span::new().try_months(years.saturating_mul(12).saturating_add(months))?;
        let days = Span::new().try_days(days.saturating_add((time.day() - 1).into()))?;
        time.datetime().first_of_month().checked_add(months)?.checked_add(days)?.to_zoned(time.time_zone().clone())
    };
    shifted().map(Value::from).map_err(|_| OUT_OF_RANGE)
}

/// Adds `bias`, then rounds down to a multiple of `unit` since the zero time.
fn snap(time: &Zoned, unit: i64, bias: i64) -> Fallible {
    if unit <= 0 {
        return Ok(time.clone().into());
    }
    let biased = time.timestamp().as_nanosecond() + i128::from(bias);
    let snapped = biased - (biased - ZERO_TIME.as_nanosecond()).rem_euclid(unit.into());
    let snapped = Timestamp::from_nanosecond(snapped).map_err(|_| OUT_OF_RANGE)?;
    Ok(snapped.to_zoned(time.time_zone().clone()).into())
}

fn duration_method(nanos: i64, name: &str, args: &[Value]) -> Option<Fallible> {
    let seconds = SignedDuration::from_nanos(nanos).as_secs_f64();
    let unit = || only(args)?.int();
    Some(match name {
        "Hours" => plain(args, seconds / 3600.0),
        "Minutes" => plain(args, seconds / 60.0),
        "Seconds" => plain(args, seconds),
        "Milliseconds" => plain(args, nanos / 1_000_000),
        "Microseconds" => plain(args, nanos / 1_000),
        "Nanoseconds" => plain(args, nanos),
        "Abs" => plain(args, Value::Duration(nanos.saturating_abs())),
        "Round" => unit().map(|unit| Value::Duration(duration::round(nanos, unit))),
        "Truncate" => unit().map(|unit| Value::Duration(duration::truncate(nanos, unit))),
        _ => return None,
    })
}
