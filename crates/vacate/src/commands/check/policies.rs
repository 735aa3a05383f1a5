//! Whether the policies are valid, and find the groups that they are meant for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use vacate_aws::Aws;
use vacate_cluster::Cluster;
use vacate_core::{
    Node,
    policy::{Group, Limits, Occupancy, Policy, PolicyStatus, World, plan},
};

use super::finding::{Finding, Topic};
use crate::{
    commands::{output::some, retried},
    settings::Settings,
};

const POLICIES: Topic = Topic("policies");
const GROUPS: Topic = Topic("policy-groups");

/// Also returns the policies that the controller would follow.
pub async fn check(cluster: &Cluster, settings: &Settings) -> (Vec<Finding>, Vec<Policy>) {
    let only = |finding| (vec![finding], Vec::new());
    let names = |policies: &[Policy]| some(&policies.iter().map(|policy| &policy.name).collect::<Vec<_>>());
    match (settings.policies.is_some(), retried(|| cluster.policies()).await) {
        (false, Ok(Some(policies))) if !policies.is_empty() => only(POLICIES.warn(
            format!("enable-policies is off, so nothing follows {}", names(&policies)),
            "Switch it on, or delete the policies.",
        )),
        (false, _) => Default::default(),
        (true, Err(failure)) => only(POLICIES.unverified("RBAC to list disruptionpolicies", &failure)),
        (true, Ok(None)) => only(POLICIES.fail(
            "the DisruptionPolicy resource is not installed",
            "Apply the chart's crds/disruptionpolicies.yaml, which `helm upgrade` does not.",
        )),
        (true, Ok(Some(policies))) if policies.is_empty() => {
            only(POLICIES.ok("the resource is installed; there is none"))
        }
        (true, Ok(Some(policies))) => {
            let invalid = policies.iter().filter_map(|policy| {
                let detail = format!("{} is invalid: {}", policy.name, policy.spec.as_ref().err()?);
                Some(POLICIES.fail(detail, "Correct it: it permits nothing until then."))
            });
            let mut findings: Vec<_> = invalid.collect();
            if findings.is_empty() {
                findings.push(POLICIES.ok(format!("valid: {}", names(&policies))));
            }
            (findings, policies)
        }
    }
}

/// Also returns the names of the groups that the policies cover.
pub async fn check_groups(
    aws: &Aws,
    settings: &Settings,
    policies: &[Policy],
    nodes: Option<&[Arc<Node>]>,
) -> (Vec<Finding>, Vec<String>) {
    if policies.is_empty() {
        return Default::default();
    }
    let Some(nodes) = nodes else { return (vec![GROUPS.unknown("the Nodes cannot be listed")], Vec::new()) };
    let selectors: Vec<_> = policies.iter().map(|policy| policy.groups.clone()).collect();
    let mut groups = match retried(|| aws.groups(&selectors, settings.cluster_name.as_deref())).await {
        Ok(groups) => groups,
        Err(failure) => {
            return (vec![GROUPS.unverified("autoscaling:DescribeAutoScalingGroups", &failure)], Vec::new());
        }
    };
    let by_instance: HashMap<_, _> = nodes.iter().filter_map(|node| Some((node.instance()?, node))).collect();
    for member in groups.iter_mut().flat_map(|group| &mut group.members) {
        member.node = by_instance.get(&member.instance).copied().cloned();
    }

    // The controller's own rules say whose each group is.
    let plan = plan(&World {
        occupancy: &Occupancy::default(),
        policies,
        groups: &groups,
        stale: None,
        checks: &HashMap::new(),
        gates_passed: &HashSet::new(),
        limits: Limits { dry_run: true, ..Limits::default() },
        now: Timestamp::now(),
    });
    let valid = policies.iter().filter(|policy| policy.spec.is_ok());
    let judged = valid.filter_map(|policy| Some(judge(policy, plan.statuses.get(&policy.name)?, &groups)));
    (judged.collect(), plan.groups.into_iter().collect())
}

fn judge(policy: &Policy, status: &PolicyStatus, groups: &[Group]) -> Finding {
    let name = &policy.name;
    let absent: Vec<_> =
        policy.groups.names.iter().filter(|it| groups.iter().all(|group| group.name != **it)).collect();
    let covered: Vec<_> = status.groups.iter().map(|group| &group.name).collect();
    if let Some(conflict) = status.condition("Conflict").filter(|conflict| conflict.holds()) {
        GROUPS.warn(format!("{name}: {}", conflict.message), "Narrow spec.groups, so that each group has one policy.")
    } else if !absent.is_empty() {
        GROUPS.warn(format!("{name}: there is no group named {}", some(&absent)), "Correct spec.groups.names.")
    } else if covered.is_empty() {
        let fix = "Correct spec.groups. A group found by tags must have a Node here, or this cluster's tag.";
        GROUPS.warn(format!("{name} matches no group"), fix)
    } else {
        GROUPS.ok(format!("{name} covers {}", some(&covered)))
    }
}
