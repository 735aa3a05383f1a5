//! Dates and durations.

use jiff::{Timestamp, Zoned, tz::TimeZone};

use super::args::{Function, exactly, texts};
use crate::template::{
    duration::{self, SECOND},
    error::Fault,
    layout::{self, ZERO_TIME},
    members,
    value::{Fallible, Value},
};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "now" => |args| exactly(args).map(|[]| Zoned::now().into()),
        "date" => |args| exactly(args).and_then(|[layout, time]| format(layout.text()?, time, "Local")),
        "dateInZone" | "date_in_zone" => {
            |args| exactly(args).and_then(|[layout, time, zone]| format(layout.text()?, time, zone.text()?))
        }
        "htmlDate" => |args| exactly(args).and_then(|[time]| format("2006-01-02", time, "Local")),
        "htmlDateInZone" => |args| exactly(args).and_then(|[time, zone]| format("2006-01-02", time, zone.text()?)),
        "unixEpoch" => {
            |args| exactly(args).and_then(|[time]| Ok(time.time()?.timestamp().as_second().to_string().into()))
        }
        "dateModify" | "date_modify" => |args| {
            let [by, time] = exactly(args)?;
            members::add(time.time()?, duration::parse(by.text()?).unwrap_or_default())
        },
        "mustDateModify" | "must_date_modify" => |args| {
            let [by, time] = exactly(args)?;
            members::add(time.time()?, duration::parse(by.text()?).ok_or(Fault::Invalid("not a duration"))?)
        },
        "toDate" => |args| Ok(parse(args)?.unwrap_or_else(|| ZERO_TIME.to_zoned(TimeZone::UTC)).into()),
        "mustToDate" => |args| parse(args)?.map(Value::from).ok_or(Fault::Invalid("the date doesn't fit the layout")),
        "ago" => |args| {
            let [time] = exactly(args)?;
            Ok(duration::format(duration::round(since(instant(time)?)?, SECOND)).into())
        },
        "duration" => |args| {
            let seconds = match exactly(args)? {
                [Value::Text(text)] => text.parse().unwrap_or(0),
                [other] => other.integer().unwrap_or(0),
            };
            Ok(duration::format(seconds.wrapping_mul(SECOND)).into())
        },
        "durationRound" => duration_round,
        _ => return None,
    })
}

/// A time, or seconds since the epoch. To Sprig, anything else means now.
fn instant(value: &Value) -> Fallible<Timestamp> {
    match value {
        Value::Time(time) => Ok(time.timestamp()),
        Value::Int(seconds) => Timestamp::from_second(*seconds).map_err(|_| members::OUT_OF_RANGE),
        _ => Ok(Timestamp::now()),
    }
}

fn since(time: Timestamp) -> Fallible<i64> {
    Value::duration(Timestamp::now().duration_since(time)).int()
}

fn format(layout: &str, time: &Value, zone: &str) -> Fallible {
    let zone = if zone == "Local" { TimeZone::system() } else { TimeZone::get(zone).unwrap_or(TimeZone::UTC) };
    Ok(layout::format(&instant(time)?.to_zoned(zone), layout).into())
}

fn parse(args: &[Value]) -> Fallible<Option<Zoned>> {
    texts(args).map(|[layout, text]| layout::parse(text, layout, TimeZone::system()))
}

/// Just the largest unit, without a sign.
fn duration_round(args: &[Value]) -> Fallible {
    const DAY: u64 = 24 * 3600;
    const UNITS: [(u64, &str); 6] = [(365 * DAY, "y"), (30 * DAY, "mo"), (DAY, "d"), (3600, "h"), (60, "m"), (1, "s")];
    let nanos = match exactly(args)? {
        [Value::Text(text)] => Value::duration(duration::parse(text).unwrap_or_default()).int()?,
        [Value::Time(time)] => since(time.timestamp())?,
        [other] => other.integer().unwrap_or(0),
    }
    .unsigned_abs();
    let mut units = UNITS.iter().map(|(seconds, name)| (seconds * SECOND.unsigned_abs(), name));
    let largest = units.find(|(unit, _)| nanos > *unit);
    Ok(largest.map_or_else(|| "0s".into(), |(unit, name)| format!("{}{name}", nanos / unit).into()))
}
