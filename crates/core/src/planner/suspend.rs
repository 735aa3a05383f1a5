//! Policies that cannot be followed, because they are invalid or their groups are not known. They start nothing, and
//! what they had begun stays listed, to go on later.

use super::{Plan, PlanInput, report};
use crate::{
    Stage,
    policy::{Directive, Policy},
};

/// Stands in for [`plan`](super::plan) while the groups have not been read, or a pass does not end. It does little, so
/// it can run on any thread. [`PlanInput::stale`] says why.
pub fn suspend(input: &PlanInput<'_>) -> Plan {
    let mut plan = Plan::default();
    for policy in input.by_age() {
        // As well as its groups can be told without Auto Scaling.
        let groups = policy.groups.names.iter().chain(policy.status.groups.iter().map(|group| &group.name));
        plan.suspend(input, policy, groups);
    }
    // No status lists a node that is only cordoned early, and its cordon must not outlast the roll's moving.
    for record in input.nodes.iter().filter_map(|node| node.stored.record()) {
        if record.at(Stage::Scheduled).any(|reason| reason.event.cause.retirement().is_some()) {
            let suspension = || Directive::Suspend("the groups to be read".to_owned());
            plan.directives.entry(record.instance.clone()).or_insert_with(suspension);
        }
    }
    plan
}

impl Plan {
    pub(super) fn suspend<'a>(
        &mut self,
        input: &PlanInput<'_>,
        policy: &Policy,
        groups: impl Iterator<Item = &'a String>,
    ) {
        let (note, until) = match &policy.spec {
            Err(error) => (("Invalid", error.clone()), format!("policy {} to be valid", policy.name)),
            Ok(_) => (
                ("GroupsUnreadable", input.stale.unwrap_or_default().to_owned()),
                format!("the groups of policy {} to be read", policy.name),
            ),
        };
        // Undoing them would be as much an act as going on.
        for entry in &policy.status.in_progress {
            self.directives.insert(entry.instance.clone(), Directive::Suspend(until.clone()));
        }
        self.claim(input, policy, groups);
        self.statuses.insert(policy.name.clone(), report::suspended(policy, &note, input.now));
    }
}
