//! Which reports are kept.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use jiff::Timestamp;

use crate::TimeExt;

/// Room for two storms of a thousand nodes.
pub const MAX_REPORTS: usize = 2500;
/// A kubelet can start any number of drains of its own node, and must not push out the others' reports.
pub const MAX_FOR_INSTANCE: usize = 20;

/// A stored report, as far as keeping it goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retained {
    /// Its object's name.
    pub name: String,
    /// When it last changed.
    pub updated: Timestamp,
}

/// The names of the reports that are too old, or too many.
pub fn expired(mut reports: Vec<Retained>, retention: Duration, now: Timestamp) -> Vec<String> {
    reports.sort_by_key(|report| Reverse(report.updated));
    let (mut kept, mut by_instance) = (0, HashMap::<_, usize>::new());
    let is_expired = |report: &&Retained| {
        let of_instance = by_instance.entry(report.name.split('-').nth(1).map(str::to_owned)).or_default();
        *of_instance += 1;
        let is_kept = report.updated.plus(retention) > now && *of_instance <= MAX_FOR_INSTANCE && kept < MAX_REPORTS;
        kept += usize::from(is_kept);
        !is_kept
    };
    reports.iter().filter(is_expired).map(|report| report.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
    const DAY: Duration = Duration::from_hours(24);

    fn report(instance: u64, age: u64) -> Retained {
        Retained { name: format!("i-{instance:08x}-{age}"), updated: NOW.minus(Duration::from_secs(age)) }
    }

    #[test]
    fn the_old_go_and_then_the_oldest_of_too_many() {
        assert_eq!(expired(vec![report(1, 86_400), report(2, 86_399)], DAY, NOW), ["i-00000001-86400"]);
        let many = (0..=2500).map(|age| report(age, age)).collect();
        assert_eq!(expired(many, DAY, NOW), ["i-000009c4-2500"]);
    }

    #[test]
    fn one_instance_pushes_out_only_its_own() {
        let flood = (0..3000).map(|age| report(1, age)).chain([report(2, 5000)]).collect();
        let expired = expired(flood, DAY, NOW);
        assert_eq!(expired.len(), 2980);
        assert!(expired.iter().all(|name| name.starts_with("i-00000001-")));
    }
}
