//! Reads Prometheus' text format.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

/// One scrape.
#[derive(Debug)]
pub struct Metrics {
    /// The page as it was served.
    pub text: String,
    samples: Vec<Sample>,
}

#[derive(Debug)]
struct Sample {
    name: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

impl Metrics {
    pub(crate) fn parse(text: String) -> Result<Self> {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let samples = lines.map(|line| sample(line).with_context(|| format!("malformed sample: {line}")));
        Ok(Self { samples: samples.collect::<Result<_>>()?, text })
    }

    /// The sum of the series with this name and at least these labels, or `None` if there are none.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has = |sample: &Sample, (key, value): (&str, &str)| sample.labels.get(key).is_some_and(|has| has == value);
        let matches = |sample: &&Sample| sample.name == name && labels.iter().all(|&label| has(sample, label));
        self.samples.iter().filter(matches).map(|sample| sample.value).reduce(|sum, value| sum + value)
    }

    /// [`Metrics::value`] as a whole number. A counter that has no series yet is 0.
    #[expect(clippy::cast_possible_truncation, reason = "counts are whole and small")]
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> i64 {
        self.value(name, labels).unwrap_or_default() as i64
    }

    /// The number of series.
    pub fn series(&self) -> usize {
        self.samples.len()
    }
}

fn sample(line: &str) -> Option<Sample> {
    let (name, mut rest) = line.split_at(line.find(['{', ' '])?);
    let mut labels = BTreeMap::new();
    if let Some(inside) = rest.strip_prefix('{') {
        rest = inside;
        while !rest.starts_with('}') {
            let (key, quoted) = rest.split_once('=')?;
            // A label value's escapes are a subset of JSON's.
            let mut strings = serde_json::Deserializer::from_str(quoted).into_iter();
            labels.insert(key.to_owned(), strings.next()?.ok()?);
            rest = quoted[strings.byte_offset()..].trim_start_matches(',');
        }
        rest = &rest[1..];
    }
    Some(Sample { name: name.to_owned(), labels, value: rest.split_whitespace().next()?.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_the_series_that_have_the_labels() {
        let page = "# TYPE n counter\nn{a=\"x\",b=\"}, \\\"\"} 1\nn{a=\"x\"} 2\nn{a=\"y\"} 4\nup 1\n# EOF\n";
        let metrics = Metrics::parse(page.into()).unwrap();
        assert_eq!(metrics.count("n", &[]), 7);
        assert_eq!(metrics.count("n", &[("a", "x")]), 3);
        assert_eq!(metrics.count("n", &[("b", "}, \"")]), 1);
        assert_eq!(metrics.value("n", &[("a", "z")]), None);
        assert_eq!(metrics.series(), 4);
    }
}
