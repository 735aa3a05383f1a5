//! Admitting nodes for removal, and backing out of removals that no longer make sense.
//!
//! One batch is removed at a time in the whole cluster, so that no two count on the same room.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Pass, Plan, Usage, group::GroupView, member::MemberView, report::Note};
use crate::{
    DisruptionReason, Lifecycle, Phase, TimeExt,
    planner::{Candidate, Check, Finding},
    policy::{
        Disruption, budget,
        spec::{ScaleDown, When},
        status::Kept,
    },
};

/// The most nodes that are tried together.
const LONGEST_LINEUP: usize = 100;

/// A member, by the places of its group and itself.
type Place = (usize, usize);

impl Pass<'_> {
    /// Asks about every node that the policy might remove, and notes what keeps the others.
    pub(super) fn inquire(&mut self, plan: &mut Plan) {
        let Some(terms) = &self.spec.scale_down else { return };
        let inquiry = plan.inquiry.get_or_insert_default();
        if self.input.occupancy.time == Timestamp::default() {
            self.notes.wait(("Stale", "the cluster's pods and budgets are not known".to_owned()));
        }
        for census in &self.groups {
            if let Some(note) = other_scaler(census, terms) {
                self.notes.wait(note);
                continue;
            }
            for seen in census.members.iter().filter(|seen| seen.covered && seen.is_available()) {
                let Some(node) =
                    seen.node.filter(|_| self.entries.iter().all(|entry| entry.instance != seen.member.instance))
                else {
                    continue;
                };
                let found = match self.input.occupancy.findings.get(&seen.member.instance) {
                    Some(Finding::Kept(why)) => Some(why.clone()),
                    _ => None,
                };
                let protection = protection(seen).or(node.unschedulable.then_some("it is cordoned"));
                inquiry
                    .candidates
                    .extend(protection.is_none().then(|| candidate(seen, terms.when == When::Underutilized)));
                self.notes.kept.extend(
                    protection.map(str::to_owned).or(found).map(|reason| Kept { node: node.name.clone(), reason }),
                );
            }
        }
    }

    /// Lines up the nodes that are spare for this reason, and admits those that were found to fit together. Returns
    /// how many are lined up and still await that finding.
    pub(super) fn shrink(&mut self, why: DisruptionReason, usage: &mut Usage, plan: &mut Plan) -> usize {
        let Some(terms) = &self.spec.scale_down else { return 0 };
        let limit = budget::limit(&self.spec.budgets, why, self.total(), self.input.now);
        self.notes.limit = self.notes.limit.max(limit);
        let qualified = self.qualified(why, terms);
        let room = limit.saturating_sub(self.disrupted()).min(LONGEST_LINEUP);
        let obstacle = match self.standstill().or_else(|| self.outage()) {
            _ if qualified.is_empty() => return 0,
            None if usage.removing => Some(("AwaitingRemovals", "other nodes are being removed".to_owned())),
            None if room == 0 => Some(("Budget", "the budget allows no more disruption".to_owned())),
            standstill => standstill,
        };
        if let Some(note) = obstacle {
            self.notes.wait(note);
            return 0;
        }

        let (lineup, left_out) = self.line_up(qualified.clone(), room);
        self.notes.kept.extend(left_out);
        let together = self.input.occupancy.together.get(&self.policy.name).map(Vec::as_slice).unwrap_or_default();
        let fitting = together
            .iter()
            .filter_map(|instance| qualified.iter().find(|place| self.at(**place).member.instance == *instance));
        // What was found is from an earlier pass, and must still be allowed.
        for place in self.line_up(fitting.copied().collect(), room).0 {
            let entry = self.at(place).entry(self.groups[place.0].group, why, false, self.input.now);
            usage.add(&entry);
            self.entries.push(entry);
        }
        let lineup: Vec<_> =
            lineup.into_iter().map(|place| candidate(self.at(place), why == DisruptionReason::Underutilized)).collect();
        let awaiting = if usage.removing { 0 } else { lineup.len() };
        if !lineup.is_empty() {
            self.notes.wait(("Simulating", "finding out how many spare nodes can go together".to_owned()));
            plan.inquiry.get_or_insert_default().lineups.entry(self.policy.name.clone()).or_insert(lineup);
        }
        awaiting
    }

    /// The nodes that have been spare for long enough, cheapest first.
    fn qualified(&mut self, why: DisruptionReason, terms: &ScaleDown) -> Vec<Place> {
        let mut qualified = Vec::new();
        for (group, census) in
            self.groups.iter().enumerate().filter(|(_, census)| other_scaler(census, terms).is_none())
        {
            for (member, seen) in census.members.iter().enumerate() {
                let Some(Finding::Spare { why: found, cost, since }) =
                    self.input.occupancy.findings.get(&seen.member.instance)
                else {
                    continue;
                };
                let allowed = why == DisruptionReason::Empty || terms.when == When::Underutilized;
                let free = seen.covered && seen.is_available() && protection(seen).is_none();
                if *found != why
                    || !allowed
                    || !free
                    || self.entries.iter().any(|entry| entry.instance == seen.member.instance)
                {
                    continue;
                }
                let from = since.plus(terms.after.0);
                // A node that was launched to take another's pods is empty until it gets them.
                let replacing = self.entries.iter().any(|entry| entry.launch_first && entry.group == census.group.name);
                match census.obstacle() {
                    Some(note) => self.notes.wait(note),
                    None if from > self.input.occupancy.time => {
                        self.notes.wait(("Qualifying", format!("{} can go from {from:.0}", seen.name())));
                    }
                    None if census.is_scaling_in() => {
                        self.notes.wait(("AwaitingRemovals", format!("group {} is scaling in", census.group.name)));
                    }
                    None if replacing || census.awaited() > 0 => {
                        self.notes.wait(("AwaitingReplacements", census.lacks_replacements()));
                    }
                    None => qualified.push((*cost, seen.born, (group, member))),
                }
            }
        }
        qualified.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        qualified.into_iter().map(|(_, _, place)| place).collect()
    }

    /// Picks up to `room` nodes, as early in `order` as can be, such that the groups can spare any first few of them.
    /// Also returns those that their groups cannot spare.
    fn line_up(&self, mut order: Vec<Place>, room: usize) -> (Vec<Place>, Vec<Kept>) {
        let mut sizes: Vec<_> = self.groups.iter().map(Size::of).collect();
        let mut lineup = Vec::new();
        while lineup.len() < room {
            let Some(next) = order.iter().position(|place| sizes[place.0].objection(self.at(*place)).is_none()) else {
                break;
            };
            let place = order.remove(next);
            sizes[place.0].remove(self.at(place));
            lineup.push(place);
        }
        let kept = order.into_iter().filter(|_| lineup.is_empty()).filter_map(|place| {
            Some(Kept {
                node: self.at(place).name().to_owned(),
                reason: sizes[place.0].objection(self.at(place))?.to_owned(),
            })
        });
        let kept = kept.collect();
        (lineup, kept)
    }

    fn at(&self, (group, member): Place) -> &MemberView<'_> {
        &self.groups[group].members[member]
    }

    /// Why a removal under way must be called off, if it must. Until the instance is told to go, that costs nothing.
    pub(super) fn second_thoughts(
        &self,
        census: &GroupView<'_>,
        seen: &MemberView<'_>,
        entry: &Disruption,
    ) -> Option<String> {
        let terms = self.spec.scale_down.as_ref()?;
        let going =
            self.entries.iter().filter(|other| other.reason.is_removal()).filter_map(|other| census.find(other));
        let going = going.chain([seen]).filter(|seen| seen.member.lifecycle == Lifecycle::InService);
        if census.group.desired < census.group.min + going.map(|seen| seen.member.weight).sum::<usize>() {
            return Some(AT_MINIMUM.to_owned());
        }
        let overdrawn = || {
            census.disrupted(&self.policy.status.in_progress)
                > budget::limit(&self.spec.budgets, entry.reason, self.total(), self.input.now)
        };
        let stalled = |grace| entry.since.plus(grace).plus(terms.drain_timeout.0) <= self.input.now;
        let found = match entry.phase {
            Phase::Admitted | Phase::Terminating if stalled(Duration::ZERO) => {
                Some("it has made no progress".to_owned())
            }
            Phase::Terminating => return None,
            _ if census.is_scaling_in() => Some("its group is scaling in by itself".to_owned()),
            _ if self.would_unbalance(census, seen) => Some(UNBALANCED.to_owned()),
            Phase::Admitted | Phase::Settling if overdrawn() => Some("the budget allows no more disruption".to_owned()),
            Phase::Settling if stalled(terms.settle_time.0) => Some("it could not be checked again".to_owned()),
            Phase::Settling => self.recheck(entry).and_then(|check| check.obstacle.clone()),
            Phase::Draining if stalled(Duration::ZERO) => Some("its drain has stalled".to_owned()),
            _ => None,
        };
        found.or_else(|| protection(seen).map(str::to_owned)).or_else(|| {
            other_scaler(census, terms).or_else(|| census.obstacle()).or_else(|| self.outage()).map(|(_, why)| why)
        })
    }

    /// Whether the removals under way leave this one's zone short, as when another of its batch was called off.
    fn would_unbalance(&self, census: &GroupView<'_>, seen: &MemberView<'_>) -> bool {
        let mut size = Size::of(census);
        let removals = self.policy.status.in_progress.iter().filter(|other| other.reason.is_removal());
        let others = removals
            .filter_map(|other| census.find(other))
            .filter(|other| other.member.instance != seen.member.instance);
        others.filter(|other| other.member.lifecycle == Lifecycle::InService).for_each(|other| size.remove(other));
        size.has_fuller_zone(seen)
    }

    /// The second look at a tainted node, once bindings that were under way have had time to land.
    pub(super) fn recheck(&self, entry: &Disruption) -> Option<&Check> {
        let settled = entry.since.plus(self.spec.scale_down.as_ref()?.settle_time.0);
        self.input
            .occupancy
            .rechecks
            .get(&entry.instance)
            .filter(|check| entry.phase == Phase::Settling && check.time >= settled)
    }

    /// Says whose pods need room, and asks for the second looks that are due.
    pub(super) fn name_leavers(&self, plan: &mut Plan) {
        let Some(inquiry) = &mut plan.inquiry else { return };
        let members = self.groups.iter().flat_map(|census| &census.members);
        let going = members.filter(|seen| seen.doomed || seen.member.lifecycle.is_leaving());
        inquiry.leaving.extend(going.filter_map(|seen| Some(seen.node?.name.clone())));
        for entry in &self.entries {
            let Some(node) = entry.node.clone() else { continue };
            let settled = self
                .spec
                .scale_down
                .as_ref()
                .is_some_and(|terms| entry.since.plus(terms.settle_time.0) <= self.input.now);
            if entry.phase == Phase::Settling && settled {
                inquiry.rechecks.push(Candidate {
                    instance: entry.instance.clone(),
                    node,
                    may_move_pods: entry.reason == DisruptionReason::Underutilized,
                });
            } else {
                inquiry.leaving.push(node);
            }
        }
    }
}

const AT_MINIMUM: &str = "its group would fall below its minimum size";
const UNBALANCED: &str = "its group has more instances in another zone";

/// A group's capacity, as removals would leave it.
struct Size<'a> {
    above_minimum: usize,
    /// None if the group does not rebalance.
    zones: Option<BTreeMap<&'a str, usize>>,
}

impl<'a> Size<'a> {
    fn of(census: &GroupView<'a>) -> Self {
        let mut zones = BTreeMap::new();
        for member in census
            .group
            .members
            .iter()
            .filter(|member| matches!(member.lifecycle, Lifecycle::InService | Lifecycle::Pending))
        {
            *zones.entry(member.zone.as_str()).or_default() += member.weight;
        }
        let above_minimum = census.group.desired.saturating_sub(census.group.min);
        Self { above_minimum, zones: Some(zones).filter(|_| !census.group.rebalance_suspended) }
    }

    fn objection(&self, seen: &MemberView<'_>) -> Option<&'static str> {
        if seen.member.weight > self.above_minimum {
            Some(AT_MINIMUM)
        } else {
            self.has_fuller_zone(seen).then_some(UNBALANCED)
        }
    }

    /// If so, the group would even the zones out by launching one instance and terminating another.
    fn has_fuller_zone(&self, seen: &MemberView<'_>) -> bool {
        self.zones.as_ref().is_some_and(|zones| zones.get(seen.member.zone.as_str()) < zones.values().max())
    }

    fn remove(&mut self, seen: &MemberView<'_>) {
        self.above_minimum = self.above_minimum.saturating_sub(seen.member.weight);
        if let Some(size) = self.zones.as_mut().and_then(|zones| zones.get_mut(seen.member.zone.as_str())) {
            *size = size.saturating_sub(seen.member.weight);
        }
    }
}

fn candidate(seen: &MemberView<'_>, may_move_pods: bool) -> Candidate {
    Candidate { instance: seen.member.instance.clone(), node: seen.name().to_owned(), may_move_pods }
}

fn protection(seen: &MemberView<'_>) -> Option<&'static str> {
    if seen.member.protected {
        Some("its instance is protected from scale-in")
    } else if seen.node.is_some_and(|node| node.scale_down_disabled) {
        Some("it is annotated scale-down-disabled")
    } else {
        seen.details().is_some_and(|details| details.protected).then_some("it is annotated do-not-disrupt")
    }
}

/// Two scalers would each undo the other's work.
fn other_scaler(census: &GroupView<'_>, terms: &ScaleDown) -> Option<Note> {
    let scaler = match census.group.has_scaling_policy {
        _ if terms.ignore_other_scalers => return None,
        _ if census.group.is_autoscaled() => "cluster-autoscaler manages it",
        Some(true) => "it has a scaling policy",
        Some(false) => return None,
        None => "its scaling policies cannot be read",
    };
    Some(("OtherScaler", format!("group {} is not scaled down: {scaler}", census.group.name)))
}
