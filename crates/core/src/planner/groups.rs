//! The Auto Scaling groups that policies select, as last read.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::arrivals::Arrivals;
use crate::{
    Cache, CallResult, Group, InstanceId, InstanceInfo, InstanceState, Lifecycle, Member,
    policy::{GroupSelector, LaunchPurpose, Policy},
};

/// What to read of which groups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupQuery {
    /// One for each policy.
    pub selectors: Vec<GroupSelector>,
    /// Whether they have scaling policies.
    pub scaling_policies: bool,
    /// Why those that are short of capacity fail to launch.
    pub launch_failures: bool,
    /// The AMIs that their templates resolve to.
    pub images: bool,
}

impl GroupQuery {
    pub(super) fn of(policies: &[Policy]) -> Self {
        let specs = || policies.iter().filter_map(|policy| policy.spec.as_ref().ok());
        let launches = || policies.iter().flat_map(|policy| &policy.status.launches);
        let falls_back = specs().any(|spec| spec.fallback().is_some())
            || launches().any(|launch| launch.request.purpose != LaunchPurpose::Consolidation);
        Self {
            selectors: policies.iter().map(|policy| policy.groups.clone()).collect(),
            scaling_policies: falls_back
                || launches().next().is_some()
                || specs().any(|spec| spec.scale_down.is_some()),
            launch_failures: falls_back,
            images: specs().any(|spec| spec.replacement.as_ref().is_some_and(|terms| terms.on_image_drift)),
        }
    }
}

/// The answer to a [`GroupQuery`].
#[derive(Debug)]
pub struct GroupReading {
    /// The query's.
    pub selectors: Vec<GroupSelector>,
    /// Without their members' Nodes.
    pub groups: Vec<Group>,
    /// What EC2 said of the members that it [must describe](Self::must_describe).
    pub described: HashMap<InstanceId, CallResult<Option<Arc<InstanceInfo>>>>,
}

impl GroupReading {
    /// Whether the cache will not do for this member.
    pub fn must_describe(member: &Member, cache: &impl Cache) -> bool {
        may_have_died(member, cache) || cache.info(&member.instance).is_none()
    }
}

/// Nothing else would notice soon that an instance has died in Standby.
fn may_have_died(member: &Member, cache: &impl Cache) -> bool {
    member.lifecycle == Lifecycle::Standby && cache.node(&member.instance).is_none_or(|node| !node.is_ready())
}

#[derive(Default)]
pub(super) struct Groups {
    last: Option<(Vec<GroupSelector>, Vec<Group>)>,
    /// The cache has an instance only while that has a Node.
    info: HashMap<InstanceId, Arc<InstanceInfo>>,
    /// Why the groups are out of date, or not known.
    pub failure: Option<String>,
    arrivals: Arrivals,
}

impl Groups {
    pub fn observe(&mut self, reading: CallResult<GroupReading>, cache: &impl Cache) {
        self.failure = reading.as_ref().err().map(|failure| format!("the groups cannot be read: {failure}"));
        let Ok(GroupReading { selectors, groups, described }) = reading else { return };
        let info = groups.iter().flat_map(|group| &group.members).filter_map(|member| {
            let earlier = cache.info(&member.instance).or_else(|| self.info.get(&member.instance).cloned());
            let info = match described.get(&member.instance) {
                Some(Ok(Some(info))) => Arc::new(info.succeeding(earlier.as_deref())),
                Some(Ok(None)) if may_have_died(member, cache) => {
                    let earlier = Arc::unwrap_or_clone(earlier.unwrap_or_default());
                    Arc::new(InstanceInfo { state: InstanceState::Terminated, ..earlier })
                }
                _ => earlier?,
            };
            Some((member.instance.clone(), info))
        });
        self.info = info.collect();
        self.last = Some((selectors, groups));
    }

    /// The groups with their members' Nodes as they are now. None until every policy's selector has been read once.
    pub fn current(&mut self, policies: &[Policy], cache: &impl Cache, now: Timestamp) -> Option<Vec<Group>> {
        let (selectors, groups) = self.last.as_ref()?;
        let mut groups = policies.iter().all(|policy| selectors.contains(&policy.groups)).then(|| groups.clone())?;
        for member in groups.iter_mut().flat_map(|group| &mut group.members) {
            let read = self.info.get(&member.instance).cloned();
            let is_gone = read.as_ref().is_some_and(|info| info.state.is_final());
            member.node = cache.node(&member.instance);
            member.facts = cache.info(&member.instance).filter(|_| !is_gone).or(read);
        }
        self.arrivals.date(&mut groups, now);
        Some(groups)
    }
}
