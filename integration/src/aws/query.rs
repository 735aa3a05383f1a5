//! The query protocol of EC2 and Auto Scaling: a form in, XML out.

use std::{collections::HashMap, fmt::Display, ops::RangeInclusive};

use super::error::{Error, Result};

#[derive(Default)]
pub(super) struct Params(HashMap<String, String>);

pub(super) struct Filter<'a> {
    pub name: &'a str,
    pub values: Vec<&'a str>,
}

impl Params {
    pub fn parse(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The values of `prefix.1`, `prefix.2` and so on.
    pub fn list(&self, prefix: &str) -> Vec<&str> {
        (1..=self.0.len()).map_while(|n| self.get(&format!("{prefix}.{n}"))).collect()
    }

    /// The filters under `prefix.N.Name` and `prefix.N.values.M`.
    pub fn filters(&self, prefix: &str, values: &str) -> Vec<Filter<'_>> {
        let filter = |n| {
            let name = self.get(&format!("{prefix}.{n}.Name"))?;
            Some(Filter { name, values: self.list(&format!("{prefix}.{n}.{values}")) })
        };
        (1..=self.0.len()).map_while(filter).collect()
    }

    /// A number that must be in `range` if it is given.
    pub fn number(&self, name: &str, range: RangeInclusive<usize>, code: &'static str) -> Result<Option<usize>> {
        let check = |value: &str| {
            let number = value.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| Error::new(code, format!("{name} must be in {range:?}, not {value}.")))
        };
        self.get(name).map(check).transpose()
    }

    /// The page of `items` that `NextToken` asks for, and the token of the next one.
    pub fn page<'a, T>(&self, items: &'a [T], size: usize) -> Result<(&'a [T], Option<String>)> {
        self.page_at("NextToken", items, size)
    }

    /// The same for a service that has another name for the token.
    pub fn page_at<'a, T>(&self, token: &str, items: &'a [T], size: usize) -> Result<(&'a [T], Option<String>)> {
        let start = match self.get(token) {
            None => Some(0),
            Some(token) => token.strip_prefix("from-").and_then(|start| start.parse().ok()),
        };
        let start = start.ok_or_else(|| Error::new("InvalidNextToken", "The token is invalid."))?.min(items.len());
        let end = start.saturating_add(size).min(items.len());
        Ok((&items[start..end], (end < items.len()).then(|| format!("from-{end}"))))
    }
}

/// An element with other elements in it.
pub(super) fn element(name: &str, children: impl IntoIterator<Item = String>) -> String {
    format!("<{name}>{}</{name}>", children.into_iter().collect::<String>())
}

/// An element with text in it.
pub(super) fn text(name: &str, value: impl Display) -> String {
    element(name, [value.to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")])
}

/// An element with text in it, or nothing.
pub(super) fn optional(name: &str, value: Option<impl Display>) -> String {
    value.map(|value| text(name, value)).unwrap_or_default()
}
