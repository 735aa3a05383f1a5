//! The limits on putting instances in Standby, which takes them out of their group's load balancers at once.

use super::Usage;
use crate::planner::{
    assess::{GroupView, MemberView},
    draft::Draft,
    note::{Note, StatusReason},
};

/// Why this member may not enter Standby now.
pub fn obstacle(draft: &Draft<'_>, group: &GroupView<'_>, member: &MemberView<'_>, usage: &Usage) -> Option<Note> {
    let in_service = |other: &&MemberView<'_>| other.serving && !draft.is_retiring(other);
    if draft.view.input.limits.extra_nodes.is_some_and(|most| usage.extra_nodes >= most) {
        Some((StatusReason::MaxExtraNodes, "max-extra-nodes is reached".to_owned()))
    } else if group.balanced && group.members.iter().filter(in_service).nth(1).is_none() {
        let name = member.name();
        Some((
            StatusReason::LastTarget,
            format!("{name} is its group's last load-balancer target, and cannot enter Standby"),
        ))
    } else {
        None
    }
}

/// The same for a notice from AWS. Those come for a whole pool at once, so the `budget` limits at least the targets lost.
pub fn unbudgeted_obstacle(
    draft: &Draft<'_>,
    group: &GroupView<'_>,
    member: &MemberView<'_>,
    usage: &Usage,
    budget: usize,
) -> Option<Note> {
    obstacle(draft, group, member, usage).or_else(|| {
        let aside = draft.in_group(group).filter(|disruption| disruption.launch_first);
        (group.balanced && aside.count() >= budget.max(1))
            .then(|| (StatusReason::Budget, format!("group {} can spare no more load-balancer targets", group.name)))
    })
}
