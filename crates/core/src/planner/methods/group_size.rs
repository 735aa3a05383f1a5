//! Which of its instances a group can spare.

use std::collections::BTreeMap;

use crate::{
    Lifecycle,
    planner::assess::{GroupView, MemberView},
};

pub const AT_MINIMUM: &str = "its group would fall below its minimum size";
pub const UNBALANCED: &str = "its group has more instances in another zone";

/// A group's capacity, as removals would leave it.
pub struct GroupSize<'a> {
    above_minimum: usize,
    /// None if the group does not rebalance.
    zones: Option<BTreeMap<&'a str, usize>>,
}

impl<'a> GroupSize<'a> {
    pub fn of(group: &'a GroupView<'_>) -> Self {
        let mut zones = BTreeMap::new();
        for member in
            group.members.iter().filter(|member| matches!(member.lifecycle, Lifecycle::InService | Lifecycle::Pending))
        {
            *zones.entry(member.zone.as_str()).or_default() += member.weight;
        }
        let above_minimum = group.desired.saturating_sub(group.min);
        Self { above_minimum, zones: Some(zones).filter(|_| !group.rebalance_suspended) }
    }

    pub fn objection(&self, member: &MemberView<'_>) -> Option<&'static str> {
        if member.weight > self.above_minimum {
            Some(AT_MINIMUM)
        } else {
            self.has_fuller_zone(member).then_some(UNBALANCED)
        }
    }

    /// If so, the group would even the zones out by launching one instance and terminating another.
    pub fn has_fuller_zone(&self, member: &MemberView<'_>) -> bool {
        self.zones.as_ref().is_some_and(|zones| zones.get(member.zone.as_str()) < zones.values().max())
    }

    pub fn remove(&mut self, member: &MemberView<'_>) {
        self.above_minimum = self.above_minimum.saturating_sub(member.weight);
        if let Some(size) = self.zones.as_mut().and_then(|zones| zones.get_mut(member.zone.as_str())) {
            *size = size.saturating_sub(member.weight);
        }
    }
}
