//! The stages and waits in a drain's report.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const MAX_PERIODS: usize = 16;

/// An unbroken stretch of a stage or a wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    /// Its name, or what was waited for.
    pub name: String,
    /// Its start.
    pub from: Timestamp,
    /// Its end, or the last time that it was seen to last.
    pub until: Timestamp,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Period {
    /// Notes this time under this name, as part of a period that it touches. Of too many, the shortest gives way.
    pub(super) fn extend(periods: &mut Vec<Self>, name: &str, from: Timestamp, until: Timestamp) {
        if let Some(known) = periods.iter_mut().rfind(|it| it.name == name && it.from <= until && from <= it.until) {
            (known.from, known.until) = (known.from.min(from), known.until.max(until));
            return;
        }
        if periods.len() >= MAX_PERIODS
            && let Some(shortest) =
                (0..periods.len()).min_by_key(|&at| periods[at].until.duration_since(periods[at].from))
        {
            periods.remove(shortest);
        }
        periods.push(Self { name: name.to_owned(), from, until, unknown: Map::new() });
    }
}
