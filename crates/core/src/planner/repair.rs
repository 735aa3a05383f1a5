//! Admitting unhealthy nodes. They have used up their share of the budget already, so repair has a limit of its own.

use jiff::Timestamp;

use super::{Pass, member::MemberView, report::Note, zones};
use crate::{
    DisruptionReason, Node, Phase, TimeExt,
    policy::{
        spec::{Repair, UnhealthyCondition},
        status::GroupStatus,
    },
};

const MAX_DOUBLINGS: u32 = 4;

impl Pass<'_> {
    pub(super) fn repair(&mut self) {
        let Some(repair) = &self.spec.repair else { return };
        let now = self.input.now;
        // A node that is not due yet may be the start of an outage. One that is still starting up is not.
        let counts = |seen: &&MemberView<'_>| {
            seen.unhealthy.is_some_and(|(why, due)| {
                due <= now || (why == DisruptionReason::Unhealthy && seen.entered.plus(repair.startup_timeout.0) <= now)
            })
        };
        let unhealthy = self.groups.iter().flat_map(|census| &census.members).filter(counts).count();
        let (total, limit) = (self.total(), repair.max_unhealthy.of(self.total()));
        self.notes.unhealthy = unhealthy;
        // So many at once point to the network or the control plane, and new nodes would fare no better.
        let too_many = (unhealthy > limit).then(|| {
            ("TooManyUnhealthy", format!("{unhealthy} of {total} nodes are unhealthy, and maxUnhealthy is {limit}"))
        });
        let stop = self.faulty_rule(repair).or(too_many);
        let zones = zones::impaired(self.input, &repair.conditions);
        let outage = |seen: &MemberView<'_>| zones.get(seen.member.zone.as_str());
        let impaired = self.groups.iter().flat_map(|census| &census.members).find_map(outage);
        self.notes.repair_stopped = stop.clone().or(impaired.map(|what| ("ZoneImpaired", what.clone())));
        self.entries.retain(|entry| {
            let impaired = || self.groups.iter().any(|census| census.find(entry).and_then(outage).is_some());
            !entry.reason.is_repair() || entry.phase >= Phase::Terminating || (stop.is_none() && !impaired())
        });
        if stop.is_some() {
            return;
        }

        let standstill = self.standstill();
        for census in &mut self.groups {
            let (obstacle, before) = (standstill.clone().or_else(|| census.obstacle()), census.memory.clone());
            for seen in &census.members {
                let Some((why, _)) = seen.unhealthy.filter(|(_, due)| *due <= now && outage(seen).is_none()) else {
                    continue;
                };
                if self.entries.iter().any(|entry| entry.instance == seen.member.instance) {
                    continue;
                }
                let repeat = repeat_after(&before, seen, repair);
                if let Some(obstacle) = &obstacle {
                    self.notes.wait(obstacle.clone());
                } else if let Some(after) = repeat.filter(|after| *after > now) {
                    self.notes.wait((
                        "RepairBackoff",
                        format!("{} replaced a repaired node, and waits until {after:.0}", seen.name()),
                    ));
                } else {
                    census.memory.repeated_repairs =
                        if repeat.is_some() { before.repeated_repairs.saturating_add(1) } else { 0 };
                    census.memory.last_repair = Some(now);
                    self.entries.push(seen.entry(census.group, why, false, now));
                }
            }
        }
    }

    /// Why no node is repaired, if a rule describes the normal state of things.
    fn faulty_rule(&self, repair: &Repair) -> Option<Note> {
        let covered = self.groups.iter().flat_map(|census| &census.members).filter(|seen| seen.covered);
        let (own, all) = (covered.filter_map(|seen| seen.node), self.input.nodes.iter().map(AsRef::as_ref));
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
        Some(("HealthyNodesMatch", format!("most Ready nodes report {rule}")))
    }
}

/// If the instance may be a repair's replacement, when it may be repaired in turn.
fn repeat_after(memory: &GroupStatus, seen: &MemberView<'_>, repair: &Repair) -> Option<Timestamp> {
    let (last, (_, due)) = memory.last_repair.zip(seen.unhealthy)?;
    let longest = repair.backoff.0.saturating_mul(1 << MAX_DOUBLINGS);
    // One that served for long before it fell ill says nothing about the repair.
    let soon_after = |time: Timestamp| due < time.plus(longest).plus(repair.startup_timeout.0);
    // Of several replacements that fail together, only the first is younger than the last repair.
    let follows = seen.entered.as_second() >= last.as_second() || memory.repeated_repairs > 0;
    let is_repeat = follows && soon_after(last) && soon_after(seen.entered);
    is_repeat.then(|| due.plus(repair.backoff.0.saturating_mul(1 << memory.repeated_repairs.min(MAX_DOUBLINGS))))
}
