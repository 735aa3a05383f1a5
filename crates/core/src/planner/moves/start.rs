//! Asking for moves, and beginning the best that is due.

use super::destinations;
use crate::{
    DisruptionReason, Price, TimeExt,
    planner::{
        Plan,
        capacity::ledger::{self, AVOIDANCE},
        cheaper::{FoundMove, MoveRequest, Replaceable},
        draft::Draft,
        group_size::GroupSize,
        methods::Usage,
        note::{Note, StatusReason},
        score::is_cheaper,
        spare,
    },
    policy::{
        LaunchPurpose, LaunchRequest, Mode, MoveProgress,
        spec::{ScaleDown, When},
    },
};

pub fn request(draft: &mut Draft<'_>, terms: &ScaleDown, plan: &mut Plan) -> MoveRequest {
    let (view, destinations) = (draft.view, destinations::find(draft, terms, plan));
    let sizes: Vec<_> = view.groups.iter().map(|group| GroupSize::of(group)).collect();
    let is_moving =
        |instance| draft.launches.iter().any(|it| it.is_moving() && it.progress.remaining.contains(instance));
    let mut nodes = Vec::new();
    for group in view.groups.iter().filter(|group| group.obstacle().is_none()) {
        let members = group.members.iter().filter(|it| !it.is_new(view.now) && !it.is_stand_in());
        let members = members.filter(|it| spare::terms(draft, group, it).is_some() && !is_moving(&it.instance));
        nodes.extend(members.filter_map(|member| {
            Some(Replaceable {
                instance: member.instance.clone(),
                node: member.name().to_owned(),
                group: group.at,
                zone: member.zone.clone(),
                share: sizes[group.at].share(member),
                price: member.price?,
                spot: member.is_spot(),
            })
        }));
    }
    // These end before any move begins.
    let removing = draft.disruptions.iter().filter(|it| it.reason.is_removal()).count();
    MoveRequest {
        nodes,
        destinations,
        sizes,
        headroom: view.groups.iter().map(|group| group.max.saturating_sub(group.desired)).collect(),
        priced: view.paid().filter_map(|member| Some((member.name().to_owned(), member.price?))).collect(),
        // While the budget allows none, moves are still listed.
        most_nodes: (view.budget(DisruptionReason::Underutilized) + removing).saturating_sub(draft.disrupted()).max(1),
        is_balanced: terms.when == When::Balanced,
    }
}

pub fn begin(draft: &mut Draft<'_>, terms: &ScaleDown, request: &MoveRequest, usage: &mut Usage) {
    let view = draft.view;
    let found = spare::found_moves(view).iter();
    for (found, nodes) in found.filter_map(|found| Some((found, still_holds(found, request)?))) {
        let (names, from) =
            (nodes.iter().map(|it| it.node.clone()).collect::<Vec<_>>(), found.since.plus(terms.after.0));
        if from > view.input.occupancy.time {
            draft.wait((StatusReason::Qualifying, format!("{} can be replaced from {from:.0}", names.join(", "))));
            continue;
        }
        if let Some(note) = obstacle(draft, usage, nodes.len()) {
            return draft.wait(note);
        }
        if let Some(note) = nodes.iter().find_map(|node| spare::group_wait(draft, &view.groups[node.group])) {
            draft.wait(note);
            continue;
        }
        // The search took the moves before this one for made.
        let members: Vec<_> = nodes.iter().filter_map(|it| Some((it.group, view.member(&it.instance)?))).collect();
        let Some(&(first, _)) =
            members.first().filter(|_| spare::line_up(view, members.clone(), usize::MAX).0.len() == nodes.len())
        else {
            continue;
        };
        let (group, zone, for_group) = (found.group.clone(), found.zone.clone(), view.groups[first].name.clone());
        let launch = LaunchRequest { group, zone, purpose: LaunchPurpose::Consolidation, for_group };
        let what = format!("{} with a node of group {}", names.join(", "), found.group);
        if view.mode == Mode::Observe {
            draft.notes.waits.insert(0, (StatusReason::Observing, format!("would replace {what}")));
            return draft.would_launch.push(launch);
        }
        draft.notes.waits.insert(0, (StatusReason::Moving, format!("replacing {what}")));
        let (remaining, hourly_cost) = (found.instances.clone(), Some(nodes.iter().map(|it| it.price).sum()));
        ledger::add(draft, launch).progress = MoveProgress { nodes: names, hourly_cost, remaining, ended: None };
        usage.moving = true;
        return;
    }
}

/// A move's nodes, if all that it was found on is still so.
fn still_holds<'a>(found: &FoundMove, request: &'a MoveRequest) -> Option<Vec<&'a Replaceable>> {
    let destination = request.destinations.iter().find(|it| it.name == found.group && it.zone == found.zone)?;
    let nodes = found.instances.iter().map(|instance| request.nodes.iter().find(|it| it.instance == *instance));
    let nodes: Vec<_> = nodes.collect::<Option<_>>()?;
    let before: Price = nodes.iter().map(|it| it.price).sum();
    (is_cheaper(destination.price, before) && before.minus(destination.price) == found.saving).then_some(nodes)
}

fn obstacle(draft: &Draft<'_>, usage: &Usage, nodes: usize) -> Option<Note> {
    let view = draft.view;
    let standstill =
        view.planned_standstill().or_else(|| view.timing.outside_window(&[DisruptionReason::Underutilized]));
    let mut own = draft.launches.iter().filter(|launch| launch.request.purpose == LaunchPurpose::Consolidation);
    // The node of one that has failed is removed first.
    let is_busy = own.any(|it| it.is_moving() || (it.failure.is_some() && it.since.plus(AVOIDANCE) > view.now));
    let (reason, why) = if usage.removing || usage.moving || is_busy || draft.lined_up > 0 {
        (StatusReason::AwaitingRemovals, "other nodes are being removed or replaced")
    } else if draft.is_rolling() {
        (StatusReason::AwaitingReplacements, "a roll comes before any move")
    } else if view.budget(DisruptionReason::Underutilized) < draft.disrupted() + nodes {
        (StatusReason::Budget, "the budget allows no more disruption")
    } else {
        return standstill.or_else(|| view.outage());
    };
    standstill.or(Some((reason, why.to_owned())))
}
