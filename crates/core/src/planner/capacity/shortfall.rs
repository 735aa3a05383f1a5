//! How many instances each group lacks, and since when.

use crate::{
    Phase, TimeExt,
    planner::{
        assess::{GroupView, MemberView},
        draft::Draft,
    },
    policy::Mode,
};

/// The instances that a group has yet to launch.
pub fn shortfall(draft: &Draft<'_>, group: &GroupView<'_>) -> usize {
    group.in_nodes(group.lacking(|member| member.lifecycle.is_capacity() && !is_being_replaced(draft, group, member)))
}

/// Whether the group has been asked for a warned instance's replacement, although it may not show that yet.
fn is_being_replaced(draft: &Draft<'_>, group: &GroupView<'_>, member: &MemberView<'_>) -> bool {
    let was_refused = member.retirement.is_some_and(|(_, it)| it.phase > Phase::Launching && !it.launch_first);
    let by_standby = || draft.disruption(&member.instance).is_some_and(|it| it.launch_first) && !was_refused;
    if group.capacity_rebalance {
        // The warning goes with the Node, and the group lists the instance for a while longer.
        member.warned || (member.is_spot() && (member.node_lost.is_some() || member.is_off()))
    } else {
        member.warned && draft.view.mode != Mode::Observe && by_standby()
    }
}

/// Whether it has been short for so long that its launches must be failing.
pub fn is_overdue(draft: &Draft<'_>, group: &GroupView<'_>) -> bool {
    draft.memory[group.at].short_since.is_some_and(|since| since.plus(draft.view.fallback.after.0) <= draft.view.now)
}

pub fn track(draft: &mut Draft<'_>, is_on: bool) {
    let view = draft.view;
    for group in &view.groups {
        let is_short = is_on && group.manager().is_none() && shortfall(draft, group) > 0;
        let memory = &mut draft.memory[group.at];
        memory.short_since = is_short.then(|| memory.short_since.unwrap_or(view.now));

        // A large spot group is short for a moment after every interruption, and that is no relapse.
        let is_stood_in_for =
            draft.launches.iter().any(|it| it.is_fallback_node() && it.request.for_group == group.name);
        let may_return = is_stood_in_for && !is_overdue(draft, group);
        let memory = &mut draft.memory[group.at];
        let restored = memory.restored_since.or((!is_short && group.awaited() == 0).then_some(view.now));
        memory.restored_since = restored.filter(|_| may_return);
    }
}
