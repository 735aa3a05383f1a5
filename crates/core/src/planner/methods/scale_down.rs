//! Admitting nodes for removal, and backing out of removals that no longer make sense.
//!
//! One batch is removed at a time in the whole cluster, so that no two count on the same room.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Method, Usage,
    group_size::{AT_MINIMUM, GroupSize, UNBALANCED},
};
use crate::{
    DisruptionReason, Lifecycle, Phase, TimeExt,
    planner::{
        Candidate, Check, Finding, Plan,
        assess::{GroupView, MemberView, PolicyView, ledger::return_time},
        draft::Draft,
        note::{Note, StatusReason},
    },
    policy::{
        Disruption, Kept, PolicySpec,
        spec::{self, When},
    },
};

/// The most nodes that are tried together.
const LONGEST_LINEUP: usize = 100;
/// How long room is kept for the pods of a fallback node that is due to go, and does not.
const RETURN_LIMIT: Duration = Duration::from_hours(1);

/// Removes the nodes that are spare for one reason.
pub struct ScaleDown(pub DisruptionReason);

impl Method for ScaleDown {
    fn is_enabled(&self, _: &PolicySpec, member: &MemberView<'_>, _: DisruptionReason) -> bool {
        member
            .scale_down
            .as_ref()
            .is_some_and(|terms| self.0 == DisruptionReason::Empty || terms.when == When::Underutilized)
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
        let stalled = |grace| disruption.since.plus(grace).plus(terms.drain_timeout.0) <= view.now;
        let found = match disruption.phase {
            Phase::Admitted | Phase::Terminating if stalled(Duration::ZERO) => {
                Some("it has made no progress".to_owned())
            }
            Phase::Terminating => return None,
            _ if group.is_scaling_in() => Some("its group is scaling in by itself".to_owned()),
            _ if would_unbalance(view, group, member) => Some(UNBALANCED.to_owned()),
            Phase::Admitted | Phase::Settling if overdrawn() => Some("the budget allows no more disruption".to_owned()),
            Phase::Settling if stalled(terms.settle_time.0) => Some("it could not be checked again".to_owned()),
            Phase::Settling => recheck(view, disruption).and_then(|check| check.obstacle.clone()),
            Phase::Draining if stalled(Duration::ZERO) => Some("its drain has stalled".to_owned()),
            _ => None,
        };
        found.or_else(|| protection(member).map(str::to_owned)).or_else(|| {
            other_scaler(group, terms).or_else(|| group.obstacle()).or_else(|| view.outage()).map(|(_, why)| why)
        })
    }

    /// Lines up the spare nodes, and admits those that were found to fit together.
    fn admit(&self, draft: &mut Draft<'_>, usage: &mut Usage, plan: &mut Plan) {
        let (view, why) = (draft.view, self.0);
        let is_rolling = draft.disruptions.iter().any(|it| it.reason.is_roll()) || draft.is_between_batches();
        let must_wait = why == DisruptionReason::Underutilized && (draft.lined_up > 0 || is_rolling);
        if must_wait || !view.scales_down() {
            return;
        }
        let limit = view.budget(why);
        draft.notes.limit = draft.notes.limit.max(limit);
        let qualified = qualified(draft, self);
        let room = limit.saturating_sub(draft.disrupted()).min(LONGEST_LINEUP);
        let obstacle = match view.standstill().or_else(|| view.outage()) {
            _ if qualified.is_empty() => return,
            None if usage.removing => {
                Some((StatusReason::AwaitingRemovals, "other nodes are being removed".to_owned()))
            }
            None if room == 0 => Some((StatusReason::Budget, "the budget allows no more disruption".to_owned())),
            standstill => standstill,
        };
        if let Some(note) = obstacle {
            return draft.wait(note);
        }

        let (lineup, left_out) = line_up(view, qualified.clone(), room);
        draft.notes.kept.extend(left_out);
        let together = view.input.occupancy.together.get(&view.policy.name).into_iter().flatten();
        let fitting = together.filter_map(|instance| qualified.iter().find(|(_, it)| it.instance == *instance));
        // What was found is from an earlier pass, and must still be allowed.
        for member in line_up(view, fitting.copied().collect(), room).0 {
            usage.add(draft.disruptions.push_mut(member.disruption(why, false, view.now)));
        }
        draft.lined_up = if usage.removing { 0 } else { lineup.len() };
        if !lineup.is_empty() {
            draft.wait((StatusReason::Simulating, "finding out how many spare nodes can go together".to_owned()));
            let lineup = lineup.into_iter().map(|it| candidate(it, why == DisruptionReason::Underutilized)).collect();
            plan.inquiry.get_or_insert_default().lineups.entry(view.policy.name.clone()).or_insert(lineup);
        }
    }
}

/// A member, with its group's place.
type Spare<'a> = (usize, &'a MemberView<'a>);

/// The nodes that have been spare for long enough, cheapest first.
fn qualified<'a>(draft: &mut Draft<'a>, method: &ScaleDown) -> Vec<Spare<'a>> {
    let (view, why, mut qualified) = (draft.view, method.0, Vec::new());
    for group in &view.groups {
        let awaits_return = awaits_return(view, group);
        // A node that was launched to take another's pods is empty until it gets them.
        let replacing = draft.in_group(group).any(|disruption| disruption.launch_first);
        for member in group.members.iter().filter(|it| it.covered && it.is_available() && protection(it).is_none()) {
            let terms = member.scale_down.as_ref().filter(|_| method.is_enabled(view.spec, member, why));
            let Some(terms) = terms.filter(|terms| other_scaler(group, terms).is_none()) else { continue };
            let (cost, from) = match view.input.occupancy.findings.get(&member.instance) {
                Some(Finding::Spare { why: found, cost, since }) if *found == why && !draft.is_retiring(member) => {
                    (*cost, since.plus(terms.after.0))
                }
                _ => continue,
            };
            match group.obstacle() {
                Some(note) => draft.wait(note),
                None if from > view.input.occupancy.time => {
                    draft.wait((StatusReason::Qualifying, format!("{} can go from {from:.0}", member.name())));
                }
                None if group.is_scaling_in() => {
                    draft.wait((StatusReason::AwaitingRemovals, format!("group {} is scaling in", group.name)));
                }
                None if awaits_return => {
                    let message = format!("group {} keeps its nodes for the pods of fallback nodes", group.name);
                    draft.wait((StatusReason::AwaitingReturn, message));
                }
                None if replacing || group.awaited() > 0 => draft.wait(group.lacks_replacements()),
                None => qualified.push((cost, member.born, (group.at, member))),
            }
        }
    }
    qualified.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    qualified.into_iter().map(|(_, _, spare)| spare).collect()
}

/// Whether fallback nodes stand in for the group, and may yet go. Its own are empty until they do.
fn awaits_return(view: &PolicyView<'_>, group: &GroupView<'_>) -> bool {
    let mut launches =
        view.policy.status.launches.iter().filter(|it| it.is_fallback_node() && it.request.for_group == group.name);
    launches
        .any(|launch| return_time(launch, view.policy, view.spec).is_none_or(|due| due.plus(RETURN_LIMIT) > view.now))
}

/// Picks up to `room` nodes, as early in `order` as can be, such that the groups can spare any first few of them.
/// Also returns those that their groups cannot spare.
fn line_up<'a>(view: &PolicyView<'_>, mut order: Vec<Spare<'a>>, room: usize) -> (Vec<&'a MemberView<'a>>, Vec<Kept>) {
    let mut sizes: Vec<_> = view.groups.iter().map(GroupSize::of).collect();
    let mut lineup = Vec::new();
    while lineup.len() < room
        && let Some(next) = order.iter().position(|(group, member)| sizes[*group].objection(member).is_none())
    {
        let (group, member) = order.remove(next);
        sizes[group].remove(member);
        lineup.push(member);
    }
    let kept = order.into_iter().filter(|_| lineup.is_empty()).filter_map(|(group, member)| {
        Some(Kept { node: member.name().to_owned(), reason: sizes[group].objection(member)?.to_owned() })
    });
    let kept = kept.collect();
    (lineup, kept)
}

/// Whether the removals under way leave this one's zone short, as when another of its batch was called off.
fn would_unbalance(view: &PolicyView<'_>, group: &GroupView<'_>, member: &MemberView<'_>) -> bool {
    let mut size = GroupSize::of(group);
    let removals = view.policy.status.in_progress.iter().filter(|other| other.reason.is_removal());
    let others = removals.filter_map(|other| group.find(other)).filter(|other| other.instance != member.instance);
    others.filter(|other| other.lifecycle == Lifecycle::InService).for_each(|other| size.remove(other));
    size.has_fuller_zone(member)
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
    for group in &view.groups {
        let terms =
            view.spec.scale_down.as_ref().or_else(|| group.members.iter().find_map(|it| it.scale_down.as_ref()));
        if let Some(note) = terms.and_then(|terms| other_scaler(group, terms)) {
            draft.wait(note);
            continue;
        }
        for member in group.members.iter().filter(|member| member.covered && member.is_available()) {
            let removable = member.node.zip(member.scale_down.as_ref());
            let Some((node, terms)) = removable.filter(|_| !draft.is_retiring(member)) else { continue };
            let found = match view.input.occupancy.findings.get(&member.instance) {
                Some(Finding::Kept(why)) => Some(why.clone()),
                _ => None,
            };
            let protection = protection(member).or(node.unschedulable.then_some("it is cordoned"));
            request
                .candidates
                .extend(protection.is_none().then(|| candidate(member, terms.when == When::Underutilized)));
            draft
                .notes
                .kept
                .extend(protection.map(str::to_owned).or(found).map(|reason| Kept { node: node.name.clone(), reason }));
        }
    }
}

/// Says whose pods need room, and asks for the second looks that are due.
pub fn name_leavers(draft: &Draft<'_>, plan: &mut Plan) {
    let view = draft.view;
    let Some(request) = &mut plan.inquiry else { return };
    let members = view.members();
    let going = members.filter(|member| member.doomed || member.lifecycle.is_leaving());
    request.leaving.extend(going.filter_map(|member| Some(member.node?.name.clone())));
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

fn candidate(member: &MemberView<'_>, may_move_pods: bool) -> Candidate {
    Candidate { instance: member.instance.clone(), node: member.name().to_owned(), may_move_pods }
}

fn protection(member: &MemberView<'_>) -> Option<&'static str> {
    if member.protected {
        Some("its instance is protected from scale-in")
    } else if member.node.is_some_and(|node| node.scale_down_disabled) {
        Some("it is annotated scale-down-disabled")
    } else {
        member.details().is_some_and(|details| details.protected).then_some("it is annotated do-not-disrupt")
    }
}

fn other_scaler(group: &GroupView<'_>, terms: &spec::ScaleDown) -> Option<Note> {
    let scaler = group.other_scaler().filter(|_| !terms.ignore_other_scalers)?;
    Some((StatusReason::OtherScaler, format!("group {} is not scaled down: {scaler}", group.name)))
}
