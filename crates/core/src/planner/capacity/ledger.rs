//! Following the launches in a policy's status, from their call until their instance is removed.

use std::{collections::HashMap, time::Duration};

use crate::{
    InstanceId, Phase, TimeExt,
    planner::{
        Finding, Plan,
        assess::{GroupView, MemberView, NEW_NODE_AGE, PolicyView},
        draft::Draft,
        group_size::GroupSize,
    },
    policy::{Disruption, LaunchPurpose, LaunchRequest, LaunchStatus, launch::LaunchState},
};

/// After eight hours, a call with the same token launches anew.
const TOKEN_LIFE: Duration = Duration::from_hours(7);
/// How long a group and zone are avoided after a failure, as Karpenter does with offerings.
pub const AVOIDANCE: Duration = Duration::from_mins(3);
/// How long a group may take to list an instance that it has launched.
const LISTING_LAG: Duration = Duration::from_mins(1);

pub fn add<'d>(draft: &'d mut Draft<'_>, request: LaunchRequest) -> &'d mut LaunchStatus {
    let now = draft.view.now;
    let token = format!("vacate-{}-{}-{}", draft.view.policy.uid, now.as_millisecond(), draft.launches.len());
    let (replaces, instance, desired, ready, failure, progress) = Default::default();
    let (requested, since) = (now, now);
    let launch =
        LaunchStatus { token, request, replaces, requested, since, instance, desired, ready, failure, progress };
    draft.launches.push_mut(launch)
}

/// The launch's instance, while its group has it.
pub fn member<'a>(view: &'a PolicyView<'_>, launch: &LaunchStatus) -> Option<&'a MemberView<'a>> {
    let mut members = view.group(&launch.request.group)?.members.iter();
    members.find(|member| launch.instance.as_ref() == Some(&member.instance))
}

/// Whether it may have an instance that its group does not list yet.
pub fn is_unlisted(view: &PolicyView<'_>, launch: &LaunchStatus) -> bool {
    launch.state() <= LaunchState::Launched
        && launch.since.plus(LISTING_LAG) > view.now
        && member(view, launch).is_none()
}

pub fn follow(draft: &mut Draft<'_>, plan: &mut Plan) {
    let (view, mut removed) = (draft.view, HashMap::new());
    for before in &view.policy.status.launches {
        let launch = match before.state() {
            LaunchState::Requested => Some(answer(view, before.clone())),
            LaunchState::Failed if !before.is_followed() => Some(before.clone()),
            _ if view.input.stale.is_some() || is_unlisted(view, before) => Some(before.clone()),
            _ => follow_instance(draft, before.clone(), removed.entry(&before.request.group).or_default()),
        };
        let Some(launch) = launch.filter(|launch| matters(view, launch)) else { continue };
        if launch.failure != before.failure || launch.is_unanswered() != before.is_unanswered() {
            plan.launch_outcomes.push((view.policy.name.clone(), launch.clone()));
        }
        draft.launches.push(launch);
    }
}

pub fn failed(view: &PolicyView<'_>, launch: LaunchStatus, why: &str) -> LaunchStatus {
    LaunchStatus { failure: Some(why.to_owned()), since: view.now, ..launch }
}

fn answer(view: &PolicyView<'_>, launch: LaunchStatus) -> LaunchStatus {
    match view.input.launched.get(&launch.token) {
        Some(Ok(instance)) => LaunchStatus { instance: Some(instance.clone()), since: view.now, ..launch },
        Some(Err(failure)) if failure.is_refusal() => failed(view, launch, &failure.message),
        _ if launch.requested.plus(TOKEN_LIFE) <= view.now => failed(view, launch, "the call was never answered"),
        _ => launch,
    }
}

/// A group keeps the desired capacity that a launch has raised, and replaces the instance, until someone lowers it.
/// `removed` is how much of a fall in that capacity the group's earlier entries account for.
fn follow_instance(draft: &Draft<'_>, mut launch: LaunchStatus, removed: &mut usize) -> Option<LaunchStatus> {
    let view = draft.view;
    launch.desired = launch.desired.map(|desired| desired.saturating_sub(*removed));
    let Some(group) = view.group(&launch.request.group) else { return gone(view, launch) };
    if let Some(member) = member(view, &launch).filter(|member| !member.lifecycle.is_leaving()) {
        // A group that is scaling in may yet choose this instance.
        launch.desired = launch.desired.filter(|_| group.is_scaling_in()).or(Some(group.desired));
        launch.ready = launch.ready.or(member.serving.then_some(view.now));
        // Another fallback node's pods may have taken this one, so the node that it was for may need a second.
        let is_removed = |it: &Disruption| it.reason.is_removal() && it.phase == Phase::Terminating;
        launch.replaces.take_if(|_| launch.ready.is_some() && view.policy.status.in_progress.iter().any(is_removed));
        return Some(launch);
    }
    let is_for_move = launch.request.purpose == LaunchPurpose::Consolidation;
    // Another scaler may have raised the desired capacity meanwhile.
    let is_own_removal = |it: &Disruption| {
        let is_called = it.reason.is_removal() && (it.phase == Phase::Terminating || it.node.is_none());
        is_for_move && is_called && launch.instance.as_ref() == Some(&it.instance)
    };
    let was_removed = launch.desired.is_some_and(|desired| group.desired < desired)
        || view.policy.status.in_progress.iter().any(is_own_removal);
    *removed += usize::from(was_removed);
    if was_removed || !launch.holds_group() {
        return gone(view, launch);
    }
    launch.desired.get_or_insert(group.desired);
    match successor(draft, group, &launch) {
        Some(successor) => {
            // Instances that never come up get no more time by following each other, unless none could be launched.
            let had_none =
                group.remembered.short_since.is_some_and(|since| since.plus(view.fallback.after.0) <= view.now);
            let since = if launch.ready.is_some() || had_none { view.now } else { launch.since };
            Some(LaunchStatus { instance: Some(successor), since, ready: None, ..launch })
        }
        None if group.is_short() || has_unanswered(view, group) => Some(launch),
        None => gone(view, launch),
    }
}

/// What is left of an entry whose instance is gone, with none to come in its place.
fn gone(view: &PolicyView<'_>, launch: LaunchStatus) -> Option<LaunchStatus> {
    let launch = match launch.ready {
        _ if launch.failure.is_some() => launch,
        None if launch.progress.ended.is_none() => failed(view, launch, "its instance went before it was Ready"),
        Some(_) if launch.is_moving() => failed(view, launch, "its instance went before it had taken the pods"),
        _ => return (launch.request.purpose == LaunchPurpose::Return).then_some(launch),
    };
    // Or the group's next instance, whoever asked for it, would be taken for this one's successor.
    Some(if launch.is_followed() { LaunchStatus { instance: None, ..launch } } else { launch })
}

/// The youngest of the group's instances that came after the launch and are no other's.
fn successor(draft: &Draft<'_>, group: &GroupView<'_>, launch: &LaunchStatus) -> Option<InstanceId> {
    let is_free = |member: &&MemberView<'_>| {
        let is_taken = member.ledger_entry.is_some()
            || draft.launches.iter().any(|it| it.instance.as_ref() == Some(&member.instance));
        member.lifecycle.is_capacity() && member.entered.as_second() >= launch.requested.as_second() && !is_taken
    };
    let youngest = group.members.iter().filter(is_free).max_by_key(|member| member.entered);
    youngest.filter(|_| !has_unanswered(draft.view, group)).map(|member| member.instance.clone())
}

/// If so, any new instance of the group may be that launch's.
fn has_unanswered(view: &PolicyView<'_>, group: &GroupView<'_>) -> bool {
    view.policy.status.launches.iter().any(|launch| launch.is_unanswered() && launch.request.group == group.name)
}

/// Whether any later decision depends on the entry.
fn matters(view: &PolicyView<'_>, launch: &LaunchStatus) -> bool {
    match launch.request.purpose {
        LaunchPurpose::Fallback => launch.failure.is_none() || launch.since.plus(AVOIDANCE) > view.now,
        LaunchPurpose::Consolidation => match launch.progress.ended {
            _ if launch.is_moving() => true,
            None if launch.instance.is_none() => launch.since.plus(AVOIDANCE) > view.now,
            ended => {
                let is_extra = launch.holds_group() && !member(view, launch).is_some_and(|new| is_needed(view, new));
                is_extra || ended.unwrap_or(launch.since).plus(NEW_NODE_AGE) > view.now
            }
        },
        LaunchPurpose::Return => {
            let replaced =
                || view.policy.status.launches.iter().any(|it| it.instance.is_some() && it.instance == launch.replaces);
            let is_live = match launch.state() {
                LaunchState::Ready => member(view, launch).is_some() && replaced(),
                state => state < LaunchState::Ready,
            };
            is_live || launch.since.plus(view.fallback.return_after.0) > view.now
        }
    }
}

/// Whether the node of a move that was not completed has become like any other, because it cannot go.
fn is_needed(view: &PolicyView<'_>, new: &MemberView<'_>) -> bool {
    let size = GroupSize::of(new.group);
    let is_kept = match view.input.occupancy.findings.get(&new.instance) {
        Some(Finding::Spare { .. }) => size.objection(size.share(new)).is_some(),
        found => found.is_some(),
    };
    is_kept || new.is_cordoned_by_others()
}
