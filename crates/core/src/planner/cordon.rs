//! `earlyCordon`: the nodes that are cordoned ahead of their drain.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{
    assess::{GroupView, MemberView, PolicyView},
    draft::Draft,
    note::StatusReason,
};
use crate::{
    DisruptionReason, InstanceId, TimeExt,
    policy::{Mode, status::Blocked},
};

/// A blocked node is cordoned for one part in this many of the time.
const CYCLE: u32 = 5;

/// The outdated nodes of a group that are kept cordoned, so that pods move only once.
pub(super) fn early_cordons<'a>(draft: &Draft<'_>, group: &'a GroupView<'_>) -> HashSet<&'a InstanceId> {
    if !draft.view.terms.early_cordon {
        return HashSet::new();
    }
    let outdated = || group.members.iter().filter(|member| !member.outdated.is_empty());
    let is_blocked = |member: &MemberView<'_>| {
        draft.cordoned.contains(&member.instance)
            || (draft.is_retiring(member) && cordoned_until(draft, member).is_some())
    };
    let mut cordons: HashSet<_> = outdated().filter(|it| is_blocked(it)).map(|it| &it.member.instance).collect();

    let current: Vec<_> = group.members.iter().filter(|it| it.takes_pods() && it.outdated.is_empty()).collect();
    // Nothing was launched for the pods of a node that AWS takes.
    let interrupted = group.members.iter().any(|member| member.doomed && !draft.is_retiring(member));
    if interrupted || !draft.notes.halts.is_empty() || !current.iter().any(|member| member.newcomer) {
        return cordons;
    }
    // Pods with a volume cannot leave their zone. Until that has a new node, the last to go stays open.
    let served: HashSet<_> = current.iter().map(|member| &member.zone).collect();
    let could_stay =
        |member: &&MemberView<'_>| member.is_available() && !is_blocked(member) && !member.is_cordoned_by_others();
    let mut open: Vec<_> = outdated().filter(could_stay).collect();
    open.sort_by_key(|member| (!draft.is_retiring(member), member.born));
    let last: HashMap<_, _> = open.iter().map(|member| (&member.zone, &member.instance)).collect();
    let has_room = |member: &&MemberView<'_>| {
        served.contains(&member.zone) || last.get(&member.zone).is_some_and(|it| **it != member.instance)
    };
    let moving = is_moving(draft, group);
    let view = draft.view;
    let allowed =
        DisruptionReason::all().filter(|why| why.is_roll() && view.timing.is_open(*why) && view.budget(*why) > 0);
    let allowed: Vec<_> = allowed.collect();
    // Work for another reason must not cordon a node whose own turn cannot come.
    let is_next =
        |member: &MemberView<'_>| moving && member.serving && member.outdated.iter().any(|it| allowed.contains(it));
    let due = outdated().filter(has_room).filter(|member| draft.is_retiring(member) || is_next(member));
    cordons.extend(due.map(|member| &member.instance));
    cordons
}

/// Whether the roll moves: also between batches, but not while nothing is likely to.
fn is_moving(draft: &Draft<'_>, group: &GroupView<'_>) -> bool {
    let view = draft.view;
    let stopped = view.mode == Mode::Paused
        || view.timing.pause.is_some()
        || group.obstacle().or_else(|| view.outage()).is_some();
    let busy =
        draft.in_group(group).any(|it| it.reason.is_roll() && !group.find(it).is_some_and(MemberView::is_requested));
    // After each drain, the pods that moved commonly block the next node until they are Ready.
    let settling = draft.memory[group.at]
        .last_replacement
        .is_some_and(|last| draft.notes.limit > 0 && last.plus(view.terms.ready_timeout.0) > view.now);
    let rolling = draft.memory[group.at].roll_started.is_some() && (settling || draft.is_between_batches());
    !stopped && (busy || rolling)
}

/// The blocked nodes whose last cordon still matters.
pub(super) fn lately_blocked(view: &PolicyView<'_>) -> Vec<Blocked> {
    let matters = |blocked: &&Blocked| {
        blocked.cordoned.plus(view.terms.drain_timeout.0.saturating_mul(CYCLE)) > view.now
            && view.members().any(|member| member.name() == blocked.node && !member.outdated.is_empty())
    };
    view.policy.status.blocked.iter().filter(|_| view.terms.early_cordon).filter(matters).cloned().collect()
}

/// Keeps a node that is not known to be free cordoned for a while, if the policy asks. Returns whether it does,
/// which takes a place in the budget.
pub(super) fn cordon_blocked(
    draft: &mut Draft<'_>,
    (group, member): (&GroupView<'_>, &MemberView<'_>),
    obstacle: &str,
    may_begin: bool,
) -> bool {
    let view = draft.view;
    if !view.terms.early_cordon || member.outdated.is_empty() || !has_open_neighbour(draft, group, member) {
        return false;
    }
    // Operators such as CloudNativePG move a primary only once its node is cordoned.
    let tried = draft.blocked.iter().any(|blocked| blocked.node == member.name());
    if may_begin && view.mode == Mode::Act && member.is_available() && !tried {
        draft.blocked.push(Blocked { node: member.name().to_owned(), cordoned: view.now });
    }
    let Some(until) = cordoned_until(draft, member) else { return false };
    let message = format!("{}: {obstacle}; it is cordoned until {until:.0}, in case that frees it", member.name());
    draft.wait((StatusReason::NodeBlocked, message));
    draft.cordoned.push(member.instance.clone());
    true
}

/// Whether pods would have somewhere to go with this node cordoned: in its group, or, if it is that group's only
/// one, in another.
fn has_open_neighbour(draft: &Draft<'_>, group: &GroupView<'_>, member: &MemberView<'_>) -> bool {
    let is_open = |other: &MemberView<'_>| {
        let instance = &other.instance;
        let taken = *instance == member.instance || draft.cordoned.contains(instance);
        other.takes_pods() && !taken && !draft.is_retiring(other)
    };
    if group.size() > 1 { group.members.iter().any(is_open) } else { draft.view.members().any(is_open) }
}

/// When a blocked node's cordon ends, if that is still to come.
pub(super) fn cordoned_until(draft: &Draft<'_>, member: &MemberView<'_>) -> Option<Timestamp> {
    let view = draft.view;
    let blocked = draft.blocked.iter().find(|blocked| blocked.node == member.name())?;
    Some(blocked.cordoned.plus(view.terms.drain_timeout.0)).filter(|until| *until > view.now && view.mode == Mode::Act)
}
