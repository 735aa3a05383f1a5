//! `launchOnWarning`: admitting the spot instances that EC2 is reclaiming.
//!
//! A group replaces such an instance only once it has found it dead. In Standby it no longer counts, so the group
//! launches at once. The warning drains the node by itself; the retirement adds Standby and the termination.

use std::time::Duration;

use jiff::Timestamp;

use super::{Method, Usage, standby};
use crate::{
    DisruptionReason, Lifecycle,
    planner::{
        Plan,
        assess::{GroupView, MemberView, PolicyView},
        draft::Draft,
    },
    policy::{Mode, PolicySpec},
};

const REASON: DisruptionReason = DisruptionReason::Interrupted;

pub struct Interruption;

impl Method for Interruption {
    fn is_enabled(&self, spec: &PolicySpec, member: &MemberView<'_>, _: DisruptionReason) -> bool {
        spec.launches_on_warning() || member.lifecycle.is_standby()
    }

    fn has_grounds(&self, member: &MemberView<'_>, _: DisruptionReason, _: Timestamp) -> bool {
        member.warned
    }

    fn force_after(&self, _: &PolicyView<'_>) -> Option<Duration> {
        None
    }

    /// Neither a halt nor an old reading of the groups stops this: a shortage of spot capacity causes both, and the
    /// group would launch the same instance a few minutes later.
    fn admit(&self, draft: &mut Draft<'_>, usage: &mut Usage, _: &mut Plan) {
        let view = draft.view;
        if !view.spec.launches_on_warning() || view.mode == Mode::Paused {
            return;
        }
        let is_free = |draft: &Draft<'_>, member: &MemberView<'_>| {
            member.covered && !draft.is_retiring(member) && !member.is_recorded_as_retiring()
        };
        // These come first, since they count against the limits whatever is decided.
        for member in view.members().filter(|it| is_left_in_standby(it) && it.group.manager().is_none()) {
            if is_free(draft, member) {
                usage.add(draft.disruptions.push_mut(member.disruption(REASON, true, view.now)));
            }
        }
        for group in view.groups.iter().filter(|group| !group.capacity_rebalance) {
            for member in group.members.iter().filter(|it| it.warned && it.lifecycle == Lifecycle::InService) {
                if is_free(draft, member) {
                    let limit = || standby::unbudgeted_obstacle(draft, group, member, usage, view.budget(REASON));
                    match group.obstacle().or_else(limit) {
                        Some(note) => draft.wait(note),
                        None => usage.add(draft.disruptions.push_mut(member.disruption(REASON, true, view.now))),
                    }
                }
            }
        }
    }
}

/// Whether a warning for this member would have its replacement launched, limits aside.
pub fn would_launch_for(view: &PolicyView<'_>, group: &GroupView<'_>, member: &MemberView<'_>) -> bool {
    let by_standby =
        view.spec.launches_on_warning() && view.mode == Mode::Act && member.covered && group.obstacle().is_none();
    member.is_spot() && member.lifecycle == Lifecycle::InService && (group.capacity_rebalance || by_standby)
}

/// A crash just after Standby leaves no trace once the Node is gone, and the group would list the instance for ever.
/// A policy that has stopped acting for a while leaves one that is still running.
fn is_left_in_standby(member: &MemberView<'_>) -> bool {
    let is_gone = member.is_dead_in_standby() && member.facts.as_ref().is_some_and(|info| info.state.is_final());
    (member.is_spot() && is_gone) || (member.warned && member.lifecycle.is_standby())
}
