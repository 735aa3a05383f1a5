//! Whether the pods of a lost spot node will have somewhere to go, and whether a lost warning can be found.

use std::{collections::BTreeSet, time::Duration};

use vacate_core::{
    Action, Group, InstanceInfo,
    policy::{Policy, PolicySpec},
};

use super::finding::{Finding, Topic, Verdict};
use crate::{
    commands::output::{brief, some},
    settings::Settings,
};

const CAPACITY: Topic = Topic("policy-capacity");
const SPOT_REQUESTS: Topic = Topic("spot-requests");

/// How long after a spot warning a pod with the default grace period can still be held.
const LONGEST_HOLD: Duration = Duration::from_secs(85);

/// `spot_groups` are those of the policy's groups that have spot instances.
pub fn check(policy: &Policy, spot_groups: &[&Group]) -> Vec<Finding> {
    let Ok(spec @ PolicySpec { capacity: Some(_), .. }) = &policy.spec else { return Vec::new() };
    let name = &policy.name;
    let mut findings = reported(policy);
    findings.extend(drained_early(name, spec, spot_groups));
    findings.extend(late_fallback(name, spec));
    findings
}

/// Only the controller knows how long a group has been short, and how its launches went.
fn reported(policy: &Policy) -> Vec<Finding> {
    let (name, status) = (&policy.name, &policy.status);
    if status.observed_generation != policy.generation {
        return vec![CAPACITY.unknown(format!("{name}: no controller has answered for this spec"))];
    }
    let conditions = ["CapacityShort", "FallbackReady"].into_iter().filter_map(|it| status.condition(it));
    let troubles = conditions.filter(|it| it.trouble().is_some()).map(|condition| {
        let (verdict, fix) = match condition.reason.as_str() {
            "GroupUnusable" => (Verdict::Fail, "Correct the group, or name another in spec.capacity.fallback.groups."),
            "MaxNodes" => (Verdict::Warn, "Raise spec.capacity.fallback.maxNodes, if more may be paid for."),
            "LaunchFailed" => (Verdict::Warn, "Allow what was denied, or list groups of other types and zones."),
            "Stale" => {
                (Verdict::Warn, "See that the controller may list and watch what the chart's allowCapacity grants.")
            }
            _ => (Verdict::Warn, "Read the group's activity history, and give it more instance types and zones."),
        };
        CAPACITY.problem(verdict, format!("{name}: {}", condition.message), fix)
    });
    let findings: Vec<_> = troubles.collect();
    if findings.is_empty() { vec![CAPACITY.ok(format!("{name}: the controller reports no trouble"))] } else { findings }
}

/// A recommendation usually comes before the warning or with it, and its drain has no launch to wait for.
fn drained_early(name: &str, spec: &PolicySpec, spot_groups: &[&Group]) -> Option<Finding> {
    let capacity = spec.capacity.as_ref()?;
    let acts_on_warnings = capacity.launch_on_warning || capacity.wait_for_room.is_some();
    let drains = spec.rebalance.as_ref().is_none_or(|rebalance| rebalance.action == Action::Drain);
    let exposed: Vec<_> =
        spot_groups.iter().filter(|group| !group.capacity_rebalance).map(|group| &group.name).collect();
    (acts_on_warnings && drains && !exposed.is_empty()).then(|| {
        CAPACITY.warn(
            format!(
                "{name}: a rebalance recommendation that reaches the queue drains spot nodes in {} \
                 before anything is launched",
                some(&exposed)
            ),
            "Set spec.rebalance.action to Replace, or to Ignore.",
        )
    })
}

/// A shorter `after` may also be too long, but that depends on how fast nodes boot.
fn late_fallback(name: &str, spec: &PolicySpec) -> Option<Finding> {
    let (capacity, after) = (spec.capacity.as_ref()?, spec.fallback()?.after.0);
    (capacity.launch_on_warning && capacity.wait_for_room.is_some() && after >= LONGEST_HOLD).then(|| {
        let (after, hold) = (brief(after), brief(LONGEST_HOLD));
        CAPACITY.warn(
            format!("{name}: fallback begins after {after}, and a spot warning lets most pods wait only {hold}"),
            "Lower spec.capacity.fallback.after by the time that a node takes to become Ready.",
        )
    })
}

/// Polling finds only the warnings of instances that have a Spot Instance request.
pub fn spot_requests(settings: &Settings, instances: &[InstanceInfo]) -> Option<Finding> {
    settings.spot_poll_interval?;
    let spot: Vec<_> = instances.iter().filter(|info| info.lifecycle == "spot").collect();
    let lacking = spot.iter().filter(|info| info.spot_request.is_none());
    let groups: BTreeSet<_> = lacking.map(|info| info.group.as_deref().unwrap_or("no group")).collect();
    Some(match Vec::from_iter(groups).as_slice() {
        _ if spot.is_empty() => SPOT_REQUESTS.unknown("no Node is known to be a spot instance"),
        [] => SPOT_REQUESTS.ok("every spot instance has a request to poll"),
        groups => SPOT_REQUESTS.warn(
            format!("spot instances in {} have no request, so polling cannot find their warnings", some(groups)),
            "Rely on the queue for them, and alarm on its rules' FailedInvocations.",
        ),
    })
}
