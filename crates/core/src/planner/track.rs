//! Following the retirements under way.
//!
//! Nodes' records say how far each has got. The policy's last status adds those that have no record: the newly
//! admitted, and instances whose Node is gone or never came.

use super::{
    Plan, Saving,
    assess::{GroupView, MemberView, PolicyView},
    draft::Draft,
    methods::method_for,
    note::{Note, StatusReason},
};
use crate::{
    DisruptionReason, Phase, Stage, TimeExt,
    policy::{Disruption, Gate, GateCall, GateStage, spec::OnTimeout},
};

pub(super) fn track(draft: &mut Draft<'_>, plan: &mut Plan) {
    let view = draft.view;
    for disruption in view.policy.status.in_progress.iter().cloned().chain(unlisted(view)) {
        let Some(group) = view.group_of(&disruption) else { continue };
        let member = group.find(&disruption);
        let replacing = disruption.reason.is_replacement();
        let saving = disruption.saving.filter(|_| member.is_none_or(|member| member.lifecycle.is_leaving()));
        let saved =
            saving.map(|hourly| Saving { nodes: disruption.node.iter().cloned().collect(), hourly, group: None });
        let kept = if let Some(member) = member {
            let followed = follow(view, disruption, member);
            let objection = followed.as_ref().and_then(|it| method_for(it.reason).objection(draft, it));
            let called_off = objection.map(|why| format!("the removal of {} is called off: {why}", member.name()));
            plan.called_off.extend(called_off.clone().map(|why| (view.policy.name.clone(), why)));
            followed.filter(|_| called_off.is_none())
        } else {
            await_gate(view, disruption, plan)
        };
        if let Some(disruption) = kept {
            draft
                .notes
                .halts
                .extend(halt(view, &disruption).filter(|_| !member.is_some_and(MemberView::waits_for_zone)));
            draft.disruptions.push(disruption);
        } else if replacing && member.is_none() {
            draft.memory[group.at].last_replacement = Some(view.now);
        } else {
            plan.savings.extend(saved.map(|saving| (view.policy.name.clone(), saving)));
        }
    }
}

/// Retirements that only a record knows of, because a crash came before the status was written, or the group
/// has passed from another policy to this one.
fn unlisted(view: &PolicyView<'_>) -> Vec<Disruption> {
    let recorded = view.members().filter_map(|member| {
        let (reason, retirement) = member.retirement.filter(|_| member.is_recorded_as_retiring())?;
        let listed = view.policy.status.in_progress.iter().any(|disruption| disruption.instance == member.instance);
        // The record may be forged, so it must be borne out.
        let borne_out = match member.lifecycle {
            state if state.is_leaving() => true,
            state if state.is_standby() && retirement.launch_first => !retirement.why.is_removal(),
            // A removal takes the policy's own word, since a record alone would skip the second look.
            _ if retirement.why.is_removal() => false,
            _ => method_for(retirement.why).has_grounds(member, retirement.why, view.now),
        };
        let disruption = member.disruption(retirement.why, retirement.launch_first, reason.event.sent);
        (!listed && member.covered && borne_out).then_some(disruption)
    });
    recorded.collect()
}

fn follow(view: &PolicyView<'_>, mut disruption: Disruption, member: &MemberView<'_>) -> Option<Disruption> {
    let standby = member.lifecycle.is_standby();
    match member.retirement {
        Some((reason, retirement)) if member.is_recorded_as_retiring() => {
            (disruption.phase, disruption.since) = (retirement.phase, reason.since);
        }
        // Someone restored the node. Unless it is in Standby, that holds until the next admission.
        Some((reason, _)) if reason.stage == Stage::Ended && reason.since >= disruption.admitted => {
            (disruption.phase, disruption.since, disruption.admitted) = (Phase::Admitted, view.now, view.now);
            return standby.then_some(disruption);
        }
        _ => {}
    }
    if member.lifecycle.is_leaving() {
        return (disruption.phase >= Phase::Draining || disruption.node.is_none() || disruption.launch_first)
            .then_some(disruption);
    }
    // Without a Node there is no record to say so, and the wait must still be timed.
    if standby && disruption.launch_first && disruption.phase < Phase::Launching {
        (disruption.phase, disruption.since) = (Phase::Launching, view.now);
    }
    // Leaving Standby would raise the desired capacity, so a retirement that has entered it is seen through.
    // So is one that may have: a deleted Node takes its record with it, and the group is read only now and then.
    let node_deleted = disruption.node.is_some() && member.node.is_none();
    let committed = disruption.launch_first && (standby || disruption.phase >= Phase::Launching || node_deleted);
    let method = method_for(disruption.reason);
    let taken_over = member.doomed && disruption.reason != DisruptionReason::Interrupted;
    let warranted = method.has_grounds(member, disruption.reason, view.now) && !taken_over && !standby;
    (method.is_enabled(view.spec, member, disruption.reason)
        && (committed || warranted || disruption.phase == Phase::Terminating))
        .then_some(disruption)
}

/// Keeps an instance that is gone for as long as the gate after termination has not agreed.
fn await_gate(view: &PolicyView<'_>, mut disruption: Disruption, plan: &mut Plan) -> Option<Disruption> {
    let gate = view.terms.gates.after_termination.as_ref().filter(|_| disruption.reason.is_replacement())?;
    if disruption.phase != Phase::AfterTermination {
        (disruption.phase, disruption.since) = (Phase::AfterTermination, view.now);
    }
    let given_up = gate.patience().is_some_and(|patience| disruption.since.plus(patience) <= view.now);
    if view.input.gates_passed.contains(&disruption.instance) {
        return None;
    }
    let calls = if given_up { &mut plan.gates_given_up } else { &mut plan.gates };
    calls.push(GateCall {
        gate: gate.clone(),
        stage: GateStage::AfterTermination,
        policy: view.policy.name.clone(),
        group: disruption.group.clone(),
        instance_id: disruption.instance.clone(),
        node: disruption.node.clone(),
        reason: disruption.reason,
    });
    (!given_up).then_some(disruption)
}

/// Why a retirement that has outstayed its limit halts the roll.
fn halt(view: &PolicyView<'_>, disruption: &Disruption) -> Option<Note> {
    let (terms, gates) = (&view.terms, &view.terms.gates);
    // One that goes on through a pause keeps to its limits.
    let since = match view.timing.pause {
        _ if view.is_stopped(disruption) => return None,
        Some(_) => disruption.since,
        None => view.timing.counted_from(disruption.reason, disruption.since),
    };
    let gate = |gate: Option<&Gate>, what| {
        gate.filter(|gate| gate.patience().is_none()).map(|gate| (gate.timeout, StatusReason::GateTimeout, what))
    };
    let (limit, reason, what) = match disruption.phase {
        Phase::Terminating => (terms.ready_timeout, StatusReason::TerminationTimeout, "is not terminated"),
        _ if !disruption.reason.is_replacement() => return None,
        Phase::Admitted => (terms.ready_timeout, StatusReason::StartTimeout, "has made no recorded progress"),
        Phase::Launching => {
            (terms.ready_timeout, StatusReason::ReplacementNotReady, "waits in Standby, and no replacement is Ready")
        }
        Phase::Draining if terms.on_drain_timeout == OnTimeout::Halt => {
            (terms.drain_timeout, StatusReason::DrainTimeout, "is not drained")
        }
        Phase::BeforeDrain => gate(gates.before_drain.as_ref(), "has not passed the beforeDrain gate")?,
        Phase::AfterDrain => gate(gates.after_drain.as_ref(), "has not passed the afterDrain gate")?,
        Phase::AfterTermination => gate(gates.after_termination.as_ref(), "has not passed the afterTermination gate")?,
        _ => return None,
    };
    let name = disruption.node.as_deref().unwrap_or(disruption.instance.as_str());
    let cause = match view.gate_failure(disruption) {
        Some(failure) => format!(": {failure}"),
        None if disruption.phase == Phase::Launching => {
            view.group_of(disruption).map(GroupView::startup_remark).unwrap_or_default()
        }
        None => String::new(),
    };
    (since.plus(limit.0) <= view.now).then(|| (reason, format!("{name} {what} after {}{cause}", String::from(limit))))
}
