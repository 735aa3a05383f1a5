//! The permissions that each feature takes. The chart's RBAC rules and the Terraform module's policy grant the same.

use vacate_core::policy::Policy;

use self::{
    Permission::{Iam, Lease, Rbac, StatusLease},
    Use::{Off, Optional, Required},
};
use super::finding::Verdict;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub enum Permission {
    /// Verbs on a resource, in all namespaces.
    Rbac(&'static [&'static str], &'static str),
    /// Verbs on the controller's own Lease.
    Lease(&'static [&'static str]),
    /// Verbs on the Lease in which it reports itself.
    StatusLease(&'static [&'static str]),
    Iam(Action),
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::enum_variant_names, reason = "the names that IAM gives them")]
pub enum Action {
    ReceiveMessage,
    DeleteMessage,
    ChangeMessageVisibility,
    DescribeInstances,
    DescribeInstanceStatus,
    DescribeSpotInstanceRequests,
    DescribeSpotPriceHistory,
    DescribeInstanceTypes,
    GetProducts,
    DescribeAutoScalingInstances,
    DescribeTags,
    DescribeLifecycleHooks,
    CompleteLifecycleAction,
    RecordLifecycleActionHeartbeat,
    DescribeTargetGroups,
    DescribeTargetHealth,
    DescribeAutoScalingGroups,
    DescribeInstanceRefreshes,
    DescribeLaunchTemplates,
    DescribeLaunchTemplateVersions,
    DescribePolicies,
    DescribeScalingActivities,
    LaunchInstances,
    CreateFleet,
    EnterStandby,
    ExitStandby,
    TerminateInstanceInAutoScalingGroup,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Off,
    /// Nobody asked for it, and NTH's permissions do not cover it. Without them, it alone is lost.
    Optional,
    Required,
}

/// One permission that one feature takes.
pub struct Need {
    pub feature: &'static str,
    pub permission: Permission,
    /// What its lack comes to.
    pub severity: Verdict,
}

/// What it takes, beside pods and Nodes, to tell where pods would fit.
const POD_CACHE: &[Permission] = &[
    Rbac(&["list", "watch"], "namespaces"),
    Rbac(&["list", "watch"], "persistentvolumeclaims"),
    Rbac(&["list", "watch"], "persistentvolumes"),
    Rbac(&["list", "watch"], "csinodes.storage.k8s.io"),
];

/// What the features take that the settings or a policy switch on.
pub fn needs(settings: &Settings, policies: &[Policy]) -> Vec<Need> {
    let case = &settings.case;
    let drains = !case.cordon_only;
    let shrinks = policies.iter().any(|policy| policy.spec.as_ref().is_ok_and(|spec| spec.scale_down.is_some()));
    let mut rolls = policies.iter().filter_map(|policy| policy.spec.as_ref().ok()?.replacement.as_ref());
    let follows_images = rolls.any(|terms| terms.on_image_drift);
    let capacity = || policies.iter().filter_map(|policy| policy.spec.as_ref().ok()?.capacity.as_ref());
    let waits_for_room = capacity().any(|it| it.wait_for_room.is_some());
    let falls_back = capacity().any(|it| it.fallback.is_some());
    let priced = || policies.iter().filter_map(|policy| policy.spec.as_ref().ok()).filter(|spec| spec.needs_prices());
    let replaces = priced().any(|spec| spec.replacing_with_cheaper().is_some());
    let required_if = |on| if on { Required } else { Off };
    let optional_if = |on| if on { Optional } else { Off };
    #[rustfmt::skip]
    let features: &[(&str, Use, &[Permission])] = &[
        ("reading the queue", Required, &[Iam(Action::ReceiveMessage), Iam(Action::DeleteMessage)]),
        ("keeping messages hidden during a drain", Optional, &[Iam(Action::ChangeMessageVisibility)]),
        ("telling whose an instance is", Required, &[Iam(Action::DescribeInstances)]),
        ("completing hooks", Required, &[Iam(Action::CompleteLifecycleAction)]),
        ("knowing when hooks expire", Optional, &[Iam(Action::DescribeLifecycleHooks)]),
        ("--warm-pool-hook-delay", required_if(!case.warm_pool_delay.is_zero()), &[Iam(Action::DescribeLifecycleHooks)]),
        ("marking nodes", Required, &[Rbac(&["get", "list", "watch", "patch"], "nodes")]),
        ("draining", required_if(drains),
            &[Rbac(&["list", "watch"], "pods"), Rbac(&["create"], "pods/eviction"), Rbac(&["get"], "daemonsets.apps")]),
        ("evicting as soon as a budget allows it", optional_if(drains), &[Rbac(&["watch"], "poddisruptionbudgets.policy")]),
        ("--delete-terminated-nodes", required_if(settings.delete_terminated_nodes), &[Rbac(&["delete"], "nodes")]),
        ("--stop-pods-before-deadline", required_if(drains && case.stop_before_deadline), &[Rbac(&["delete"], "pods")]),
        ("--wait-for-volumes", optional_if(drains && case.volume_timeout.is_some()),
            &[Rbac(&["list"], "volumeattachments.storage.k8s.io"), Rbac(&["get"], "persistentvolumeclaims")]),
        ("--wait-for-load-balancers", required_if(drains && case.load_balancer_timeout.is_some()),
            &[Iam(Action::DescribeTargetGroups), Iam(Action::DescribeTargetHealth)]),
        ("--enable-surge", optional_if(drains && case.surge_timeout.is_some()),
            &[Rbac(&["patch"], "pods"), Rbac(&["get"], "replicasets.apps"), Rbac(&["get"], "deployments.apps"),
              Rbac(&["get"], "persistentvolumeclaims")]),
        ("--enable-policies", required_if(settings.policies.is_some()),
            &[Rbac(&["list", "watch"], "disruptionpolicies.vacate.dev"), Rbac(&["patch"], "disruptionpolicies.vacate.dev/status"),
              Rbac(&["list"], "poddisruptionbudgets.policy"), Rbac(&["delete"], "pods"),
              Iam(Action::DescribeAutoScalingGroups), Iam(Action::DescribeAutoScalingInstances),
              Iam(Action::DescribeInstanceRefreshes), Iam(Action::DescribeLaunchTemplates), Iam(Action::EnterStandby),
              Iam(Action::ExitStandby), Iam(Action::TerminateInstanceInAutoScalingGroup)]),
        ("a policy's scaleDown", required_if(shrinks), POD_CACHE),
        ("a policy's scaleDown", required_if(shrinks), &[Iam(Action::DescribePolicies)]),
        ("the prices that a policy does not list", required_if(priced().any(|spec| spec.prices.is_empty())),
            &[Iam(Action::GetProducts)]),
        ("the prices of spot instances", optional_if(priced().next().is_some()), &[Iam(Action::DescribeSpotPriceHistory)]),
        ("a policy's replaceWithCheaper", required_if(replaces),
            &[Iam(Action::LaunchInstances), Iam(Action::CreateFleet), Iam(Action::DescribeLaunchTemplateVersions),
              Iam(Action::DescribeInstanceTypes)]),
        ("a policy's waitForRoom", required_if(waits_for_room), POD_CACHE),
        ("a policy's fallback", required_if(falls_back), POD_CACHE),
        ("a policy's fallback", required_if(falls_back),
            &[Iam(Action::LaunchInstances), Iam(Action::CreateFleet), Iam(Action::DescribeLaunchTemplateVersions),
              Iam(Action::DescribePolicies)]),
        ("telling why a group is short", optional_if(falls_back), &[Iam(Action::DescribeScalingActivities)]),
        ("a policy's onImageDrift", required_if(follows_images), &[Iam(Action::DescribeLaunchTemplateVersions)]),
        ("--cluster-name", required_if(settings.cluster_name.is_some()), &[Iam(Action::DescribeTags)]),
        ("--heartbeat-interval", required_if(case.heartbeats.is_some()), &[Iam(Action::RecordLifecycleActionHeartbeat)]),
        ("--sweep-interval", optional_if(settings.sweep_interval.is_some()), &[Iam(Action::DescribeAutoScalingInstances)]),
        ("--maintenance-poll-interval", optional_if(settings.maintenance_poll_interval.is_some()),
            &[Iam(Action::DescribeInstanceStatus)]),
        ("--spot-poll-interval", required_if(settings.spot_poll_interval.is_some()),
            &[Iam(Action::DescribeSpotInstanceRequests)]),
        ("--emit-kubernetes-events", required_if(settings.events.is_some()), &[Rbac(&["create"], "events")]),
        ("--leader-election", required_if(settings.lease.is_some()), &[Lease(&["get", "create", "update"])]),
        ("telling `vacate status` that it is alive", optional_if(settings.status_lease.is_some()),
            &[StatusLease(&["create", "patch"])]),
        ("--history-retention", optional_if(settings.history_retention.is_some()),
            &[Rbac(&["get", "list", "create", "patch", "delete"], "drainreports.vacate.dev")]),
    ];
    let in_use = features.iter().filter(|(_, usage, _)| *usage != Off);
    let needs = in_use.flat_map(|&(feature, usage, permissions)| {
        let severity = if usage == Required { Verdict::Fail } else { Verdict::Warn };
        permissions.iter().map(move |&permission| Need { feature, permission, severity })
    });
    needs.collect()
}
