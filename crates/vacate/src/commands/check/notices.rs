//! Whether the notices that can wait empty nodes for longer than they must.

use std::collections::BTreeSet;

use vacate_aws::Aws;
use vacate_core::{Action, InstanceInfo, planner::Plan, policy::GroupSelector};

use super::finding::{Finding, Topic};
use crate::{
    commands::{
        output::{brief, some},
        retried,
    },
    settings::Settings,
};

const REBALANCE: Topic = Topic("rebalance");
const MAINTENANCE: Topic = Topic("maintenance");

/// `plan` tells how policies have their groups handled.
pub async fn check(aws: &Aws, settings: &Settings, instances: &[InstanceInfo], plan: &Plan) -> Vec<Finding> {
    let handling = |info: &InstanceInfo| info.group.as_ref().and_then(|it| plan.group_handling.get(it)).copied();
    let at_once = instances.iter().map(|it| handling(it).unwrap_or_default());
    let at_once = at_once.filter(|it| it.maintenance == Action::Drain && it.lead_time.is_none()).count();
    let maintenance = match settings.case.maintenance_lead_time {
        Some(lead) => Some(MAINTENANCE.ok(format!("nodes are drained {} before it starts", brief(lead)))),
        None => (at_once > 0).then(|| {
            MAINTENANCE.warn(
                "a node is drained when its maintenance is announced, which is often two weeks ahead",
                "Set maintenance-lead-time, such as to 2h.",
            )
        }),
    };

    let is_drained =
        |it: &&InstanceInfo| it.lifecycle == "spot" && handling(it).is_none_or(|it| it.rebalance == Action::Drain);
    let mut groups: BTreeSet<_> = instances.iter().filter(is_drained).map(|info| info.group.clone()).collect();
    let selector = [GroupSelector { names: groups.iter().flatten().cloned().collect(), ..GroupSelector::default() }];
    // NTH's policy does not allow this, and a group that cannot be read is not known to replace anything.
    for group in retried(|| aws.groups(&selector, None)).await.into_iter().flatten().filter(|it| it.capacity_rebalance)
    {
        groups.remove(&Some(group.name));
    }
    let names: Vec<_> = groups.iter().map(|group| group.as_deref().unwrap_or("no group")).collect();
    let detail = format!(
        "a recommendation that reaches the queue drains spot nodes in {}, and nothing is known to replace them",
        some(&names)
    );
    let rebalance = (!names.is_empty()).then(|| match settings.case.rebalance_restore_after {
        Some(after) => REBALANCE.ok(format!("{detail}; they are restored after {}", brief(after))),
        None => REBALANCE.warn(
            format!("{detail} or to restore them"),
            "Set rebalance-restore-after, or keep recommendations off the queue, or use Capacity Rebalancing or a policy.",
        ),
    });
    maintenance.into_iter().chain(rebalance).collect()
}
