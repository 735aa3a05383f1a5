//! Admitting unhealthy nodes. They have used up their share of the budget already, so repair has a limit of its own.

use std::time::Duration;

use jiff::Timestamp;

use super::{Method, Usage};
use crate::{
    DisruptionReason, Node, Phase, TimeExt,
    planner::{
        Plan,
        assess::{MemberView, PolicyView, zones},
        draft::Draft,
        note::{Note, StatusReason},
    },
    policy::{
        PolicySpec,
        spec::{self, UnhealthyCondition},
        status::GroupStatus,
    },
};

const MAX_DOUBLINGS: u32 = 4;

pub struct Repair;

impl Method for Repair {
    fn is_enabled(&self, spec: &PolicySpec, _: &MemberView<'_>, _: DisruptionReason) -> bool {
        spec.repair.is_some()
    }

    fn has_grounds(&self, member: &MemberView<'_>, _: DisruptionReason, now: Timestamp) -> bool {
        member.unhealthy.is_some_and(|(_, due)| due <= now)
    }

    fn force_after(&self, view: &PolicyView<'_>) -> Option<Duration> {
        view.spec.repair.as_ref().map(|repair| repair.drain_timeout.0)
    }

    fn admit(&self, draft: &mut Draft<'_>, _: &mut Usage, _: &mut Plan) {
        let view = draft.view;
        let Some(repair) = &view.spec.repair else { return };
        let now = view.now;
        // A node that is not due yet may be the start of an outage. One that is still starting up is not.
        let counts = |member: &&MemberView<'_>| {
            member.unhealthy.is_some_and(|(why, due)| {
                due <= now
                    || (why == DisruptionReason::Unhealthy && member.entered.plus(repair.startup_timeout.0) <= now)
            })
        };
        let unhealthy = view.members().filter(counts).count();
        let (total, limit) = (view.total(), repair.max_unhealthy.of(view.total()));
        draft.notes.unhealthy = unhealthy;
        // So many at once point to the network or the control plane, and new nodes would fare no better.
        let too_many = (unhealthy > limit).then(|| {
            (
                StatusReason::TooManyUnhealthy,
                format!("{unhealthy} of {total} nodes are unhealthy, and maxUnhealthy is {limit}"),
            )
        });
        let stop = faulty_rule(view, repair).or(too_many);
        let zones = zones::impaired(view.input, &repair.conditions);
        let outage = |member: &MemberView<'_>| zones.get(member.zone.as_str());
        let impaired = view.members().find_map(outage);
        draft.notes.repair_stopped = stop.clone().or(impaired.map(|what| (StatusReason::ZoneImpaired, what.clone())));
        draft.disruptions.retain(|disruption| {
            let impaired = || view.find(disruption).and_then(outage).is_some();
            !disruption.reason.is_repair() || disruption.phase >= Phase::Terminating || (stop.is_none() && !impaired())
        });
        if stop.is_some() {
            return;
        }

        let standstill = view.planned_standstill();
        for group in &view.groups {
            let (obstacle, before) = (standstill.clone().or_else(|| group.obstacle()), draft.memory[group.at].clone());
            for member in &group.members {
                let Some((why, _)) = member.unhealthy.filter(|(_, due)| *due <= now && outage(member).is_none()) else {
                    continue;
                };
                if draft.is_retiring(member) {
                    continue;
                }
                let repeat = repeat_after(&before, member, repair);
                if let Some(obstacle) = &obstacle {
                    draft.wait(obstacle.clone());
                } else if let Some(after) = repeat.filter(|after| *after > now) {
                    draft.wait((
                        StatusReason::RepairBackoff,
                        format!("{} replaced a repaired node, and waits until {after:.0}", member.name()),
                    ));
                } else {
                    draft.memory[group.at].repeated_repairs =
                        if repeat.is_some() { before.repeated_repairs.saturating_add(1) } else { 0 };
                    draft.memory[group.at].last_repair = Some(now);
                    draft.disruptions.push(member.disruption(why, false, now));
                }
            }
        }
    }
}

/// Why no node is repaired, if a rule describes the normal state of things.
fn faulty_rule(view: &PolicyView<'_>, repair: &spec::Repair) -> Option<Note> {
    let covered = view.members().filter(|member| member.covered);
    let (own, all) = (covered.filter_map(|member| member.node), view.input.nodes.iter().map(AsRef::as_ref));
    let is_normal = |rule: &&UnhealthyCondition| {
        let says = |node: &Node| node.is_ready().then(|| Some(node.condition(&rule.r#type)?.status == rule.status));
        let (own, all): (Vec<_>, Vec<_>) =
            (own.clone().filter_map(says).collect(), all.clone().filter_map(says).collect());
        let count = |verdicts: &[Option<bool>], wanted| verdicts.iter().filter(|it| **it == Some(wanted)).count();
        let most = |verdicts: &[Option<bool>]| count(verdicts, true) * 2 > verdicts.len();
        // Only some nodes may report the condition at all.
        count(&all, true) > count(&all, false).max(1) && (most(&own) || most(&all))
    };
    let rule = repair.conditions.iter().filter(|rule| rule.r#type != "Ready").find(is_normal)?;
    Some((StatusReason::HealthyNodesMatch, format!("most Ready nodes report {rule}")))
}

/// If the instance may be a repair's replacement, when it may be repaired in turn.
fn repeat_after(memory: &GroupStatus, member: &MemberView<'_>, repair: &spec::Repair) -> Option<Timestamp> {
    let (last, (_, due)) = memory.last_repair.zip(member.unhealthy)?;
    let longest = repair.backoff.0.saturating_mul(1 << MAX_DOUBLINGS);
    // One that served for long before it fell ill says nothing about the repair.
    let soon_after = |time: Timestamp| due < time.plus(longest).plus(repair.startup_timeout.0);
    // Of several replacements that fail together, only the first is younger than the last repair.
    let follows = member.entered.as_second() >= last.as_second() || memory.repeated_repairs > 0;
    let is_repeat = follows && soon_after(last) && soon_after(member.entered);
    is_repeat.then(|| due.plus(repair.backoff.0.saturating_mul(1 << memory.repeated_repairs.min(MAX_DOUBLINGS))))
}
