//! How each instance has the notices that can wait handled.

use std::collections::HashMap;

use super::Limits;
use crate::{
    Action, Handling, InstanceId, InstanceInfo,
    policy::{Mode, Policy},
};

/// The handling of every instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HandlingTable {
    /// For those that the planner has looked at.
    pub instances: HashMap<InstanceId, Handling>,
    /// For the others, by group.
    pub groups: HashMap<String, Handling>,
}

impl HandlingTable {
    /// None while that depends on the instance's group, and EC2 has not told.
    pub fn get(&self, instance: &InstanceId, info: Option<&InstanceInfo>) -> Option<Handling> {
        let of_group = |info: &InstanceInfo| info.group.as_ref().and_then(|group| self.groups.get(group)).copied();
        match self.instances.get(instance) {
            None if self.groups.is_empty() => Some(Handling::default()),
            None => info.map(|info| of_group(info).unwrap_or_default()),
            known => known.copied(),
        }
    }
}

/// What is left of a policy's handling while it does not act: it may put a drain off, and never brings one forward.
pub(super) fn restrained_handling(policy: &Policy, limits: Limits) -> Handling {
    let Handling { rebalance, maintenance, lead_time, .. } = policy.handling;
    // Other obstacles pass, but one that only observes will never replace the node.
    let observes = limits.dry_run || policy.spec.as_ref().is_ok_and(|spec| spec.mode == Mode::Observe);
    let possible = |action| if observes && action == Action::Replace { Action::Drain } else { action };
    Handling {
        rebalance: possible(rebalance),
        maintenance: possible(maintenance),
        lead_time: lead_time.map(|lead| limits.maintenance_lead_time.map_or(lead, |default| lead.min(default))),
        ..Handling::default()
    }
}
