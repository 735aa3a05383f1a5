//! Go's time layouts, which spell a format by example: `Mon Jan 2 15:04:05 MST 2006`.

use std::iter;

use jiff::{
    Timestamp, Zoned,
    civil::Date,
    fmt::strtime::BrokenDownTime,
    tz::{Offset, TimeZone},
};

/// Midnight on 1 January of the year 1, Go's "no time".
pub const ZERO_TIME: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// Each element with its `strftime` directive, ahead of any element that it starts with.
const ELEMENTS: &[(&str, &str)] = &[
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "%Z"),
    ("2006", "%Y"),
    ("_2006", "_%Y"),
    ("002", "%j"),
    ("__2", "%_j"),
    ("_2", "%e"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
];
const OFFSETS: &[&str] = &["07:00:00", "070000", "07:00", "0700", "07"];

enum Token<'a> {
    Literal(char),
    Directive(&'static str),
    /// With `zulu`, UTC is written `Z`.
    Offset {
        shape: &'static str,
        zulu: bool,
    },
    /// `.000` for fixed digits of a second, or `.999` to drop trailing zeros.
    Fraction(&'a str),
}

fn tokens(mut layout: &str) -> impl Iterator<Item = Token<'_>> {
    iter::from_fn(move || {
        let (token, len) = first_token(layout)?;
        layout = &layout[len..];
        Some(token)
    })
}

fn first_token(layout: &str) -> Option<(Token<'_>, usize)> {
    let first = layout.chars().next()?;
    let rest = &layout[first.len_utf8()..];
    let special = match first {
        '-' | 'Z' => OFFSETS
            .iter()
            .find(|shape| rest.starts_with(**shape))
            .map(|shape| (Token::Offset { shape, zulu: first == 'Z' }, 1 + shape.len())),
        '.' | ',' => ['0', '9'].into_iter().find(|&digit| rest.starts_with(digit)).and_then(|digit| {
            let after = rest.trim_start_matches(digit);
            let len = layout.len() - after.len();
            (!after.starts_with(|c: char| c.is_ascii_digit())).then(|| (Token::Fraction(&layout[..len]), len))
        }),
        _ => ELEMENTS.iter().find_map(|&(element, directive)| {
            let after = layout.strip_prefix(element)?;
            // "Month" and "Janet" are just words.
            let is_word = matches!(element, "Jan" | "Mon") && after.starts_with(|c: char| c.is_ascii_lowercase());
            (!is_word).then_some((Token::Directive(directive), element.len()))
        }),
    };
    special.or(Some((Token::Literal(first), first.len_utf8())))
}

pub fn format(time: &Zoned, layout: &str) -> String {
    tokens(layout)
        .map(|token| match token {
            Token::Literal(c) => c.into(),
            Token::Directive("%y") => format!("{:02}", time.year().rem_euclid(100)),
            Token::Directive(directive) => time.strftime(directive).to_string(),
            Token::Offset { zulu: true, .. } if time.offset().is_zero() => "Z".into(),
            Token::Offset { shape, .. } => {
                let full = time.strftime("%::z").to_string();
                full.chars().filter(|&c| c != ':' || shape.contains(':')).take(1 + shape.len()).collect()
            }
            Token::Fraction(shape) => {
                let mut fraction = format!("{}{:09}", &shape[..1], time.subsec_nanosecond());
                fraction.truncate(shape.len());
                if shape.ends_with('9') {
                    fraction.truncate(fraction.trim_end_matches('0').trim_end_matches(['.', ',']).len());
                }
                fraction
            }
        })
        .collect()
}

/// Go's `time.ParseInLocation`, except that the only zone name it knows is `UTC`.
pub fn parse(text: &str, layout: &str, mut zone: TimeZone) -> Option<Zoned> {
    let mut directives = String::new();
    for token in tokens(layout) {
        match token {
            Token::Literal('%') => directives.push_str("%%"),
            Token::Literal(c) => directives.push(c),
            // Go takes a fraction after the seconds whether or not the layout has one.
            Token::Directive("%S" | "%-S") => directives.push_str("%S%.f"),
            Token::Fraction(_) => {}
            Token::Directive("%Z") => {
                directives.push_str("UTC");
                zone = TimeZone::UTC;
            }
            Token::Directive(directive) => directives.push_str(directive),
            Token::Offset { zulu: true, .. } if text.contains('Z') => {
                directives.push('Z');
                zone = TimeZone::UTC;
            }
            Token::Offset { shape: "07", .. } => directives.push_str("%:::z"),
            Token::Offset { shape, .. } => directives.push_str(if shape.contains(':') { "%:z" } else { "%z" }),
        }
    }
    let parts = BrokenDownTime::parse(directives, text).ok()?;
    let partial_date = || Date::new(parts.year().unwrap_or(0), parts.month().unwrap_or(1), parts.day().unwrap_or(1));
    let time = parts.to_date().or_else(|_| partial_date()).ok()?.to_datetime(parts.to_time().ok()?);
    time.to_zoned(parts.offset().map_or(zone, Offset::to_time_zone)).ok()
}
