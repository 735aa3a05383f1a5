//! From a pass's findings to a policy's status.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;

use super::{
    assess::stored_status,
    draft::Draft,
    note::{Note, StatusReason, gather},
    pause, requests,
};
use crate::{
    Lifecycle, TimeExt,
    model::text::summary,
    policy::{Condition, Disruption, LaunchStatus, Mode, Policy, PolicyStatus, status::GroupStatus},
};

const MAX_KEPT: usize = 100;
const MAX_WAITS: usize = 10;
/// How long the roll of a group that is no longer selected is remembered.
const GROUP_MEMORY: Duration = Duration::from_hours(24);

/// The status of a policy that permits nothing.
pub(super) fn suspended(policy: &Policy, note: &Note, now: Timestamp) -> PolicyStatus {
    let valid = policy.spec.is_ok();
    let mut conditions = vec![
        condition(policy, "Valid", valid, if valid { (StatusReason::Valid, String::new()) } else { note.clone() }, now),
        condition(policy, "Progressing", false, note.clone(), now),
    ];
    let paused = pause::condition(policy, policy.pause(now).map(|until| (StatusReason::Paused, until.message())));
    conditions.extend(paused.map(|(r#type, holds, note)| condition(policy, r#type, holds, note, now)));
    let (observed_generation, moves) = (policy.generation, Vec::new());
    PolicyStatus { observed_generation, conditions, allowed_disruptions: 0, moves, ..policy.status.clone() }
}

fn condition(policy: &Policy, r#type: &str, holds: bool, (reason, message): Note, now: Timestamp) -> Condition {
    let unchanged = policy.status.condition(r#type).filter(|before| before.is_true() == holds);
    Condition {
        r#type: r#type.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: format!("{reason:?}"),
        message,
        last_transition_time: unchanged
            .map_or(Timestamp::from_second(now.as_second()).unwrap_or(now), |before| before.last_transition_time),
    }
}

pub(super) fn report(mut draft: Draft<'_>) -> PolicyStatus {
    let view = draft.view;
    note_left_behind(&mut draft);
    let (policy, now, observing) = (view.policy, view.now, view.mode == Mode::Observe);
    let fine = |reason| (reason, String::new());
    let halt = gather(&draft.notes.halts);
    let conflict = Some((StatusReason::GroupTaken, summary(&view.conflicts))).filter(|_| !view.conflicts.is_empty());
    let (stopped, stranded) = (draft.notes.repair_stopped.clone(), gather(&draft.notes.stranded));
    let is_replacing = draft.launches.iter().any(LaunchStatus::is_moving);
    let (paused, requests) = (pause::note(&draft), requests::answers(&draft));
    let standstill = paused.clone().or_else(|| halt.clone());
    let moving = !observing && (is_replacing || !draft.disruptions.is_empty()) && standstill.is_none();
    let conditions = [
        ("Valid", true, fine(StatusReason::Valid)),
        ("Progressing", moving, standstill.unwrap_or_else(|| activity(&draft, stopped.as_ref(), conflict.as_ref()))),
        ("Halted", halt.is_some(), halt.unwrap_or_else(|| fine(StatusReason::NotHalted))),
        ("RepairAllowed", stopped.is_none(), stopped.unwrap_or_else(|| fine(StatusReason::WithinLimit))),
        ("Conflict", conflict.is_some(), conflict.unwrap_or_else(|| fine(StatusReason::NoConflict))),
        ("Stranded", stranded.is_some(), stranded.unwrap_or_else(|| fine(StatusReason::NotStranded))),
    ];

    let outdated = view.members().filter(|member| !member.outdated.is_empty() && !draft.is_retiring(member)).count()
        + draft.disruptions.iter().filter(|disruption| disruption.reason.is_roll()).count();
    let nodes = view.members().filter(|member| member.covered && member.node.is_some()).count();
    // Times that stay as they were keep an idle status from being written again and again.
    let as_before = |disruption: Disruption| {
        let before = policy
            .status
            .would_disrupt
            .iter()
            .find(|before| before.instance == disruption.instance && before.reason == disruption.reason);
        before.cloned().unwrap_or(disruption)
    };
    let would_disrupt = draft.disruptions.extract_if(.., |_| observing).map(as_before).collect();
    let disrupted = draft.disrupted();
    let mut kept: Vec<_> = draft.notes.kept.into_iter().map(|(_, kept)| kept).collect();
    kept.sort();
    kept.truncate(MAX_KEPT);
    // What is only imagined is not remembered, and a roll that was under way is not forgotten.
    let mut groups = draft.memory;
    for (group, memory) in view.groups.iter().zip(&mut groups).filter(|_| observing) {
        let GroupStatus { short_since, restored_since, passed_over, passed_over_until, failed_moves, .. } =
            memory.clone();
        let stored = stored_status(policy, group);
        *memory = GroupStatus { short_since, restored_since, passed_over, passed_over_until, failed_moves, ..stored };
    }
    // Without this, a typo in the selector would lose a group that a bad image has left without a Node.
    let is_interrupted = |known: &&GroupStatus| {
        known
            .roll_started
            .is_some_and(|start| start.max(known.last_replacement.unwrap_or(start)).plus(GROUP_MEMORY) > now)
            && groups.iter().all(|group| group.name != known.name)
    };
    groups.extend(policy.status.groups.iter().filter(is_interrupted).cloned().collect::<Vec<_>>());
    PolicyStatus {
        observed_generation: policy.generation,
        replace_before: policy.replace_before.filter(|before| *before <= now),
        conditions: conditions
            .into_iter()
            .chain(draft.notes.capacity)
            .chain(pause::condition(policy, paused))
            .map(|(r#type, holds, note)| condition(policy, r#type, holds, note, now))
            .collect(),
        nodes,
        unhealthy: draft.notes.unhealthy,
        outdated,
        disrupted,
        allowed_disruptions: draft.notes.limit.saturating_sub(disrupted),
        in_progress: draft.disruptions,
        would_disrupt,
        requests,
        kept,
        cost: draft.notes.cost,
        moves: draft.notes.moves,
        blocked: draft.blocked,
        launches: draft.launches,
        would_launch: draft.would_launch,
        groups,
        unknown: policy.status.unknown.clone(),
    }
}

/// What is going on, or why nothing is.
fn activity(draft: &Draft<'_>, stopped: Option<&Note>, conflict: Option<&Note>) -> Note {
    let view = draft.view;
    let name = |disruption: &Disruption| {
        let name = disruption.node.as_deref().unwrap_or(disruption.instance.as_str());
        match view.gate_failure(disruption) {
            Some(failure) => {
                format!("{name} ({:?}, waiting for the afterTermination gate: {failure})", disruption.reason)
            }
            None => format!("{name} ({:?})", disruption.reason),
        }
    };
    let retiring = summary(&draft.disruptions.iter().map(name).collect::<Vec<_>>());
    let stale = || {
        let unknown = || view.members().find(|member| member.node.is_some() && member.facts.is_none());
        let of_ec2 = || unknown().map(|member| format!("EC2 has not told of {}", member.name()));
        view.input.stale.map(str::to_owned).or_else(of_ec2).map(|why| (StatusReason::Stale, why))
    };
    let left_to_others = || view.groups.iter().find(|it| it.manager().is_some())?.obstacle();
    let mut told = HashSet::new();
    let waits: Vec<_> = draft.notes.waits.iter().filter(|it| told.insert(*it)).take(MAX_WAITS).cloned().collect();
    match gather(&waits).or_else(|| stopped.cloned()).or_else(stale).or_else(left_to_others) {
        _ if view.mode == Mode::Observe && !draft.disruptions.is_empty() => {
            (StatusReason::Observing, format!("would retire {retiring}"))
        }
        _ if !draft.disruptions.is_empty() => (StatusReason::Retiring, format!("retiring {retiring}")),
        Some(note) => note,
        None if view.groups.is_empty() => conflict
            .cloned()
            .unwrap_or((StatusReason::NoGroups, "no Auto Scaling group of this cluster matches".to_owned())),
        None if view.members().next().is_some() && !view.members().any(|member| member.covered) => {
            (StatusReason::NoNodes, "no instance of the groups has the managed tag and matches nodeSelector".to_owned())
        }
        None if !draft.notes.kept.is_empty() => {
            (StatusReason::NodesKept, "no node can be removed; status.kept says why".to_owned())
        }
        None => (StatusReason::NothingToDo, "no node is due to be retired".to_owned()),
    }
}
/// Notes the instances that their group neither uses nor removes.
/// Whoever left them there, people should know why they are passed over, and that they are paid for.
fn note_left_behind(draft: &mut Draft<'_>) {
    for member in draft.view.members() {
        let name = member.name();
        match member.lifecycle {
            Lifecycle::Retained => {
                let message = format!("{name} is retained by its group until someone terminates it again");
                draft.notes.stranded.push((StatusReason::Retained, message));
            }
            _ if draft.is_retiring(member) => {}
            Lifecycle::Standby if member.is_dead_in_standby() => {
                let message = format!("{name} is not running, and stays in Standby until someone terminates it");
                draft.notes.stranded.push((StatusReason::DeadInStandby, message));
            }
            Lifecycle::Standby if member.covered => {
                draft.wait((StatusReason::InStandby, format!("{name} is in Standby, and is not being retired")));
            }
            _ => {}
        }
    }
}
