//! Which of a policy's nodes are spare and worth removing, and which of those their groups can do without.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;

use super::{
    Candidate, Finding,
    assess::{GroupView, MemberView, NEW_NODE_AGE, PolicyView, ledger::return_time},
    cheaper::FoundMove,
    draft::Draft,
    group_size::GroupSize,
    note::{KeptFor, Note, StatusReason},
    score::LEAST_SCORE,
};
use crate::{
    DisruptionReason, InstanceId, TimeExt,
    policy::{
        LaunchStatus, Mode,
        spec::{ScaleDown, When},
    },
};

pub const NOT_COVERED: &str = "it lacks the managed tag, or does not match nodeSelector";
/// The most nodes that are tried together.
pub const LONGEST_LINEUP: usize = 100;
/// How long room is kept for the pods of a fallback node that is due to go, and does not.
const RETURN_LIMIT: Duration = Duration::from_hours(1);

/// A member, with its group's place.
pub type Placed<'a> = (usize, &'a MemberView<'a>);

/// A node that the last look found spare.
pub struct Spare<'a> {
    pub group: &'a GroupView<'a>,
    pub member: &'a MemberView<'a>,
    pub why: DisruptionReason,
    /// When it will have been so for long enough.
    pub from: Timestamp,
    /// Of its removal, unless it is empty or has no price.
    pub score: Option<f64>,
    /// Why it stays all the same.
    pub objection: Option<(KeptFor, String)>,
}

/// The terms on which a member may be removed, unless it is not the policy's to remove now.
pub fn terms<'a>(draft: &Draft<'_>, group: &GroupView<'_>, member: &'a MemberView<'_>) -> Option<&'a ScaleDown> {
    // A removal that is only imagined is still open.
    let is_taken = draft
        .disruption(&member.instance)
        .is_some_and(|it| draft.view.mode != Mode::Observe || !it.reason.is_removal());
    let is_free = member.covered && member.is_available() && protection(member).is_none() && !is_taken;
    member.scale_down.as_ref().filter(|terms| is_free && other_scaler(group, terms).is_none())
}

/// The spare nodes that no move is meant for, in the order in which they are to go.
pub fn find<'a>(draft: &Draft<'a>) -> Vec<Spare<'a>> {
    let (view, mut found) = (draft.view, Vec::new());
    let reserved = reserved(view);
    for (group, member) in view.groups.iter().flat_map(|group| group.members.iter().map(move |it| (group, it))) {
        let Some(&Finding::Spare { why, cost, since }) = view.input.occupancy.findings.get(&member.instance) else {
            continue;
        };
        let is_empty = why == DisruptionReason::Empty;
        let Some(terms) = terms(draft, group, member).filter(|terms| is_empty || terms.when != When::Empty) else {
            continue;
        };
        let is_balanced = terms.when == When::Balanced && !is_empty;
        let score = member.price.filter(|_| !is_empty).map(|price| view.totals.score(price, cost));
        let objection = match (score, member.settles_until) {
            (_, Some(until)) if !is_empty => {
                Some((KeptFor::New, format!("its pods have just been moved there, and stay until {until:.0}")))
            }
            (None, _) if is_balanced => Some((KeptFor::UnknownPrice, view.prices().lack(member))),
            (Some(score), _) if is_balanced && score < LEAST_SCORE => Some(low_score("its removal", score)),
            _ => None,
        };
        if is_empty || !reserved.contains(&member.instance) {
            let rank = score.filter(|_| is_balanced).map_or(cost, f64::recip);
            let spare = Spare { group, member, why, from: since.plus(terms.after.0), score, objection };
            found.push(((!is_empty, is_balanced), rank, spare));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.member.born.cmp(&b.2.member.born)));
    found.into_iter().map(|(_, _, spare)| spare).collect()
}

pub fn low_score(what: &str, score: f64) -> (KeptFor, String) {
    // Rounded down, so that it never reads as enough.
    let shown = (score * 100.0 + 1e-9).floor().min(49.0) / 100.0;
    (
        KeptFor::LowScore,
        format!("{what} saves too little for its disruption: it scores {shown:.2}, and needs {LEAST_SCORE}"),
    )
}

/// The moves that the last search found, best first.
pub fn found_moves<'a>(view: &PolicyView<'a>) -> &'a [FoundMove] {
    let found = view.input.occupancy.moves.get(&view.policy.name);
    found.filter(|_| view.spec.replacing_with_cheaper().is_some()).map_or(&[], |found| &found.moves)
}

/// The nodes of moves: of those that are found or under way, and of one whose new node is to go instead.
pub fn reserved<'a>(view: &PolicyView<'a>) -> HashSet<&'a InstanceId> {
    let is_open = |launch: &&LaunchStatus| {
        let new = launch.instance.as_ref().and_then(|it| view.member(it));
        let is_to_go = new.is_some_and(|new| new.is_unsuitable() && !new.lifecycle.is_leaving());
        (launch.is_moving() && !launch.is_late(view.terms.ready_timeout.0, view.now))
            || (is_to_go && launch.since.plus(NEW_NODE_AGE) > view.now)
    };
    let open = view.policy.status.launches.iter().filter(is_open);
    open.flat_map(|it| &it.progress.remaining).chain(found_moves(view).iter().flat_map(|it| &it.instances)).collect()
}

/// Why a group gives up no node for the moment.
pub fn group_wait(draft: &Draft<'_>, group: &GroupView<'_>) -> Option<Note> {
    // A node that was launched to take another's pods is empty until it gets them.
    let is_replacing = || draft.in_group(group).any(|disruption| disruption.launch_first) || group.awaited() > 0;
    group.obstacle().or_else(|| {
        if group.is_scaling_in() {
            Some((StatusReason::AwaitingRemovals, format!("group {} is scaling in", group.name)))
        } else if awaits_return(draft.view, group) {
            let message = format!("group {} keeps its nodes for the pods of fallback nodes", group.name);
            Some((StatusReason::AwaitingReturn, message))
        } else {
            is_replacing().then(|| group.lacks_replacements())
        }
    })
}

/// Whether fallback nodes stand in for the group, and may yet go. Its own are empty until they do.
fn awaits_return(view: &PolicyView<'_>, group: &GroupView<'_>) -> bool {
    let mut launches =
        view.policy.status.launches.iter().filter(|it| it.is_fallback_node() && it.request.for_group == group.name);
    launches
        .any(|launch| return_time(launch, view.policy, view.spec).is_none_or(|due| due.plus(RETURN_LIMIT) > view.now))
}

/// Picks up to `room` nodes, as early in `order` as can be, such that the groups can spare any first few of them.
/// If they can spare none, also returns why.
pub fn line_up<'a>(
    view: &PolicyView<'_>,
    mut order: Vec<Placed<'a>>,
    room: usize,
) -> (Vec<&'a MemberView<'a>>, Vec<(&'a MemberView<'a>, &'static str)>) {
    let mut sizes: Vec<_> = view.groups.iter().map(|group| GroupSize::of(group)).collect();
    let objection =
        |sizes: &[GroupSize], (group, member): &Placed<'_>| sizes[*group].objection(sizes[*group].share(member));
    let mut lineup = Vec::new();
    while lineup.len() < room
        && let Some(next) = order.iter().position(|it| objection(&sizes, it).is_none())
    {
        let (group, member) = order.remove(next);
        let share = sizes[group].share(member);
        sizes[group].remove(share);
        lineup.push(member);
    }
    let kept =
        order.iter().filter(|_| lineup.is_empty()).filter_map(|it| Some((it.1, objection(&sizes, it)?))).collect();
    (lineup, kept)
}

pub fn candidate(member: &MemberView<'_>, may_move_pods: bool) -> Candidate {
    Candidate { instance: member.instance.clone(), node: member.name().to_owned(), may_move_pods }
}

pub fn protection(member: &MemberView<'_>) -> Option<&'static str> {
    if member.protected {
        Some("its instance is protected from scale-in")
    } else if member.node.is_some_and(|node| node.scale_down_disabled) {
        Some("it is annotated scale-down-disabled")
    } else {
        member.details().is_some_and(|details| details.protected).then_some("it is annotated do-not-disrupt")
    }
}

pub fn other_scaler(group: &GroupView<'_>, terms: &ScaleDown) -> Option<Note> {
    let scaler = group.other_scaler().filter(|_| !terms.ignore_other_scalers)?;
    Some((StatusReason::OtherScaler, format!("group {} is not scaled down: {scaler}", group.name)))
}
