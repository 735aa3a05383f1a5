//! Launching in other groups for the pods of one that cannot launch.

use std::time::Duration;

use super::{
    ledger,
    shortfall::{is_overdue, shortfall},
};
use crate::{
    TimeExt,
    planner::{
        assess::{GroupView, PolicyView},
        draft::Draft,
    },
    policy::{LaunchPurpose, LaunchStatus, Mode, launch::LaunchState},
};

/// How long an answer on the pods that lack room is acted on.
const ANSWER_LIFE: Duration = Duration::from_secs(10);

/// Why a listed group is of no use; it follows the group's name in a sentence.
pub fn obstacle(view: &PolicyView<'_>, name: &str) -> Option<String> {
    let Some(group) = view.group(name) else { return Some("is not found, or is another policy's".to_owned()) };
    let other_scaler = || group.other_scaler().map(|scaler| format!("may have another scaler: {scaler}"));
    group.launch_obstacle().map(str::to_owned).or_else(other_scaler)
}

/// The groups that can take a launch now, best first, each with the zones in which it can.
pub fn choices<'a>(draft: &Draft<'a>) -> Vec<(&'a GroupView<'a>, Vec<&'a String>)> {
    let view = draft.view;
    let usable = view.fallback.groups.iter().filter(|name| obstacle(view, name).is_none());
    let choices =
        usable.filter_map(|name| view.group(name)).filter(|group| !is_overdue(draft, group)).filter_map(|group| {
            let own = || draft.launches.iter().filter(|launch| launch.request.group == group.name);
            let has_failed = |launch: &LaunchStatus| {
                (launch.failure.is_some() && launch.ready.is_none())
                    || launch.is_late(view.terms.ready_timeout.0, view.now)
            };
            let is_avoided = |zone: &String| {
                view.impaired_zones.contains(zone) || own().any(|it| has_failed(it) && it.request.zone == *zone)
            };
            let zones: Vec<_> = group.zones.iter().filter(|zone| !is_avoided(zone)).collect();
            let has_room = group.desired + own().filter(|launch| ledger::is_unlisted(view, launch)).count() < group.max;
            (has_room && !zones.is_empty()).then_some((group, zones))
        });
    choices.collect()
}

/// How many more nodes `maxNodes` allows.
pub fn headroom(draft: &Draft<'_>) -> usize {
    draft.view.fallback.max_nodes.saturating_sub(draft.launches.iter().filter(|it| it.is_fallback_node()).count())
}

/// Whether fallback nodes may be launched for this group, if it lacks more than they make up for.
pub fn is_due(draft: &Draft<'_>, group: &GroupView<'_>) -> bool {
    is_overdue(draft, group) && !group.is_fallback && !group.launch_suspended && draft.view.standstill().is_none()
}

/// The part of a group's shortfall that no fallback node makes up for.
pub fn uncovered(draft: &Draft<'_>, group: &GroupView<'_>) -> usize {
    let view = draft.view;
    // A fallback group can lose an instance too, and be unable to replace it.
    let is_lost = |launch: &LaunchStatus| {
        ledger::member(view, launch).is_none_or(|member| !member.lifecycle.is_capacity())
            && view.group(&launch.request.group).is_some_and(|own| is_overdue(draft, own))
    };
    let covers = |launch: &&LaunchStatus| match launch.state() {
        _ if launch.request.purpose != LaunchPurpose::Fallback || launch.request.for_group != group.name => false,
        _ if launch.is_late(view.terms.ready_timeout.0, view.now) => false,
        LaunchState::Requested | LaunchState::Launched => true,
        LaunchState::Starting => !is_lost(launch),
        // One from an earlier shortage may stand in for capacity that cluster-autoscaler has since cancelled.
        LaunchState::Ready => !is_lost(launch) && Some(launch.requested) >= draft.memory[group.at].short_since,
        LaunchState::Failed => false,
    };
    shortfall(draft, group).saturating_sub(draft.launches.iter().filter(covers).count())
}

/// Enters in the ledger what the last answer asks for, as far as it is still allowed.
pub fn admit(draft: &mut Draft<'_>) {
    let view = draft.view;
    // An answer that did not know of an entry would ask for its node again.
    let is_current = |time| draft.launches.iter().all(|it| it.since < time) && view.now.minus(ANSWER_LIFE) < time;
    let Some(result) = view.input.room.and_then(|it| it.as_ref().ok()).filter(|it| is_current(it.time)) else { return };
    let known = draft.launches.len();
    for (_, request) in result.launches.iter().filter(|(policy, _)| *policy == view.policy.name) {
        let is_needed = view.group(&request.for_group).is_some_and(|it| is_due(draft, it) && uncovered(draft, it) > 0);
        let is_open =
            choices(draft).iter().any(|(group, zones)| group.name == request.group && zones.contains(&&request.zone));
        if is_needed && is_open && headroom(draft) > 0 {
            ledger::add(draft, request.clone());
        }
    }
    if view.mode == Mode::Observe {
        draft.would_launch.extend(draft.launches.drain(known..).map(|launch| launch.request));
    }
}
