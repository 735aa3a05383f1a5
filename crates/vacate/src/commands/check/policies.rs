//! Whether the policies are valid, and find the groups that they are meant for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use vacate_aws::Aws;
use vacate_cluster::Cluster;
use vacate_core::{
    Catalog, Group, InstanceInfo, Node, OPT_IN_TAG,
    planner::{ConsolidationResult, Limits, Plan, PlanInput, plan},
    policy::{Policy, PolicyStatus},
};

use super::{
    capacity,
    finding::{Finding, Topic},
};
use crate::{
    commands::{output::some, retried},
    settings::Settings,
};

const POLICIES: Topic = Topic("policies");
const IMAGES: Topic = Topic("policy-images");
const GROUPS: Topic = Topic("policy-groups");

/// Helm leaves the last release's CRD in place.
pub async fn check_crd(cluster: &Cluster, settings: &Settings) -> Option<Finding> {
    (settings.policies.is_some() && cluster.drops_from_policy_status("requests").await).then(|| {
        POLICIES.warn(
            "the DisruptionPolicy CRD is an older release's, and drops newer fields such as windows",
            "Apply the chart's crds/ folder, which `helm upgrade` does not.",
        )
    })
}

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

/// Also returns what the controller would make of the groups.
pub async fn check_groups(
    aws: &Aws,
    settings: &Settings,
    policies: &[Policy],
    nodes: Option<&[Arc<Node>]>,
    instances: &[InstanceInfo],
) -> (Vec<Finding>, Plan) {
    if policies.is_empty() {
        return Default::default();
    }
    let Some(nodes) = nodes else { return (vec![GROUPS.unknown("the Nodes cannot be listed")], Plan::default()) };
    let selectors: Vec<_> = policies.iter().map(|policy| policy.groups.clone()).collect();
    let mut groups = match retried(|| aws.groups(&selectors, settings.cluster_name.as_deref())).await {
        Ok(groups) => groups,
        Err(failure) => {
            return (vec![GROUPS.unverified("autoscaling:DescribeAutoScalingGroups", &failure)], Plan::default());
        }
    };
    let by_instance: HashMap<_, _> = nodes.iter().filter_map(|node| Some((node.instance()?, node))).collect();
    for member in groups.iter_mut().flat_map(|group| &mut group.members) {
        member.node = by_instance.get(&member.instance).copied().cloned();
    }

    // The controller's own rules say whose each group is.
    let plan = plan(&PlanInput {
        room: None,
        catalog: &Catalog::default(),
        launched: &HashMap::new(),
        occupancy: &ConsolidationResult::default(),
        policies,
        groups: &groups,
        nodes,
        startup_taints: &settings.case.startup_taints,
        stale: None,
        checks: &HashMap::new(),
        gates_passed: &HashSet::new(),
        gate_failures: &HashMap::new(),
        limits: Limits { dry_run: true, ..Limits::default() },
        now: Timestamp::now(),
    });
    let valid = policies.iter().filter(|policy| policy.spec.is_ok());
    let with_spot: HashSet<_> =
        instances.iter().filter(|it| it.lifecycle == "spot").filter_map(|it| it.group.as_ref()).collect();
    let mut findings = Vec::new();
    for (policy, status) in valid.filter_map(|policy| Some((policy, plan.statuses.get(&policy.name)?))) {
        let covered: Vec<_> = groups.iter().filter(|it| status.groups.iter().any(|own| own.name == it.name)).collect();
        findings.push(judge(policy, status, &groups));
        findings.extend(left_to_others(policy, &covered));
        findings.extend(images(aws, policy, &covered).await);
        let spot_groups: Vec<_> = covered.into_iter().filter(|group| with_spot.contains(&group.name)).collect();
        findings.extend(capacity::check(policy, &spot_groups));
    }
    (findings, plan)
}

fn left_to_others(policy: &Policy, covered: &[&Group]) -> Option<Finding> {
    let (group, manager) = covered.iter().find_map(|group| Some((&group.name, group.manager()?)))?;
    let fix = format!("Take the group out of spec.groups. To overrule a managed node group, tag it {OPT_IN_TAG}.");
    Some(GROUPS.warn(format!("{}: group {group} is left to {manager}", policy.name), fix))
}

/// Whether `onDrift` would miss a new AMI.
async fn images(aws: &Aws, policy: &Policy, covered: &[&Group]) -> Option<Finding> {
    policy.spec.as_ref().ok()?.replacement.as_ref().filter(|terms| terms.on_drift && !terms.on_image_drift)?;
    for group in covered {
        match retried(|| aws.has_image_alias(group)).await {
            Ok(false) => {}
            Ok(true) => {
                let detail = format!("{}: group {} gets new AMIs from SSM, which is no drift", policy.name, group.name);
                return Some(IMAGES.warn(detail, "Set replacement.onImageDrift, or name the AMI in the template."));
            }
            Err(failure) => return Some(IMAGES.unverified("ec2:DescribeLaunchTemplateVersions", &failure)),
        }
    }
    None
}

fn judge(policy: &Policy, status: &PolicyStatus, groups: &[Group]) -> Finding {
    let name = &policy.name;
    let absent: Vec<_> =
        policy.groups.names.iter().filter(|it| groups.iter().all(|group| group.name != **it)).collect();
    let covered: Vec<_> = status.groups.iter().map(|group| &group.name).collect();
    if let Some(conflict) = status.condition("Conflict").filter(|conflict| conflict.is_true()) {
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
