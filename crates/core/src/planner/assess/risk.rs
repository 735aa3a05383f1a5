//! Nodes that AWS has put at risk, and whether their policy replaces them now.

use std::time::Duration;

use jiff::Timestamp;

use super::MemberView;
use crate::{
    Action, Cause, DisruptionReason, Mode, Node, Reason, Stage, TimeExt,
    planner::{
        PlanInput,
        note::{Note, StatusReason},
    },
    policy::{Policy, status::GroupStatus},
};

/// How long Capacity Rebalancing is given to replace an instance, before a roll may.
const GROUP_FIRST: Duration = Duration::from_mins(30);
/// A recommendation this soon after a launch shows that the new instance is no safer than the old one.
const YOUNG: Duration = Duration::from_hours(1);
const BACKOFF: Duration = Duration::from_mins(5);
const MAX_DOUBLINGS: u32 = 8;
/// Outlasts the longest backoff.
const MEMORY: Duration = Duration::from_hours(24);

/// Notes why the policy wants a member replaced, or why it is left alone for now although it is at risk.
pub fn assess(member: &mut MemberView<'_>, input: &PlanInput<'_>, policy: &Policy, memory: &GroupStatus) {
    if maintenance_is_due(member, input, policy) {
        member.at_risk = Some(DisruptionReason::Maintenance);
        return;
    }
    let name = member.name();
    let wait = |until: Timestamp, note: Note| (until > input.now).then_some(note);
    if member.group.capacity_rebalance {
        let note =
            (StatusReason::CapacityRebalance, format!("{name} is left to the Capacity Rebalancing of its group"));
        // One that the policy ignores has ended, and the group acts on it all the same.
        let sent = member
            .node
            .into_iter()
            .flat_map(Node::reasons)
            .find(|it| it.event.cause == Cause::Rebalance)
            .map(|it| it.event.sent);
        member.deferred = sent.and_then(|sent| wait(sent.plus(GROUP_FIRST), note));
    } else if let Some(sent) = recommended(member).filter(|_| policy.handling.rebalance == Action::Replace) {
        let begun = member.is_recorded_as_retiring()
            || policy.status.in_progress.iter().any(|disruption| disruption.instance == member.instance);
        let repeats = memory.repeated_rebalances.unwrap_or_default();
        // Of several replacements that are put at risk together, only the first is younger than the last start.
        let is_repeat = is_young_at_risk(member, memory, input.now) && (follows(member, memory) || repeats > 0);
        let until = sent.plus(BACKOFF * (1 << repeats.min(MAX_DOUBLINGS)));
        let message = format!("{name} replaced a node at risk and is at risk itself, so it waits until {until:.0}");
        member.deferred = wait(until, (StatusReason::RebalanceBackoff, message)).filter(|_| is_repeat && !begun);
        member.at_risk = member.deferred.is_none().then_some(DisruptionReason::Rebalance);
    }
}

/// Remembers that its replacement for a rebalance recommendation begins now.
pub fn count_rebalance(member: &MemberView<'_>, memory: &mut GroupStatus, now: Timestamp) {
    let before = memory.repeated_rebalances.filter(|_| is_recent(memory, now));
    memory.repeated_rebalances = match (is_young_at_risk(member, memory, now), follows(member, memory)) {
        (true, true) => Some(before.unwrap_or(0).saturating_add(1).min(MAX_DOUBLINGS)),
        (true, false) => before,
        // Not to nothing, as another node's place may still be churning.
        (false, _) => before.and_then(|count| count.checked_sub(1)),
    };
    memory.last_rebalance = Some(now);
}

fn is_young_at_risk(member: &MemberView<'_>, memory: &GroupStatus, now: Timestamp) -> bool {
    is_recent(memory, now) && recommended(member).is_some_and(|sent| sent < member.entered.plus(YOUNG))
}

fn follows(member: &MemberView<'_>, memory: &GroupStatus) -> bool {
    memory.last_rebalance.is_some_and(|last| member.entered.as_second() >= last.as_second())
}

fn recommended(member: &MemberView<'_>) -> Option<Timestamp> {
    current_reasons(member).find(|reason| reason.event.cause == Cause::Rebalance).map(|reason| reason.event.sent)
}

fn maintenance_is_due(member: &MemberView<'_>, input: &PlanInput<'_>, policy: &Policy) -> bool {
    let lead_time = policy.handling.lead_time.or(input.limits.maintenance_lead_time);
    let maintenance = current_reasons(member).filter(|it| matches!(it.event.cause, Cause::ScheduledChange(_)));
    // One without a start, such as a drill, is no grounds to terminate anything.
    let mut starts = maintenance.filter_map(|reason| reason.event.deadline);
    policy.handling.maintenance == Action::Replace
        && starts.any(|start| lead_time.is_none_or(|lead| start.minus(lead) <= input.now))
}

/// Not those of IMDS mode, which no policy handles, and which nothing ends once that mode is removed.
fn current_reasons<'a>(member: &MemberView<'a>) -> impl Iterator<Item = &'a Reason> {
    member.node.into_iter().flat_map(Node::reasons).filter(|it| it.mode == Mode::Queue && it.stage != Stage::Ended)
}

fn is_recent(memory: &GroupStatus, now: Timestamp) -> bool {
    memory.last_rebalance.is_some_and(|last| last.plus(MEMORY) > now)
}
