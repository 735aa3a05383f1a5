//! Following the launches in a policy's status, from their call until their instance is removed.

use std::time::Duration;

use crate::{
    InstanceId, Phase, TimeExt,
    planner::{
        Plan,
        assess::{GroupView, MemberView, PolicyView},
        draft::Draft,
    },
    policy::{Disruption, LaunchPurpose, LaunchRequest, LaunchStatus},
};

/// After eight hours, a call with the same token launches anew.
const TOKEN_LIFE: Duration = Duration::from_hours(7);
/// How long a group and zone are avoided after a failure, as Karpenter does with offerings.
const AVOIDANCE: Duration = Duration::from_mins(3);
/// How long a group may take to list an instance that it has launched.
const LISTING_LAG: Duration = Duration::from_mins(1);

pub fn add(draft: &mut Draft<'_>, request: LaunchRequest, replaces: Option<InstanceId>) {
    let now = draft.view.now;
    let token = format!("vacate-{}-{}-{}", draft.view.policy.uid, now.as_millisecond(), draft.launches.len());
    let (instance, ready, failure) = Default::default();
    draft.launches.push(LaunchStatus {
        token,
        request,
        replaces,
        requested: now,
        since: now,
        instance,
        ready,
        failure,
    });
}

/// The launch's instance, while its group has it.
pub fn member<'a>(view: &'a PolicyView<'_>, launch: &LaunchStatus) -> Option<&'a MemberView<'a>> {
    let mut members = view.group(&launch.request.group)?.members.iter();
    members.find(|member| launch.instance.as_ref() == Some(&member.instance))
}

/// Whether it may have an instance that its group does not list yet.
pub fn is_unlisted(view: &PolicyView<'_>, launch: &LaunchStatus) -> bool {
    let is_new = launch.failure.is_none() && launch.ready.is_none() && launch.since.plus(LISTING_LAG) > view.now;
    is_new && member(view, launch).is_none()
}

pub fn follow(draft: &mut Draft<'_>, plan: &mut Plan) {
    let view = draft.view;
    for before in &view.policy.status.launches {
        let Some(launch) = next(draft, before.clone()).filter(|launch| matters(view, launch)) else { continue };
        if launch.failure != before.failure || launch.is_unanswered() != before.is_unanswered() {
            plan.launch_outcomes.push((view.policy.name.clone(), launch.clone()));
        }
        draft.launches.push(launch);
    }
}

fn next(draft: &Draft<'_>, mut launch: LaunchStatus) -> Option<LaunchStatus> {
    let (view, now) = (draft.view, draft.view.now);
    let fail = |launch, why: &str| Some(LaunchStatus { failure: Some(why.to_owned()), since: now, ..launch });
    if launch.is_unanswered() {
        return match view.input.launched.get(&launch.token) {
            Some(Ok(instance)) => Some(LaunchStatus { instance: Some(instance.clone()), since: now, ..launch }),
            Some(Err(failure)) => fail(launch, &failure.message),
            None if launch.requested.plus(TOKEN_LIFE) <= now => fail(launch, "the call was never answered"),
            None => Some(launch),
        };
    }
    if launch.failure.is_some() || view.input.stale.is_some() {
        return Some(launch);
    }
    if let Some(member) = member(view, &launch).filter(|member| !member.lifecycle.is_leaving()) {
        launch.ready = launch.ready.or(member.serving.then_some(now));
        // Another fallback node's pods may have taken this one, so the node that it was for may need a second.
        let is_removed = |it: &Disruption| it.reason.is_removal() && it.phase == Phase::Terminating;
        launch.replaces.take_if(|_| launch.ready.is_some() && view.policy.status.in_progress.iter().any(is_removed));
        return Some(launch);
    }
    let mut removals = view.policy.status.in_progress.iter().filter(|it| it.reason.is_removal());
    let was_removed = removals.any(|it| {
        launch.instance.as_ref() == Some(&it.instance) && (it.phase == Phase::Terminating || it.node.is_none())
    });
    if is_unlisted(view, &launch) && !was_removed {
        return Some(launch);
    }
    // A group keeps the desired capacity that a launch has raised, and replaces an instance that goes any other way.
    if let Some(group) = view.group(&launch.request.group).filter(|_| launch.is_fallback_node() && !was_removed) {
        if let Some(successor) = successor(draft, group, &launch) {
            return Some(LaunchStatus { instance: Some(successor), since: now, ready: None, ..launch });
        } else if group.is_short() || has_unanswered(view, group) {
            return Some(launch);
        }
    }
    match launch.ready {
        None => fail(launch, "its instance went before it was Ready"),
        Some(_) => (launch.request.purpose == LaunchPurpose::Return).then_some(launch),
    }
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
        LaunchPurpose::Return => {
            let replaced =
                || view.policy.status.launches.iter().any(|it| it.instance.is_some() && it.instance == launch.replaces);
            let is_live =
                launch.failure.is_none() && (launch.ready.is_none() || (member(view, launch).is_some() && replaced()));
            is_live || launch.since.plus(view.fallback.return_after.0) > view.now
        }
    }
}
