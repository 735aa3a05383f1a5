//! Go's `time.Duration`, a count of nanoseconds.

use jiff::SignedDuration;

pub const SECOND: i64 = 1_000_000_000;

/// As in `1h2m3.5s` or `250ms`.
pub fn format(nanos: i64) -> String {
    const MINUTE: u64 = 60 * SECOND.unsigned_abs();
    const HOUR: u64 = 60 * MINUTE;
    let sign = if nanos < 0 { "-" } else { "" };
    match nanos.unsigned_abs() {
        0 => "0s".into(),
        n @ ..1_000 => format!("{sign}{n}ns"),
        n @ ..1_000_000 => format!("{sign}{}µs", decimal(n, 3)),
        n @ ..1_000_000_000 => format!("{sign}{}ms", decimal(n, 6)),
        n @ ..MINUTE => format!("{sign}{}s", decimal(n, 9)),
        n @ ..HOUR => format!("{sign}{}m{}s", n / MINUTE, decimal(n % MINUTE, 9)),
        n => format!("{sign}{}h{}m{}s", n / HOUR, n % HOUR / MINUTE, decimal(n % MINUTE, 9)),
    }
}

fn decimal(number: u64, places: u8) -> String {
    let scale = 10_u64.pow(places.into());
    let text = format!("{}.{:02$}", number / scale, number % scale, places.into());
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// Go's `time.ParseDuration`: a sign, then numbers with units, as in `-1h30m` or `1.5h`.
pub fn parse(text: &str) -> Option<SignedDuration> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut total = SignedDuration::ZERO;
    if rest == "0" {
        return Some(total);
    }
    loop {
        let is_digit = |c: char| c.is_ascii_digit() || c == '.';
        let (number, tail) = rest.split_at(rest.find(|c| !is_digit(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_digit).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        total = total.checked_add(SignedDuration::try_from_secs_f64(number.parse::<f64>().ok()? * unit).ok()?)?;
        rest = tail;
        if rest.is_empty() {
            return Some(if text.starts_with('-') { -total } else { total });
        }
    }
}

/// To the nearest multiple of `unit`, with halves away from zero.
pub fn round(nanos: i64, unit: i64) -> i64 {
    truncate(nanos.saturating_add(nanos.signum() * (unit.max(0) / 2)), unit)
}

pub fn truncate(nanos: i64, unit: i64) -> i64 {
    if unit > 0 { nanos - nanos % unit } else { nanos }
}
