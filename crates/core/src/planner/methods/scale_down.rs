//! Admitting nodes for removal, and backing out of removals that no longer make sense.
//!
//! One batch is removed at a time in the whole cluster, so that no two count on the same room.

use std::time::Duration;

use jiff::Timestamp;

use super::{Method, Usage};
use crate::{
    DisruptionReason, Lifecycle, Phase, TimeExt,
    planner::{
        Candidate, Check, Finding, Plan,
        assess::{GroupView, MemberView, PolicyView},
        draft::Draft,
        group_size::{AT_MINIMUM, GroupSize, UNBALANCED},
        note::{KeptFor, StatusReason},
        spare::{self, LONGEST_LINEUP, Placed, candidate, line_up, other_scaler, protection},
    },
    policy::{Disruption, LaunchStatus, MoveProgress, PolicySpec, spec::When},
};

/// Removes the nodes that are spare for one reason.
pub struct ScaleDown(pub DisruptionReason);

impl Method for ScaleDown {
    fn is_enabled(&self, _: &PolicySpec, member: &MemberView<'_>, _: DisruptionReason) -> bool {
        member.scale_down.as_ref().is_some_and(|terms| self.0 == DisruptionReason::Empty || terms.when != When::Empty)
    }

    fn has_grounds(&self, member: &MemberView<'_>, _: DisruptionReason, _: Timestamp) -> bool {
        member.covered
    }

    fn force_after(&self, _: &PolicyView<'_>) -> Option<Duration> {
        None
    }

    /// Until the instance is told to go, calling a removal off costs nothing.
    fn objection(&self, draft: &Draft<'_>, disruption: &Disruption) -> Option<String> {
        let (view, group) = (draft.view, draft.view.group_of(disruption)?);
        let member = group.find(disruption).filter(|member| !member.lifecycle.is_leaving())?;
        let terms = member.scale_down.as_ref()?;
        let going =
            draft.disruptions.iter().filter(|other| other.reason.is_removal()).filter_map(|other| group.find(other));
        let going = going.chain([member]).filter(|member| member.lifecycle == Lifecycle::InService);
        if group.desired < group.min + going.map(|member| member.weight).sum::<usize>() {
            return Some(AT_MINIMUM.to_owned());
        }
        let overdrawn = || group.disrupted(&view.policy.status.in_progress) > view.budget(disruption.reason);
        let since = view.timing.counted_from(disruption.reason, disruption.since);
        let stalled = |grace| since.plus(grace).plus(terms.drain_timeout.0) <= view.now;
        let found = || recheck(view, disruption).and_then(|check| check.obstacle.clone());
        let objection = match disruption.phase {
            Phase::Admitted | Phase::Terminating if stalled(Duration::ZERO) => {
                Some("it has made no progress".to_owned())
            }
            Phase::Terminating => return None,
            _ if has_lost_replacement(view, member) => {
                Some("the node that was to take its place is not available".to_owned())
            }
            _ if group.is_scaling_in() => Some("its group is scaling in by itself".to_owned()),
            _ if would_unbalance(view, group, member) => Some(UNBALANCED.to_owned()),
            Phase::Admitted | Phase::Settling if overdrawn() => Some("the budget allows no more disruption".to_owned()),
            Phase::Settling if stalled(terms.settle_time.0) => {
                found().or(Some("it could not be checked again".to_owned()))
            }
            // The drain of its move's first node may be what uses a PodDisruptionBudget up, and the new node is paid for.
            Phase::Settling if move_of(view, member).is_some_and(|launch| is_draining(view, launch)) => None,
            Phase::Settling => found(),
            Phase::Draining if stalled(Duration::ZERO) => Some("its drain has stalled".to_owned()),
            _ => None,
        };
        objection.or_else(|| protection(member).map(str::to_owned)).or_else(|| {
            other_scaler(group, terms).or_else(|| group.obstacle()).or_else(|| view.outage()).map(|(_, why)| why)
        })
    }

    /// Lines up the spare nodes, and admits those that were found to fit together.
    fn admit(&self, draft: &mut Draft<'_>, usage: &mut Usage, plan: &mut Plan) {
        let (view, why) = (draft.view, self.0);
        let must_wait = why == DisruptionReason::Underutilized && (draft.lined_up > 0 || draft.is_rolling());
        if must_wait || !view.scales_down() {
            return;
        }
        let limit = view.budget(why);
        draft.notes.limit = draft.notes.limit.max(limit);
        let qualified = qualified(draft, why);
        let room = limit.saturating_sub(draft.disrupted()).min(LONGEST_LINEUP);
        let obstacle = match view.planned_standstill().or_else(|| view.outage()) {
            _ if qualified.is_empty() => return,
            None if usage.removing => {
                Some((StatusReason::AwaitingRemovals, "other nodes are being removed".to_owned()))
            }
            None if usage.moving => Some((StatusReason::AwaitingRemovals, "other nodes are being replaced".to_owned())),
            None if room == 0 => Some((StatusReason::Budget, "the budget allows no more disruption".to_owned())),
            standstill => standstill,
        };
        if let Some(note) = obstacle {
            return draft.wait(note);
        }

        let (lineup, left_out) = line_up(view, qualified.clone(), room);
        for (member, why) in left_out {
            draft.keep(member, (KeptFor::Group, why.to_owned()));
        }
        let together = view.input.occupancy.together.get(&view.policy.name).into_iter().flatten();
        let fitting = together.filter_map(|instance| qualified.iter().find(|(_, it)| it.instance == *instance));
        // What was found is from an earlier pass, and must still be allowed.
        for member in line_up(view, fitting.copied().collect(), room).0 {
            let saving = member.price.filter(|_| !member.is_stand_in());
            usage.add(draft.disruptions.push_mut(Disruption { saving, ..member.disruption(why, false, view.now) }));
        }
        draft.lined_up = if usage.removing { 0 } else { lineup.len() };
        if !lineup.is_empty() {
            draft.wait((StatusReason::Simulating, "finding out how many spare nodes can go together".to_owned()));
            let lineup = lineup.into_iter().map(|it| candidate(it, why == DisruptionReason::Underutilized)).collect();
            plan.inquiry.get_or_insert_default().lineups.entry(view.policy.name.clone()).or_insert(lineup);
        }
    }
}

/// The nodes that have been spare for long enough, in order.
fn qualified<'a>(draft: &mut Draft<'a>, why: DisruptionReason) -> Vec<Placed<'a>> {
    let (view, mut qualified) = (draft.view, Vec::new());
    let waits: Vec<_> = view.groups.iter().map(|group| spare::group_wait(draft, group)).collect();
    let closed = view.timing.outside_window(&[why]);
    for spare in spare::find(draft).into_iter().filter(|it| it.why == why && it.objection.is_none()) {
        let (member, from) = (spare.member, spare.from);
        if from > view.input.occupancy.time && spare.group.obstacle().is_none() {
            draft.wait((StatusReason::Qualifying, format!("{} can go from {from:.0}", member.name())));
        } else if let Some(note) = closed.as_ref().filter(|_| !member.is_unsuitable()) {
            // The removal of a failed move's node is the end of work under way.
            draft.wait(note.clone());
        } else if let Some(note) = &waits[spare.group.at] {
            draft.wait(note.clone());
        } else {
            qualified.push((spare.group.at, member));
        }
    }
    qualified
}

/// The launch that takes a member's place.
fn move_of<'a>(view: &PolicyView<'a>, member: &MemberView<'_>) -> Option<&'a LaunchStatus> {
    view.policy.status.launches.iter().find(|it| it.is_moving() && it.progress.remaining.contains(&member.instance))
}

fn has_lost_replacement(view: &PolicyView<'_>, member: &MemberView<'_>) -> bool {
    let new = move_of(view, member).map(|launch| view.member(launch.instance.as_ref()?));
    new.is_some_and(|new| !new.is_some_and(MemberView::takes_pods))
}

fn is_draining(view: &PolicyView<'_>, launch: &LaunchStatus) -> bool {
    let MoveProgress { nodes, remaining, .. } = &launch.progress;
    let is_past_look = |old: &MemberView<'_>| {
        old.is_recorded_as_retiring() && old.retirement.is_some_and(|(_, it)| it.phase > Phase::Settling)
    };
    remaining.len() < nodes.len() || remaining.iter().any(|old| view.member(old).is_none_or(is_past_look))
}

/// Whether the removals under way leave this one's zone short, as when another of its batch was called off.
fn would_unbalance(view: &PolicyView<'_>, group: &GroupView<'_>, member: &MemberView<'_>) -> bool {
    let mut size = GroupSize::of(group);
    let removals = view.policy.status.in_progress.iter().filter(|other| other.reason.is_removal());
    let others = removals.filter_map(|other| group.find(other)).filter(|other| other.instance != member.instance);
    others.filter(|other| other.lifecycle == Lifecycle::InService).for_each(|other| size.remove(size.share(other)));
    size.has_fuller_zone(size.share(member))
}

/// The second look at a tainted node, once bindings that were under way have had time to land.
pub fn recheck<'a>(view: &PolicyView<'a>, disruption: &Disruption) -> Option<&'a Check> {
    let settled = settled_at(view, disruption)?;
    view.input.occupancy.rechecks.get(&disruption.instance).filter(|check| check.time >= settled)
}

fn settled_at(view: &PolicyView<'_>, disruption: &Disruption) -> Option<Timestamp> {
    let settling = Some(disruption).filter(|it| it.phase == Phase::Settling)?;
    Some(settling.since.plus(view.find(settling)?.scale_down.as_ref()?.settle_time.0))
}

/// Asks about every node that the policy might remove, and notes what keeps the others.
pub fn request_findings(draft: &mut Draft<'_>, plan: &mut Plan) {
    let view = draft.view;
    if !view.scales_down() {
        return;
    }
    let request = plan.inquiry.get_or_insert_default();
    if view.input.occupancy.time == Timestamp::default() {
        draft.wait((StatusReason::Stale, "the cluster's pods and budgets are not known".to_owned()));
    }
    let reserved = spare::reserved(view);
    for group in &view.groups {
        let terms =
            view.spec.scale_down.as_ref().or_else(|| group.members.iter().find_map(|it| it.scale_down.as_ref()));
        if let Some(note) = terms.and_then(|terms| other_scaler(group, terms)) {
            draft.wait(note);
            continue;
        }
        let size = GroupSize::of(group);
        for member in group.members.iter().filter(|member| member.covered && member.is_available()) {
            let removable = member.node.zip(member.scale_down.as_ref());
            let Some((node, terms)) = removable.filter(|_| !draft.is_retiring(member)) else { continue };
            if let Some(why) = protection(member).or(node.unschedulable.then_some("it is cordoned")) {
                draft.keep(member, (KeptFor::Protected, why.to_owned()));
                continue;
            }
            request.candidates.push(candidate(member, terms.when != When::Empty));
            match view.input.occupancy.findings.get(&member.instance) {
                Some(Finding::Kept(why)) if !view.input.occupancy.needed.contains(&member.instance) => {
                    draft.keep(member, (KeptFor::Pod, why.clone()));
                }
                Some(Finding::Kept(why)) if !reserved.contains(&member.instance) => {
                    draft.keep(member, why_needed(view, &size, member, why));
                }
                _ => {}
            }
        }
    }
}

/// What keeps a node whose pods have no room elsewhere.
fn why_needed(view: &PolicyView<'_>, size: &GroupSize, member: &MemberView<'_>, misfit: &str) -> (KeptFor, String) {
    let searched = view.input.occupancy.moves.get(&view.policy.name);
    let (kind, why) = match searched.and_then(|found| found.low_scores.get(&member.instance)) {
        _ if view.spec.replacing_with_cheaper().is_none() => return (KeptFor::NoRoom, misfit.to_owned()),
        _ if let Some(why) = size.objection(size.share(member)) => (KeptFor::Group, why.to_owned()),
        _ if member.price.is_none() => (KeptFor::UnknownPrice, view.prices().lack(member)),
        _ if member.is_new(view.now) => {
            (KeptFor::New, "it is in its first hour, or has taken moved pods in the last".to_owned())
        }
        Some(score) => spare::low_score("a cheaper node", *score),
        None if member.is_spot() => (KeptFor::NoRoom, "no cheaper on-demand node is found for its pods".to_owned()),
        None => (KeptFor::NoRoom, "no cheaper node is found for its pods".to_owned()),
    };
    (kind, format!("{why}; and {misfit}"))
}

/// Says whose pods need room, and asks for the second looks that are due.
pub fn name_leavers(draft: &Draft<'_>, plan: &mut Plan) {
    let view = draft.view;
    let Some(request) = &mut plan.inquiry else { return };
    let members = view.members();
    let going = members.filter(|member| member.doomed || member.lifecycle.is_leaving());
    request.leaving.extend(going.filter_map(|member| Some(member.node?.name.clone())));
    request.moves_pods |= draft.disruptions.iter().any(|it| it.reason == DisruptionReason::Underutilized);
    for disruption in &draft.disruptions {
        let Some(node) = disruption.node.clone() else { continue };
        if settled_at(view, disruption).is_some_and(|settled| settled <= view.now) {
            request.rechecks.push(Candidate {
                instance: disruption.instance.clone(),
                node,
                may_move_pods: disruption.reason == DisruptionReason::Underutilized,
            });
        } else {
            request.leaving.push(node);
        }
    }
}
