//! `CapacityShort` and `FallbackReady`.

use super::{
    fallback, ledger,
    shortfall::{is_overdue, shortfall},
};
use crate::{
    planner::{
        assess::{PolicyView, ledger::return_time},
        draft::Draft,
        note::{Note, StatusReason, gather},
    },
    policy::LaunchStatus,
};

pub fn note(draft: &mut Draft<'_>) {
    if draft.view.spec.needs_room() && !draft.view.input.room.is_some_and(Result::is_ok) {
        draft.wait((StatusReason::Stale, "the cluster's pods are not known".to_owned()));
    }
    let (is_short, why) = shortage(draft);
    draft.notes.capacity.push(("CapacityShort", is_short, why));
    if draft.view.spec.fallback().is_some() {
        let obstacle = fallback_obstacle(draft);
        let is_ready = obstacle.is_none();
        draft.notes.capacity.push((
            "FallbackReady",
            is_ready,
            obstacle.unwrap_or((StatusReason::Available, String::new())),
        ));
    }
}

fn shortage(draft: &Draft<'_>) -> (bool, Note) {
    let (view, mut notes) = (draft.view, Vec::new());
    for group in &view.groups {
        let Some(since) = draft.memory[group.at].short_since else { continue };
        let (missing, uncovered) = (shortfall(draft, group), fallback::uncovered(draft, group));
        let mut message = format!("group {} lacks {missing} of its instances since {since:.0}", group.name);
        if uncovered < missing {
            message = format!("{message}, and fallback nodes make up for {}", missing - uncovered);
        }
        let cause = group.obstacle().map(|(_, why)| why).or(group.launch_failure.clone());
        message.extend(cause.map(|cause| format!(": {cause}")));
        notes.push((
            if is_overdue(draft, group) { StatusReason::LaunchOverdue } else { StatusReason::Launching },
            message,
        ));
    }
    notes.sort_by_key(|(reason, _)| *reason != StatusReason::LaunchOverdue);
    let returning = || {
        let time = draft.launches.iter().filter_map(|launch| return_time(launch, view.policy, view.spec)).min()?;
        Some((StatusReason::AwaitingReturn, format!("fallback nodes are removed from {time:.0}")))
    };
    let note = gather(&notes).or_else(returning).unwrap_or((StatusReason::NotShort, String::new()));
    (note.0 == StatusReason::LaunchOverdue, note)
}

/// What is wrong with the fallback, even if another of its groups would still do.
fn fallback_obstacle(draft: &Draft<'_>) -> Option<Note> {
    let (view, mut notes) = (draft.view, Vec::new());
    for name in &view.fallback.groups {
        notes.extend(
            fallback::obstacle(view, name).map(|why| (StatusReason::GroupUnusable, format!("group {name} {why}"))),
        );
    }
    if let Some(Err(failure)) = view.input.room.filter(|_| view.groups.iter().any(|group| is_overdue(draft, group))) {
        notes.push((StatusReason::Stale, failure.message.clone()));
    }
    if fallback::headroom(draft) == 0 {
        notes.push((StatusReason::MaxNodes, format!("maxNodes is {}", view.fallback.max_nodes)));
    }
    for launch in
        draft.launches.iter().filter(|it| it.ready.is_none() && view.fallback.groups.contains(&it.request.group))
    {
        let (group, zone) = (&launch.request.group, &launch.request.zone);
        let why = trouble(view, launch);
        notes.extend(why.map(|why| (StatusReason::LaunchFailed, format!("group {group} in {zone}: {why}"))));
    }
    let full = || {
        (
            StatusReason::GroupUnusable,
            "every group is short itself, at its maximum size or in impaired zones".to_owned(),
        )
    };
    gather(&notes).or_else(|| fallback::choices(draft).is_empty().then(full))
}

/// Why a launch has brought no node.
fn trouble(view: &PolicyView<'_>, launch: &LaunchStatus) -> Option<String> {
    let repeated =
        || Some(format!("the call is repeated: {}", view.input.launched.get(&launch.token)?.as_ref().err()?));
    let late = || {
        let instance = launch.instance.as_ref().filter(|_| launch.is_late(view.terms.ready_timeout.0, view.now))?;
        let is_ours = ledger::member(view, launch).is_none_or(|member| member.covered);
        Some(format!("{instance} is not Ready{}", if is_ours { "" } else { ", and is not the policy's to remove" }))
    };
    launch.failure.clone().or_else(repeated).or_else(late)
}
