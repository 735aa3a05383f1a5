//! From a pass's decisions to what cases are told.

use std::time::Duration;

use super::{
    Plan,
    assess::{GroupView, MemberView, PolicyView, timing::is_pausable},
    cordon::early_cordons,
    draft::Draft,
    handling::restrained_handling,
    methods::{method_for, scale_down::recheck},
    pause,
};
use crate::{
    Action, Cause, DisruptionReason, Handling, InstanceEvent, Lifecycle, Notice, Phase, Retirement, Stage,
    policy::{Directive, Disruption, Mode, RetirementSpec},
};

pub(super) fn direct(draft: &Draft<'_>, plan: &mut Plan) {
    for group in &draft.view.groups {
        let cordons = early_cordons(draft, group);
        let replacing = draft.in_group(group).any(|it| it.launch_first && it.reason.is_replacement());
        for member in &group.members {
            let instance = &member.instance;
            let early_cordon = cordons.contains(instance);
            if let Some(disruption) = draft.in_group(group).find(|disruption| disruption.instance == *instance) {
                let directive = if draft.view.timing.stops(disruption.reason, member) {
                    pause::suspension(draft.view.policy)
                } else if member.waits_for_zone() {
                    Directive::Suspend(format!("zone {} to recover", member.zone))
                } else {
                    Directive::Proceed(retirement_spec(draft.view, group, member, disruption, early_cordon))
                };
                order(draft.view, member, disruption, directive, plan);
            } else if let Some(why) = member.outdated.first().filter(|_| early_cordon) {
                let disruption = Disruption { phase: Phase::Queued, ..member.disruption(*why, false, draft.view.now) };
                order(draft.view, member, &disruption, Directive::Queue, plan);
            } else if replacing && group.is_autoscaled() && member.newcomer && member.node.is_some() && member.covered {
                // It is idle until the drain, and cluster-autoscaler would take it for unneeded.
                plan.shielded.insert(instance.clone());
            }
        }
    }
}

/// Says how the notices that can wait are handled. A member that EC2 has not told of goes by its group.
pub(super) fn handle(draft: &Draft<'_>, plan: &mut Plan) {
    let view = draft.view;
    for group in &view.groups {
        for member in group.members.iter().filter(|member| member.facts.is_some()) {
            let handling = match view.mode {
                _ if !member.covered => Handling::default(),
                Mode::Observe => Handling {
                    wait_for_room: view.spec.wait_for_room().map(|_| Duration::ZERO),
                    ..restrained_handling(view.policy, view.input.limits)
                },
                Mode::Act | Mode::Paused => handling(draft, group, member),
            };
            plan.handling.insert(member.instance.clone(), handling);
        }
    }
}

fn handling(draft: &Draft<'_>, group: &GroupView<'_>, member: &MemberView<'_>) -> Handling {
    let view = draft.view;
    // A node that cannot be replaced must still be drained. While the groups are not known, neither is that.
    let passed_over = member.at_risk.is_some() || view.mode == Mode::Paused || group.obstacle().is_some();
    let can_replace = draft.notes.halts.is_empty() && (!passed_over || draft.is_retiring(member));
    let waits = can_replace || view.input.stale.is_some();
    let or_drain = |action| if action == Action::Replace && !waits { Action::Drain } else { action };
    let asked = view.policy.handling;
    Handling {
        rebalance: if group.capacity_rebalance { asked.rebalance } else { or_drain(asked.rebalance) },
        maintenance: or_drain(asked.maintenance),
        wait_for_room: view.spec.wait_for_room(),
        // A policy that is silent on notices may have the group only because another has a typo.
        binding: view.spec.rebalance.is_some() || view.spec.maintenance.is_some(),
        ..asked
    }
}

/// Gives a directive, with the notice that it is about until the Node's record shows that.
fn order(
    view: &PolicyView<'_>,
    member: &MemberView<'_>,
    disruption: &Disruption,
    directive: Directive,
    plan: &mut Plan,
) {
    let recorded = member.retirement.is_some_and(|(reason, _)| reason.stage != Stage::Ended);
    if !recorded && !member.lifecycle.is_leaving() {
        let policy = view.policy.name.clone();
        let id = format!("{policy}-{}", disruption.admitted.as_millisecond());
        let cause =
            Cause::Retirement(Retirement { policy, why: disruption.reason, phase: Phase::Queued, launch_first: false });
        plan.notices.push(Notice::new(
            disruption.instance.clone(),
            InstanceEvent { cause, id, sent: disruption.admitted, deadline: None },
        ));
    }
    plan.directives.insert(disruption.instance.clone(), directive);
}

fn retirement_spec(
    view: &PolicyView<'_>,
    group: &GroupView<'_>,
    member: &MemberView<'_>,
    disruption: &Disruption,
    early_cordon: bool,
) -> RetirementSpec {
    // An interruption takes over: what is left is to remove the instance, which Standby would keep for ever.
    let unhurried = !member.doomed && disruption.reason.is_replacement() && !member.lifecycle.is_leaving();
    let launches_now = member.warned && view.spec.launches_on_warning() && !group.capacity_rebalance;
    let gates = Some(&view.terms.gates).filter(|_| unhurried);
    let is_spare = recheck(view, disruption).is_some_and(|check| check.obstacle.is_none());
    let replacement_lacks = match group.awaited() {
        _ if !unhurried => None,
        _ if view.input.stale.is_some() => view.input.stale.map(|why| format!("news of its replacement: {why}")),
        _ if member.lifecycle != Lifecycle::Standby => Some("the instance to enter Standby".to_owned()),
        0 => None,
        _ => Some(format!("a Ready replacement in group {}{}", disruption.group, group.startup_remark())),
    };
    RetirementSpec {
        group: disruption.group.clone(),
        why: disruption.reason,
        launch_first: disruption.launch_first && (unhurried || launches_now),
        replacement_lacks,
        confirmed: view.input.stale.is_none() && (is_spare || disruption.reason == DisruptionReason::FailedLaunch),
        early_cordon: early_cordon && disruption.reason.is_roll(),
        force_after: method_for(disruption.reason).force_after(view),
        resumed: view.timing.resumed.filter(|_| view.timing.pause.is_none() && is_pausable(disruption.reason)),
        before_drain: gates.and_then(|gates| gates.before_drain.clone()),
        after_drain: gates.and_then(|gates| gates.after_drain.clone()),
    }
}
