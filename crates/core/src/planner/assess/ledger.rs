//! The instances that vacate has launched, and the terms on which they are removed.

use std::time::Duration;

use jiff::Timestamp;

use super::{MemberView, NEW_NODE_AGE};
use crate::{
    TimeExt,
    model::span::Span,
    policy::{
        LaunchStatus, Policy, PolicySpec,
        spec::{Fallback, ScaleDown, When},
    },
};

/// Notes a member's entry, and lets it be removed like any spare node once its time has come.
pub fn assess<'a>(member: &mut MemberView<'a>, policy: &'a Policy, spec: &PolicySpec, now: Timestamp) {
    let mut launches = policy.status.launches.iter().filter(|launch| launch.is_followed());
    let Some(launch) = launches.find(|launch| launch.instance.as_ref() == Some(&member.instance)) else { return };
    member.ledger_entry = Some(launch);
    if member.is_unsuitable() || return_time(launch, policy, spec).is_some_and(|time| time <= now) {
        member.settles_until = None;
        let own = member.scale_down.take().unwrap_or_default();
        member.scale_down = Some(ScaleDown { when: When::Underutilized, after: Span(Duration::ZERO), ..own });
    } else if launch.is_moving() {
        member.scale_down = None;
    } else if let Some(ended) = launch.progress.ended {
        member.settles_until = member.settles_until.max(Some(ended.plus(NEW_NODE_AGE)).filter(|until| *until > now));
    }
}

/// From when a fallback node is to be removed, as things stand.
pub fn return_time(launch: &LaunchStatus, policy: &Policy, spec: &PolicySpec) -> Option<Timestamp> {
    let ready = launch.ready.filter(|_| launch.is_fallback_node())?;
    let restored = match policy.status.groups.iter().find(|group| group.name == launch.request.for_group) {
        Some(group) => group.restored_since.filter(|_| group.short_since.is_none())?,
        // A group that is gone lacks nothing.
        None => ready,
    };
    Some(restored.plus(spec.fallback().map_or_else(|| Fallback::default().return_after, |it| it.return_after).0))
}
