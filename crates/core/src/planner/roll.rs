//! Admitting nodes for replacement: those at risk first, then outdated ones as far as budgets allow.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Pass, Usage, group::GroupView, member::MemberView, report::Note};
use crate::{
    DisruptionReason, InstanceId, Lifecycle, Node, TimeExt,
    policy::{Condition, Mode, budget, spec::Order, status::Blocked},
};

/// How long a look at a node's pods is good for.
const CHECK_LIFE: Duration = Duration::from_secs(5);
/// A replacement that is outdated this soon after it is seen to arrive came so.
const ARRIVAL: Duration = Duration::from_secs(30);
/// Bounds the work that a pass asks for, for each policy.
const CHECKS_IN_A_PASS: usize = 10;

#[derive(Clone, Copy)]
struct Admission {
    why: DisruptionReason,
    launch_first: bool,
}

/// Each reason's limit, and what counts against it.
struct Budgets {
    limits: [(DisruptionReason, usize); 3],
    disrupted: usize,
    /// The replacements that never served, and are being replaced in turn.
    failed: usize,
}

impl Budgets {
    fn reason_with_room(&self, seen: &MemberView<'_>) -> Option<DisruptionReason> {
        let needed = if seen.is_idle_newcomer() {
            // Replacing these is how a roll recovers from a bad image, and the nodes that wait for them fill the budget.
            self.failed + 1
        } else {
            // One that is of no use counts as disrupted already.
            (self.disrupted + usize::from(seen.is_available())).max(1)
        };
        self.limits.iter().find(|(why, limit)| seen.outdated.contains(why) && needed <= *limit).map(|(why, _)| *why)
    }
}

/// Whether a node's drain would get stuck.
enum Pods<'a> {
    Movable,
    Blocked {
        obstacle: &'a str,
        /// That is what a fresh look has found.
        is_certain: bool,
    },
    Unknown,
}

impl<'a> Pass<'a> {
    /// Returns the nodes to check before the next pass. `spoken_for` is the part of the budget that empty nodes are
    /// about to take.
    pub(super) fn roll(&mut self, spoken_for: usize, usage: &mut Usage) -> Vec<(InstanceId, Arc<Node>)> {
        self.note_missing_replacements();
        let limits = [DisruptionReason::Requested, DisruptionReason::Drifted, DisruptionReason::Expired]
            .map(|why| (why, budget::limit(&self.spec.budgets, why, self.total(), self.input.now)));
        self.notes.limit = limits.iter().map(|(_, limit)| *limit).fold(self.notes.limit, usize::max);

        let (mut candidates, mut to_check) = (self.candidates(), Vec::new());
        // Those that are being checked keep their places, so that others do not overtake them and spoil the spread.
        let mut reserved = Vec::new();
        'admitting: loop {
            self.rank(&mut candidates, &reserved);
            let budgets = Budgets {
                limits,
                disrupted: self.disrupted() + reserved.len() + spoken_for,
                failed: self.busy(&reserved).filter(|seen| seen.is_idle_newcomer()).count(),
            };
            let obstacles: Vec<_> = self.groups.iter().map(|census| self.batch_obstacle(census)).collect();
            while let Some((group, member)) = candidates.pop() {
                let (census, seen) = (&self.groups[group], &self.groups[group].members[member]);
                let admission = match self.admission(census, seen, &budgets, obstacles[group].as_ref(), usage) {
                    Ok(admission) => admission,
                    Err(note) => {
                        self.notes.wait(note);
                        continue;
                    }
                };
                match self.pods(seen, admission.why, &mut to_check) {
                    Pods::Blocked { obstacle, is_certain } => {
                        if self.cordon_blocked((group, member), obstacle, is_certain) {
                            continue 'admitting;
                        }
                        let name = self.groups[group].members[member].name();
                        self.notes.wait(("NodeBlocked", format!("{name}: {obstacle}")));
                    }
                    Pods::Unknown => {
                        if self.cordon_blocked((group, member), "its pods are being looked at", false) {
                            continue 'admitting;
                        }
                        self.notes.wait(("Checking", "looking at the next nodes' pods".to_owned()));
                        reserved.push((group, member));
                        if reserved.len() >= CHECKS_IN_A_PASS {
                            return to_check;
                        }
                        continue 'admitting;
                    }
                    Pods::Movable => {
                        let entry = seen.entry(census.group, admission.why, admission.launch_first, self.input.now);
                        usage.add(&entry);
                        self.entries.push(entry);
                        let GroupView { memory, members, .. } = &mut self.groups[group];
                        memory.roll_started.get_or_insert(self.input.now);
                        if admission.why == DisruptionReason::Rebalance {
                            members[member].count_rebalance(memory, self.input.now);
                        }
                        continue 'admitting;
                    }
                }
            }
            return to_check;
        }
    }

    /// Keeps a node that is not known to be free cordoned for a while, if the policy asks. Returns whether it does,
    /// which takes a place in the budget.
    fn cordon_blocked(&mut self, (group, member): (usize, usize), obstacle: &str, may_begin: bool) -> bool {
        let seen = &self.groups[group].members[member];
        if !self.terms.early_cordon || !self.has_open_neighbour(&self.groups[group], seen) {
            return false;
        }
        if may_begin && self.may_cordon(seen) {
            self.blocked.push(Blocked { node: seen.name().to_owned(), cordoned: self.input.now });
        }
        let Some(until) = self.cordoned_until(seen) else { return false };
        let message = format!("{}: {obstacle}; it is cordoned until {until:.0}, in case that frees it", seen.name());
        self.notes.wait(("NodeBlocked", message));
        self.cordoned.push(seen.member.instance.clone());
        true
    }

    /// Ends the rolls that are done, and halts those whose replacements do not come.
    fn note_missing_replacements(&mut self) {
        let (patience, now) = (self.terms.ready_timeout.0, self.input.now);
        let halted = self.policy.status.condition("Halted").is_some_and(Condition::is_true);
        for census in self.groups.iter_mut().filter(|census| census.memory.roll_started.is_some()) {
            let busy = self.entries.iter().any(|entry| entry.group == census.group.name);
            let more = census.members.iter().any(|seen| !seen.outdated.is_empty() || seen.at_risk.is_some());
            self.notes.halts.extend(outdated_pool(census, now));
            let since = census.memory.last_replacement.max(census.memory.roll_started).unwrap_or(now);
            if census.awaited() == 0 && !busy && !more {
                census.memory.roll_started = None;
            } else if census.awaited() > 0 && !busy {
                let message = census.lacks_replacements();
                // A scale-out long after the last replacement gets its time too, but lifts no halt.
                let starting = census.members.iter().any(|seen| {
                    seen.newcomer && !seen.member.lifecycle.is_leaving() && seen.may_come_up(patience, now)
                });
                if since.plus(patience) <= now && (halted || !starting) {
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
            let present =
                seen.member.lifecycle == Lifecycle::InService && !seen.doomed && !seen.is_recorded_as_retiring();
            present
                && (seen.at_risk.is_some() || seen.deferred.is_some() || !seen.outdated.is_empty())
                && self.entry(&seen.member.instance).is_none()
        });
        wanted.map(|(group, member, _)| (group, member)).collect()
    }

    /// Those that are being retired, or hold a place.
    fn busy(&self, reserved: &[(usize, usize)]) -> impl Iterator<Item = &MemberView<'_>> {
        let retiring = self.entries.iter().filter_map(|entry| self.groups.iter().find_map(|census| census.find(entry)));
        retiring.chain(reserved.iter().map(|(group, member)| &self.groups[*group].members[*member]))
    }

    /// Puts the best last: at risk, then of no use anyway, then cordoned, then from the zone least disrupted and with most to do.
    fn rank(&self, candidates: &mut [(usize, usize)], reserved: &[(usize, usize)]) {
        let at = |(group, member): (usize, usize)| &self.groups[group].members[member];
        let (mut busy, mut left) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
        self.busy(reserved).for_each(|seen| *busy.entry(&seen.member.zone).or_default() += 1);
        candidates.iter().copied().map(at).for_each(|seen| *left.entry(&seen.member.zone).or_default() += 1);
        candidates.sort_by_cached_key(|candidate| {
            let seen = at(*candidate);
            // Nodes found blocked take turns at the back.
            let blocked = self
                .input
                .checks
                .get(&seen.member.instance)
                .filter(|check| check.obstacle.is_some())
                .map(|check| check.time);
            let zone = (busy.get(&seen.member.zone).copied(), Reverse(left.get(&seen.member.zone).copied()));
            Reverse((
                seen.at_risk.is_none(),
                seen.is_available(),
                self.cordoned_until(seen).is_none(),
                blocked,
                zone,
                seen.born,
                seen.member.instance.clone(),
            ))
        });
    }

    /// Why no working node of this group may be started on.
    fn batch_obstacle(&self, census: &GroupView<'_>) -> Option<Note> {
        let name = &census.group.name;
        let rested = census.memory.last_replacement.zip(self.terms.pause).map(|(last, pause)| last.plus(pause.0));
        if let Some(note) = self.notes.halts.first().cloned().or_else(|| self.outage()) {
            Some(note)
        } else if census.awaited() > 0 {
            Some(("AwaitingReplacements", census.lacks_replacements()))
        } else {
            rested
                .filter(|rested| *rested > self.input.now)
                .map(|rested| ("BetweenNodes", format!("group {name} pauses until {rested:.0}")))
        }
    }

    /// The terms on which a node may go, or why it must wait.
    fn admission(
        &self,
        census: &GroupView<'_>,
        seen: &MemberView<'_>,
        budgets: &Budgets,
        batch_obstacle: Option<&Note>,
        usage: &Usage,
    ) -> Result<Admission, Note> {
        let (name, limits) = (seen.name(), self.input.limits);
        let outage = || census.outage.clone().filter(|_| seen.waits_for_zone());
        if let Some(note) = self.standstill().or_else(|| census.obstacle()).or_else(outage).or(seen.deferred.clone()) {
            return Err(note);
        }
        // Standby takes an instance out of the group's load balancers at once.
        let in_service = |other: &&MemberView<'_>| other.serving && self.entry(&other.member.instance).is_none();
        let last_target = census.group.balanced && census.members.iter().filter(in_service).nth(1).is_none();
        let extra_obstacle = if limits.extra_nodes.is_some_and(|most| usage.extra_nodes >= most) {
            Some(("MaxExtraNodes", "max-extra-nodes is reached".to_owned()))
        } else {
            last_target.then(|| {
                ("LastTarget", format!("{name} is its group's last load-balancer target, and cannot enter Standby"))
            })
        };
        if let Some(why) = seen.at_risk {
            // Recommendations come for a whole pool at once, and no budget limits them.
            let aside = self.entries.iter().filter(|entry| entry.launch_first && entry.group == census.group.name);
            let too_many = census.group.balanced && aside.count() >= self.notes.limit.max(1);
            let crowded = too_many
                .then(|| ("Budget", format!("group {} can spare no more load-balancer targets", census.group.name)));
            let obstacle = self.notes.halts.first().cloned().or(extra_obstacle).or(crowded);
            return obstacle.map_or(Ok(Admission { why, launch_first: true }), Err);
        }

        let available = seen.is_available();
        if let Some(note) = batch_obstacle.filter(|_| available) {
            return Err(note.clone());
        }
        if seen.may_come_up(self.terms.ready_timeout.0, self.input.now) {
            return Err(("AwaitingReplacements", format!("{name} is not Ready, and may yet be")));
        }
        let why = budgets
            .reason_with_room(seen)
            .ok_or_else(|| ("Budget", "the budget allows no more disruption".to_owned()))?;
        let launch_first = available && self.terms.order == Order::LaunchFirst;
        if let Some(note) = extra_obstacle.filter(|_| launch_first) {
            return Err(note);
        }
        let rolls_full = limits.parallel_rolls.is_some_and(|most| usage.rolling.len() >= most);
        if rolls_full && !usage.rolling.contains(&census.group.name) {
            return Err(("MaxParallelRolls", "max-parallel-rolls is reached".to_owned()));
        }
        if seen.details().is_some_and(|details| details.protected) {
            return Err(("NodeBlocked", format!("{name} is annotated do-not-disrupt")));
        }
        Ok(Admission { why, launch_first })
    }

    /// What the last look at a node's pods found. Asks for another if that is old.
    fn pods(
        &self,
        seen: &MemberView<'_>,
        why: DisruptionReason,
        to_check: &mut Vec<(InstanceId, Arc<Node>)>,
    ) -> Pods<'a> {
        let Some(node) = seen.member.node.as_ref().filter(|_| why.is_roll()) else { return Pods::Movable };
        let check = self.input.checks.get(&seen.member.instance);
        let fresh = check.is_some_and(|check| check.time.plus(CHECK_LIFE) > self.input.now);
        if !fresh && to_check.len() < CHECKS_IN_A_PASS {
            to_check.push((seen.member.instance.clone(), Arc::clone(node)));
        }
        // An old look is good enough to report, which keeps the status from flickering, but not to act on.
        match check.map(|check| &check.obstacle) {
            Some(Some(obstacle)) => Pods::Blocked { obstacle, is_certain: fresh && check.is_some_and(|it| !it.failed) },
            Some(None) if fresh || self.mode == Mode::Observe => Pods::Movable,
            _ => Pods::Unknown,
        }
    }
}

/// A change of template leaves a warm pool as it is. Going on would move pods from one outdated node to the next, and
/// with instance reuse might never end.
fn outdated_pool(census: &mut GroupView<'_>, now: Timestamp) -> Option<Note> {
    let known = census.memory.outdated_arrival.take();
    let came_so = |seen: &&MemberView<'_>| {
        let has_just_come = census.group.warm_pool && seen.newcomer && seen.entered.plus(ARRIVAL) > now;
        !seen.outdated.is_empty() && (has_just_come || known.as_ref() == Some(&seen.member.instance))
    };
    let outdated = census.members.iter().find(came_so)?;
    census.memory.outdated_arrival = Some(outdated.member.instance.clone());
    let (name, group) = (outdated.name(), &census.group.name);
    let message =
        format!("{name} came outdated from the warm pool of group {group}; renew the pool, then terminate it");
    Some(("WarmPoolOutdated", message))
}
