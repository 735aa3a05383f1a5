//! The rules on removing what was launched, and on what is left in the end.

use vacate_core::{InstanceId, Lifecycle, TimeExt, policy::LaunchStatus};

use super::{NEWS, Rule, room::all_fit};
use crate::{
    capacity::{
        World,
        nodes::{Instance, Origin},
        scenario::{WARNING, ZONES},
    },
    harness::place,
};

impl World {
    pub fn check_termination(&mut self, at: usize) {
        let machine = &self.model.machines[at];
        let is_lost = !machine.is_running() || machine.warned.is_some_and(|it| it.plus(WARNING) <= self.now);
        let is_drained = self.model.list_pods(at).is_empty();
        self.require(Rule::DrainFirst, is_lost || is_drained, "a node is terminated with its pods");
        self.require(Rule::OptIn, !self.model.scenario.observe, "a policy that only observes terminates");
    }

    pub fn check_removal(&mut self, at: usize) {
        self.check_termination(at);
        let Instance { group, origin, came_up, .. } = self.model.machines[at];
        let spec = &self.model.scenario.groups[group];
        let has_grown = if spec.spot { origin.is_some() } else { self.model.groups[group].desired > spec.size };
        self.require(Rule::KeepDesiredCapacity, has_grown, "a group loses capacity of its own");
        if origin.is_some_and(|origin| self.is_deleted(origin.policy)) {
            self.model.evidence.abandoned.entry(group).and_modify(|count| *count = count.saturating_sub(1));
        }
        if came_up.is_some() {
            self.model.evidence.removed = self.now;
        }
        self.reach(if came_up.is_some() {
            "a fallback node was removed"
        } else {
            "an instance that never joined was removed"
        });
    }

    pub fn check_budget(&mut self) {
        let removed =
            self.model.those(|it| it.is_ready() && it.is_present() && it.cordoned.is_some() && it.warned.is_none());
        self.require(
            Rule::WithinBudget,
            removed.len() <= self.model.scenario.budget,
            "too many nodes are removed at once",
        );
        if removed.len() == self.model.scenario.budget && self.fallback_nodes() > removed.len() {
            self.reach("fallback nodes outnumbered the budget");
        }
    }

    pub fn note_return(&mut self, launch: &LaunchStatus, at: usize) {
        self.reach("a spot instance was launched for a return");
        self.model.evidence.returns.extend(launch.replaces.as_ref().map(|it| (place(it), at)));
    }

    /// Whether a spot instance has come for a fallback node's pods, and no other fallback node's can have taken it.
    fn has_had_return(&self, at: usize) -> bool {
        let came_up = self.model.evidence.returns.get(&at).and_then(|spot| self.model.machines[*spot].came_up);
        came_up.is_some_and(|time| self.model.evidence.removed < time.plus(NEWS))
    }

    /// Whether a node's pods are not sure of a place on the others.
    fn is_needed(&self, at: usize) -> bool {
        let others = self.model.those(Instance::takes_pods).into_iter().filter(|other| *other != at);
        let pods: Vec<_> = self.model.pods.values().filter(|pod| pod.node.is_none_or(|node| node == at)).collect();
        !all_fit(&pods, &self.model.rooms(others))
    }

    /// Whether its group has more instances in another zone, and would rebalance without it.
    fn keeps_zones_even(&self, at: usize) -> bool {
        let Instance { group, zone, .. } = self.model.machines[at];
        let size = |zone| self.model.those(|it| it.group == group && it.zone == zone && it.is_counted()).len();
        ZONES.into_iter().any(|other| size(other) > size(zone))
    }

    /// The fallback nodes that rightly stay, such as those whose pods lack room although the spot groups are whole.
    fn kept(&self) -> Vec<usize> {
        let is_kept = |at: &usize| {
            let Instance { group, origin: Some(Origin { for_group, policy, .. }), .. } = self.model.machines[*at]
            else {
                return false;
            };
            let is_cancelled = self.model.groups[for_group].desired < self.model.scenario.groups[for_group].size;
            let lacks_room = self.is_needed(*at) && (!is_cancelled || self.has_had_return(*at));
            !self.is_deleted(policy) && for_group != group && (lacks_room || self.keeps_zones_even(*at))
        };
        self.model.those(Instance::takes_pods).into_iter().filter(is_kept).collect()
    }

    /// What is still to be done.
    fn unrest(&self) -> Option<&'static str> {
        let (model, kept) = (&self.model, self.kept());
        let is_kept = |instance: &InstanceId| kept.contains(&place(instance));
        let is_left = |launch: &LaunchStatus| !launch.replaces.iter().chain(&launch.instance).any(is_kept);
        let status = model.policy.as_ref().map(|policy| &policy.status);
        let is_short = |group: usize| model.capacity(group).len() < model.groups[group].desired;

        let left = [
            (!model.those(|it| it.lifecycle == Lifecycle::Standby).is_empty(), "an instance is left in Standby"),
            (self.fallback_nodes() > kept.len(), "a fallback group is not back at its size"),
            (status.is_some_and(|it| it.launches.iter().any(is_left)), "the ledger is not empty"),
            (status.is_some_and(|it| !it.in_progress.is_empty()), "a retirement never ends"),
            (
                !model.those(|it| it.is_present() && !it.takes_pods()).is_empty(),
                "an instance is left that takes no pods",
            ),
            ((0..model.groups.len()).any(is_short), "a group stays short"),
        ];
        left.into_iter().find_map(|(is_left, what)| is_left.then_some(what))
    }

    pub fn note_unrest(&mut self) {
        if self.is_calm() && self.unrest().is_some() {
            self.model.evidence.unsettled = self.now;
        }
    }

    pub fn check_the_end(&mut self) {
        let unrest = self.unrest();
        self.require(Rule::ComeToRest, unrest.is_none(), unrest.unwrap_or_default());
        if !self.kept().is_empty() {
            self.reach("a fallback node was kept for its pods");
        }
    }
}
