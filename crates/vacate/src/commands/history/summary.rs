//! Interruptions by instance type and zone.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use vacate_core::{
    InstanceId,
    history::{DrainReport, PodResult},
};

const INTERRUPTIONS: [&str; 2] = ["spot-interruption", "capacity-reservation-interruption"];

/// The interruptions of one instance type in one zone.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Interruptions<'a> {
    pub instance_type: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub instances: usize,
    pub pods_killed: usize,
}

/// The most interrupted first.
pub fn interruptions(drains: &[DrainReport]) -> Vec<Interruptions<'_>> {
    let mut pools = BTreeMap::<_, (BTreeSet<&InstanceId>, usize)>::new();
    for report in drains.iter().filter(|it| it.reasons.iter().any(|reason| INTERRUPTIONS.contains(&reason.as_str()))) {
        let (instances, killed) = pools.entry((report.instance_type.as_deref(), report.zone.as_deref())).or_default();
        instances.insert(&report.instance);
        *killed += report.count(&PodResult::Killed);
    }
    let rows = pools.into_iter().map(|((instance_type, zone), (instances, pods_killed))| Interruptions {
        instance_type,
        zone,
        instances: instances.len(),
        pods_killed,
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.instances));
    rows
}
