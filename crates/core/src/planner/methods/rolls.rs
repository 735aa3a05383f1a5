//! When a group's roll ends, and when its replacements halt it.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    TimeExt,
    planner::{
        assess::{GroupView, MemberView},
        draft::Draft,
        note::{Note, StatusReason},
    },
    policy::{Condition, status::GroupStatus},
};

/// A replacement that is outdated this soon after it is seen to arrive came so.
const ARRIVAL: Duration = Duration::from_secs(30);

/// Ends the rolls that are done, and halts those whose replacements do not come.
pub fn note_missing_replacements(draft: &mut Draft<'_>) {
    let view = draft.view;
    let (patience, now) = (view.terms.ready_timeout.0, view.now);
    let halted = view.policy.status.condition("Halted").is_some_and(Condition::is_true);
    for group in &view.groups {
        let GroupStatus { roll_started: Some(started), last_replacement, awaiting_since, .. } = draft.memory[group.at]
        else {
            continue;
        };
        let busy = draft.in_group(group).next().is_some();
        let more = group.members.iter().any(|member| !member.outdated.is_empty() || member.at_risk.is_some());
        draft.notes.halts.extend(outdated_pool(group, &mut draft.memory[group.at], now));
        // A roll can wait days for its window, and a node that is lost meanwhile gets its time to be replaced.
        let awaiting_since = awaiting_since.unwrap_or(if halted { started } else { now });
        draft.memory[group.at].awaiting_since = (group.awaited() > 0).then_some(awaiting_since);
        let since = last_replacement.map_or(awaiting_since, |last| last.max(awaiting_since));
        if group.awaited() == 0 && !busy && !more {
            draft.memory[group.at].roll_started = None;
        } else if group.awaited() > 0 && !busy {
            let (reason, message) = group.lacks_replacements();
            // Each node of a long scale-out gets its time too, but lifts no halt.
            let starting = group
                .members
                .iter()
                .any(|member| member.newcomer && !member.lifecycle.is_leaving() && member.may_come_up(patience, now));
            if since.plus(patience) <= now && (halted || !starting) {
                draft.notes.halts.push((StatusReason::ReplacementNotReady, message));
            } else {
                draft.wait((reason, message));
            }
        }
    }
}

/// A change of template leaves a warm pool as it is. Going on would move pods from one outdated node to the next, and
/// with instance reuse might never end.
fn outdated_pool(group: &GroupView<'_>, memory: &mut GroupStatus, now: Timestamp) -> Option<Note> {
    let known = memory.outdated_arrival.take();
    let came_so = |member: &&MemberView<'_>| {
        let has_just_come = group.warm_pool && member.newcomer && member.entered.plus(ARRIVAL) > now;
        !member.outdated.is_empty() && (has_just_come || known.as_ref() == Some(&member.instance))
    };
    let outdated = group.members.iter().find(came_so)?;
    memory.outdated_arrival = Some(outdated.instance.clone());
    let (name, group) = (outdated.name(), &group.name);
    let message =
        format!("{name} came outdated from the warm pool of group {group}; renew the pool, then terminate it");
    Some((StatusReason::WarmPoolOutdated, message))
}
