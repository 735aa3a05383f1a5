//! From a move's launch to the removal of its last node.

use jiff::Timestamp;

use crate::{
    DisruptionReason, InstanceId, Phase, TimeExt,
    planner::{
        Finding, Plan, Saving,
        assess::{GroupView, MemberView, PolicyView},
        capacity::ledger,
        draft::Draft,
        methods::Usage,
        note::StatusReason,
        score::is_cheaper,
        spare::{self, NOT_COVERED, Placed},
    },
    policy::{Disruption, LaunchStatus, Mode, spec::ScaleDown},
};

/// A new node gets so many times `settleTime` to suit, since drivers and device plugins register after it is Ready.
const SETTLE_TIMES: u32 = 4;

/// Why its nodes are not admitted now.
enum Stop {
    /// It waits for this.
    Wait(String),
    GiveUp(String),
}

pub fn follow(draft: &mut Draft<'_>, mut launch: LaunchStatus, usage: &mut Usage, plan: &mut Plan) -> LaunchStatus {
    let view = draft.view;
    let is_gone = |instance: &InstanceId| view.member(instance).is_none_or(|member| member.lifecycle.is_leaving());
    launch.progress.remaining.retain(|it| !(listed(view, it).is_some() && is_gone(it)));
    if launch.progress.remaining.is_empty() {
        let prices = launch.progress.hourly_cost.zip(ledger::member(view, &launch).and_then(|new| new.price));
        let (nodes, group) = (launch.progress.nodes.clone(), Some(launch.request.group.clone()));
        let saving = prices.map(|(old, new)| Saving { nodes, group, hourly: old.minus(new) });
        plan.savings.extend(saving.map(|saving| (view.policy.name.clone(), saving)));
        launch.progress.ended = Some(view.now);
        return launch;
    }
    let what = format!("{} with a node of group {}", launch.progress.nodes.join(", "), launch.request.group);
    match admit(draft, &launch, usage, plan) {
        Ok(()) => {}
        Err(Stop::Wait(why)) => {
            draft.notes.waits.insert(0, (StatusReason::Moving, format!("replacing {what}, and waiting for {why}")));
        }
        // Removing the new node now would move pods a second time.
        Err(Stop::GiveUp(why)) if has_begun(draft, &launch) => {
            plan.called_off
                .push((view.policy.name.clone(), format!("the rest of replacing {what} is called off: {why}")));
            launch.progress.ended = Some(view.now);
        }
        Err(Stop::GiveUp(why)) => {
            launch = ledger::failed(view, launch, &format!("the move is given up: {why}"));
            plan.launch_outcomes.push((view.policy.name.clone(), launch.clone()));
        }
    }
    launch
}

/// An instance's removal, as the last pass left it.
fn listed<'a>(view: &PolicyView<'a>, instance: &InstanceId) -> Option<&'a Disruption> {
    view.policy.status.in_progress.iter().find(|it| it.instance == *instance && it.reason.is_removal())
}

fn is_removing(draft: &Draft<'_>, instance: &InstanceId) -> bool {
    draft.view.mode != Mode::Observe && draft.disruption(instance).is_some_and(|it| it.reason.is_removal())
}

/// Whether any pod may have moved, or is about to.
fn has_begun(draft: &Draft<'_>, launch: &LaunchStatus) -> bool {
    let remaining = &launch.progress.remaining;
    let was_drained = |instance| listed(draft.view, instance).is_some_and(|it| it.phase > Phase::Settling);
    remaining.len() < launch.progress.nodes.len()
        || remaining.iter().any(|it| was_drained(it) || is_removing(draft, it))
}

/// Admits the old nodes once their pods are found to fit with the new one there. They are tainted together, or the pods
/// of one would land on the next.
fn admit(draft: &mut Draft<'_>, launch: &LaunchStatus, usage: &mut Usage, plan: &mut Plan) -> Result<(), Stop> {
    let (view, remaining) = (draft.view, &launch.progress.remaining);
    if remaining.iter().any(|it| listed(view, it).is_some() && !is_removing(draft, it)) {
        return Err(Stop::GiveUp("a removal was called off".to_owned()));
    }
    if remaining.iter().any(|it| is_removing(draft, it)) {
        return Ok(());
    }
    if view.timing.pause.is_some() {
        return Err(Stop::Wait("the pause to end".to_owned()));
    }
    let ready = launch.ready.ok_or_else(|| until_ready(view, launch))?;
    let ready = view.timing.counted_from(DisruptionReason::Underutilized, ready);
    let terms = view.spec.replacing_with_cheaper().filter(|_| view.mode != Mode::Observe);
    let terms = terms.ok_or_else(|| Stop::GiveUp("the policy no longer asks for it".to_owned()))?;
    let admitted = old_nodes(draft, launch).and_then(|old| {
        check_new_node(draft, launch)?;
        look(view, launch, ready, terms, &old, plan)?;
        batch(draft, usage, old)
    });
    let deadline = ready.plus(terms.settle_time.0 * SETTLE_TIMES).plus(terms.drain_timeout.0);
    let admitted = admitted.map_err(|stop| match stop {
        // By the time of the last look, so that a process that has been down takes one before it gives up.
        Stop::Wait(why) if deadline <= view.input.occupancy.time => {
            Stop::GiveUp(format!("it waited too long for {why}"))
        }
        stop => stop,
    });
    for member in admitted? {
        usage.add(draft.disruptions.push_mut(member.disruption(DisruptionReason::Underutilized, false, view.now)));
    }
    Ok(())
}

/// A late instance that is the policy's is removed, which ends the move. A call without an answer may yet bring one.
fn until_ready(view: &PolicyView<'_>, launch: &LaunchStatus) -> Stop {
    let is_late = launch.instance.is_some() && launch.is_late(view.terms.ready_timeout.0, view.now);
    if is_late && ledger::member(view, launch).is_none_or(|new| !new.covered) {
        Stop::GiveUp("no node was Ready in time".to_owned())
    } else {
        Stop::Wait("it to be Ready".to_owned())
    }
}

fn old_nodes<'a>(draft: &Draft<'a>, launch: &LaunchStatus) -> Result<Vec<Placed<'a>>, Stop> {
    let find = |instance: &InstanceId| {
        let member =
            draft.view.member(instance).filter(|it| !it.lifecycle.is_leaving() && !it.doomed && !draft.is_retiring(it));
        let found = member.and_then(|member| Some((draft.view.group(&member.group.name)?, member)));
        let (group, member) = found.ok_or_else(|| Stop::GiveUp(format!("{instance} is going for another reason")))?;
        if let Some(why) = spare::protection(member) {
            return Err(Stop::GiveUp(format!("{} stays, since {why}", member.name())));
        }
        match spare::group_wait(draft, group) {
            _ if spare::terms(draft, group, member).is_none() => {
                Err(Stop::Wait(format!("{} to be removable", member.name())))
            }
            Some((_, why)) => Err(Stop::Wait(format!("this to end: {why}"))),
            None => Ok((group.at, member)),
        }
    };
    launch.progress.remaining.iter().map(find).collect()
}

fn check_new_node(draft: &Draft<'_>, launch: &LaunchStatus) -> Result<(), Stop> {
    let view = draft.view;
    let new = ledger::member(view, launch).filter(|new| new.takes_pods() && new.facts.is_some());
    let new = new.ok_or_else(|| Stop::Wait("it to take pods".to_owned()))?;
    let price = new.price.ok_or_else(|| Stop::Wait(format!("a price: {}", view.prices().lack(new))));
    if !new.covered {
        Err(Stop::GiveUp(NOT_COVERED.to_owned()))
    } else if view.group(&launch.request.group).is_some_and(GroupView::is_scaling_in) {
        Err(Stop::Wait("its group, which has more instances than it desires".to_owned()))
    } else if is_cheaper(price?, launch.progress.hourly_cost.unwrap_or_default()) {
        Ok(())
    } else {
        Err(Stop::GiveUp(format!("it is of type {}, which is not a tenth cheaper", new.instance_type)))
    }
}

/// Has the pods of the old nodes tried on the cluster as it is, before any of those is touched.
fn look(
    view: &PolicyView<'_>,
    launch: &LaunchStatus,
    ready: Timestamp,
    terms: &ScaleDown,
    old: &[Placed<'_>],
    plan: &mut Plan,
) -> Result<(), Stop> {
    let found = view.input.occupancy;
    let pending = || Stop::Wait("a look at it".to_owned());
    if ready.plus(terms.settle_time.0) > view.now {
        return Err(pending());
    }
    let key = format!("{}/{}", view.policy.name, launch.token);
    let lineup = old.iter().map(|(_, member)| spare::candidate(member, true)).collect();
    plan.inquiry.get_or_insert_default().lineups.insert(key.clone(), lineup);
    let fitting = found.together.get(&key).ok_or_else(pending)?;
    let Some((_, left)) = old.iter().find(|(_, member)| !fitting.contains(&member.instance)) else { return Ok(()) };
    let why = match found.findings.get(&left.instance) {
        Some(Finding::Kept(why)) if !found.needed.contains(&left.instance) => {
            return Err(Stop::Wait(format!("this to end: {why}")));
        }
        Some(Finding::Kept(why)) => why.clone(),
        _ => format!("the pods of {} do not fit with the others", left.name()),
    };
    let is_starting =
        ledger::member(view, launch).is_some_and(|new| new.is_starting(view.terms.ready_timeout.0, found.time));
    if is_starting || ready.plus(terms.settle_time.0 * SETTLE_TIMES) > found.time {
        Err(Stop::Wait(format!("room: {why}")))
    } else {
        Err(Stop::GiveUp(why))
    }
}

fn batch<'a>(draft: &Draft<'a>, usage: &Usage, old: Vec<Placed<'a>>) -> Result<Vec<&'a MemberView<'a>>, Stop> {
    let view = draft.view;
    let has_budget = view.budget(DisruptionReason::Underutilized) >= draft.disrupted() + old.len();
    let (count, (batch, _)) = (old.len(), spare::line_up(view, old, usize::MAX));
    let awaited = match view.standstill().or_else(|| view.outage()) {
        Some((_, why)) => format!("this to end: {why}"),
        None if usage.removing => "other removals".to_owned(),
        None if draft.is_rolling() => "a roll".to_owned(),
        None if !has_budget => "the budget".to_owned(),
        None if batch.len() < count => "the minimum size or the zones of their group to allow it".to_owned(),
        None => return Ok(batch),
    };
    Err(Stop::Wait(awaited))
}
