//! Reading and checking single values.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Context, Result};

pub fn given(text: Option<&String>) -> Option<String> {
    text.filter(|text| !text.is_empty()).cloned()
}

pub fn names(list: &[String]) -> Vec<String> {
    list.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

pub fn unless_zero(duration: Duration) -> Option<Duration> {
    Some(duration).filter(|duration| !duration.is_zero())
}

pub fn within<T: TryFrom<i64>>(name: &str, value: i64, range: RangeInclusive<i64>) -> Result<T> {
    let converted = range.contains(&value).then(|| value.try_into().ok()).flatten();
    converted.with_context(|| format!("{name} is {value}, and must be from {} to {}", range.start(), range.end()))
}

pub fn seconds(name: &str, value: i64, range: RangeInclusive<i64>) -> Result<Duration> {
    within(name, value, range).map(Duration::from_secs)
}

pub fn is_http(url: &str) -> bool {
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    rest.is_some_and(|rest| !rest.is_empty() && !rest.contains(char::is_whitespace))
}

pub fn is_object_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}
