//! Admitting nodes for replacement: those at risk first, then outdated ones as far as budgets allow.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use super::{
    Pass, Plan, Usage,
    census::{Census, Seen},
    report::Note,
};
use crate::{
    TimeExt, Why,
    policy::{Lifecycle, budget, spec::Order},
};

/// How long a look at a node's pods is good for.
const CHECK_LIFE: Duration = Duration::from_secs(5);
/// Bounds the work of a pass.
const CHECKS_IN_A_PASS: usize = 10;

enum Verdict {
    Admit { why: Why, launch_first: bool },
    Check,
    Wait(Note),
}

impl Pass<'_> {
    /// `spoken_for` is the part of the budget that empty nodes are about to take.
    pub(super) fn roll(&mut self, spoken_for: usize, usage: &mut Usage, plan: &mut Plan) {
        self.note_missing_replacements();
        let limits =
            Why::BUDGETED.map(|why| (why, budget::limit(&self.spec.budgets, why, self.total(), self.world.now)));
        self.notes.limit = limits.iter().map(|(_, limit)| *limit).fold(self.notes.limit, usize::max);

        let mut candidates = self.candidates();
        // Those that are being checked keep their places, so that others do not overtake them and spoil the spread.
        let mut reserved = Vec::new();
        'admitting: loop {
            self.rank(&mut candidates, &reserved);
            let disrupted = self.disrupted() + reserved.len() + spoken_for;
            let room: Vec<_> =
                limits.iter().map(|(why, limit)| (*why, limit.checked_sub(disrupted).filter(|_| *limit > 0))).collect();
            let obstacles: Vec<_> = self.groups.iter().map(|census| self.batch_obstacle(census)).collect();
            while let Some((group, member)) = candidates.pop() {
                let (census, seen) = (&self.groups[group], &self.groups[group].members[member]);
                match self.verdict(census, seen, &room, obstacles[group].as_ref(), usage) {
                    Verdict::Wait(note) => self.notes.wait(note),
                    Verdict::Check if plan.to_check.len() < CHECKS_IN_A_PASS => {
                        plan.to_check.extend(
                            seen.member.node.as_ref().map(|node| (seen.member.instance.clone(), Arc::clone(node))),
                        );
                        self.notes.wait(("Checking", "looking at the next nodes' pods".to_owned()));
                        reserved.push((group, member));
                        continue 'admitting;
                    }
                    Verdict::Check => return,
                    Verdict::Admit { why, launch_first } => {
                        let entry = seen.entry(census.group, why, launch_first, self.world.now);
                        usage.add(&entry);
                        self.entries.push(entry);
                        self.groups[group].memory.roll_started.get_or_insert(self.world.now);
                        continue 'admitting;
                    }
                }
            }
            return;
        }
    }

    /// Ends the rolls that are done, and halts those whose replacements do not come.
    fn note_missing_replacements(&mut self) {
        for census in self.groups.iter_mut().filter(|census| census.memory.roll_started.is_some()) {
            let busy = self.entries.iter().any(|entry| entry.group == census.group.name);
            let more = census.members.iter().any(|seen| !seen.outdated.is_empty() || seen.at_risk.is_some());
            let since = census.memory.last_replacement.max(census.memory.roll_started).unwrap_or(self.world.now);
            if census.awaited() == 0 && !busy && !more {
                census.memory.roll_started = None;
            } else if census.awaited() > 0 && !busy {
                let message = format!("group {} lacks Ready replacements", census.group.name);
                let overdue = since.plus(self.terms.ready_timeout.0) <= self.world.now;
                if overdue {
                    self.notes.halts.push(("ReplacementNotReady", message));
                } else {
                    self.notes.waits.push(("AwaitingReplacements", message));
                }
            }
        }
    }

    /// By group and member.
    fn candidates(&self) -> Vec<(usize, usize)> {
        let all = self.groups.iter().enumerate().flat_map(|(group, census)| {
            census.members.iter().enumerate().map(move |(member, seen)| (group, member, seen))
        });
        let wanted = all.filter(|(_, _, seen)| {
            let present = seen.member.lifecycle == Lifecycle::InService && !seen.doomed;
            present
                && (seen.at_risk.is_some() || !seen.outdated.is_empty())
                && self.entry(&seen.member.instance).is_none()
        });
        wanted.map(|(group, member, _)| (group, member)).collect()
    }

    /// Puts the best last: at risk, then of no use anyway, then from the zone least disrupted and with most to do.
    fn rank(&self, candidates: &mut [(usize, usize)], reserved: &[(usize, usize)]) {
        let at = |(group, member): (usize, usize)| &self.groups[group].members[member];
        let retiring = self.entries.iter().filter_map(|entry| self.groups.iter().find_map(|census| census.find(entry)));
        let (mut busy, mut left) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
        retiring
            .chain(reserved.iter().copied().map(at))
            .for_each(|seen| *busy.entry(&seen.member.zone).or_default() += 1);
        candidates.iter().copied().map(at).for_each(|seen| *left.entry(&seen.member.zone).or_default() += 1);
        candidates.sort_by_cached_key(|candidate| {
            let seen = at(*candidate);
            // Nodes found blocked take turns at the back.
            let blocked = self
                .world
                .checks
                .get(&seen.member.instance)
                .filter(|check| check.obstacle.is_some())
                .map(|check| check.time);
            let zone = (busy.get(&seen.member.zone).copied(), Reverse(left.get(&seen.member.zone).copied()));
            Reverse((
                seen.at_risk.is_none(),
                seen.is_available(),
                blocked,
                zone,
                seen.born,
                seen.member.instance.clone(),
            ))
        });
    }

    /// Why no working node of this group may be started on.
    fn batch_obstacle(&self, census: &Census<'_>) -> Option<Note> {
        let name = &census.group.name;
        let rested = census.memory.last_replacement.zip(self.terms.pause).map(|(last, pause)| last.plus(pause.0));
        if let Some(halt) = self.notes.halts.first() {
            Some(halt.clone())
        } else if census.awaited() > 0 {
            Some(("AwaitingReplacements", format!("group {name} lacks Ready replacements")))
        } else {
            rested
                .filter(|rested| *rested > self.world.now)
                .map(|rested| ("Pausing", format!("group {name} pauses until {rested:.0}")))
        }
    }

    /// `room` is what each reason's budget has left, or none if it is overdrawn or shut.
    fn verdict(
        &self,
        census: &Census<'_>,
        seen: &Seen<'_>,
        room: &[(Why, Option<usize>)],
        batch_obstacle: Option<&Note>,
        usage: &Usage,
    ) -> Verdict {
        let (name, limits) = (seen.name(), self.world.limits);
        if let Some(note) = self.standstill().or_else(|| census.obstacle()) {
            return Verdict::Wait(note);
        }
        // Standby takes an instance out of the group's load balancers at once.
        let in_service = |other: &&Seen<'_>| other.serving && self.entry(&other.member.instance).is_none();
        let last_target = census.group.balanced && census.members.iter().filter(in_service).nth(1).is_none();
        let extra_obstacle = if limits.extra_nodes.is_some_and(|most| usage.extra_nodes >= most) {
            Some(("MaxExtraNodes", "max-extra-nodes is reached".to_owned()))
        } else {
            last_target.then(|| {
                ("LastTarget", format!("{name} is its group's last load-balancer target, and cannot enter Standby"))
            })
        };
        if let Some(why) = seen.at_risk {
            return extra_obstacle.map_or(Verdict::Admit { why, launch_first: true }, Verdict::Wait);
        }

        // One that is of no use counts as disrupted already. Replacing it is how a roll recovers from a bad image.
        let available = seen.is_available();
        let allowed = room
            .iter()
            .find(|(why, room)| seen.outdated.contains(why) && room.is_some_and(|room| room >= usize::from(available)));
        let launch_first = available && self.terms.order == Order::LaunchFirst;
        let rolls_full = !usage.rolling.contains(&census.group.name)
            && limits.parallel_rolls.is_some_and(|most| usage.rolling.len() >= most);
        let check =
            self.world.checks.get(&seen.member.instance).filter(|check| check.time.plus(CHECK_LIFE) > self.world.now);
        Verdict::Wait(match (batch_obstacle.filter(|_| available), allowed, extra_obstacle.filter(|_| launch_first)) {
            (Some(note), _, _) => note.clone(),
            _ if !seen.serving && seen.born.plus(self.terms.ready_timeout.0) > self.world.now => {
                ("AwaitingReplacements", format!("{name} is still starting"))
            }
            (_, None, _) => ("Budget", "the budget allows no more disruption".to_owned()),
            (_, _, Some(note)) => note,
            _ if rolls_full => ("MaxParallelRolls", "max-parallel-rolls is reached".to_owned()),
            _ if seen.details().is_some_and(|details| details.protected) => {
                ("NodeBlocked", format!("{name} is annotated do-not-disrupt"))
            }
            (_, Some((why, _)), _) => match check.map(|check| &check.obstacle) {
                None if seen.node.is_some() => return Verdict::Check,
                Some(Some(obstacle)) => ("NodeBlocked", format!("{name}: {obstacle}")),
                _ => return Verdict::Admit { why: *why, launch_first },
            },
        })
    }
}
