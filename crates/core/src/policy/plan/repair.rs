//! Admitting unhealthy nodes. They have used up their share of the budget already, so repair has a limit of its own.

use jiff::Timestamp;

use super::{Pass, census::Seen};
use crate::{
    TimeExt, Why,
    policy::{Phase, spec::Repair, status::GroupStatus},
};

const MAX_DOUBLINGS: u32 = 4;

impl Pass<'_> {
    pub(super) fn repair(&mut self) {
        let Some(repair) = &self.spec.repair else { return };
        let now = self.world.now;
        // A node that is not due yet may be the start of an outage. One that is still starting up is not.
        let counts = |seen: &&Seen<'_>| {
            seen.sick.is_some_and(|(why, due)| {
                due <= now || (why == Why::Unhealthy && seen.born.plus(repair.startup_timeout.0) <= now)
            })
        };
        let unhealthy = self.groups.iter().flat_map(|census| &census.members).filter(counts).count();
        let (total, limit) = (self.total(), repair.max_unhealthy.of(self.total()));
        self.notes.unhealthy = unhealthy;
        if unhealthy > limit {
            // So many at once point to the network or the control plane, and new nodes would fare no better.
            self.notes.repair_stopped =
                Some(format!("{unhealthy} of {total} nodes are unhealthy, and maxUnhealthy is {limit}"));
            return self.entries.retain(|entry| !entry.reason.is_repair() || entry.phase >= Phase::Terminating);
        }

        let standstill = self.standstill();
        for census in &mut self.groups {
            let (obstacle, before) = (standstill.clone().or_else(|| census.obstacle()), census.memory.clone());
            for seen in &census.members {
                let Some((why, _)) = seen.sick.filter(|(_, due)| *due <= now) else { continue };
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
}

/// If the instance may be a repair's replacement, when it may be repaired in turn.
fn repeat_after(memory: &GroupStatus, seen: &Seen<'_>, repair: &Repair) -> Option<Timestamp> {
    let (last, (_, due)) = memory.last_repair.zip(seen.sick)?;
    let longest = repair.backoff.0.saturating_mul(1 << MAX_DOUBLINGS);
    // One that served for long before it fell ill says nothing about the repair.
    let soon_after = |time: Timestamp| due < time.plus(longest).plus(repair.startup_timeout.0);
    // Of several replacements that fail together, only the first is younger than the last repair.
    let follows = seen.born.as_second() >= last.as_second() || memory.repeated_repairs > 0;
    let is_repeat = follows && soon_after(last) && soon_after(seen.born);
    is_repeat.then(|| due.plus(repair.backoff.0.saturating_mul(1 << memory.repeated_repairs.min(MAX_DOUBLINGS))))
}
