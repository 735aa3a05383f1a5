//! Where the controller meets the groups and the cluster.

use std::sync::Arc;

use jiff::Timestamp;
use vacate_core::{
    CallResult, Failure, FailureKind, Group, Node, Patch, Pod,
    case::Eviction,
    planner::{Limits, Pass, Plan, PlannerEffect, PlannerInput},
    policy::Policy,
};
use vacate_scheduling::{DisruptionBudget, Snapshot};

use super::{Capacity, World};
use crate::harness::{GroupWrite, Observed, Planned, Service};

impl World {
    pub fn start_controller(&mut self) {
        self.start_planner(Limits { extra_nodes: self.model.scenario.max_extra_nodes, ..Limits::default() });
    }
}

impl Planned for Capacity {
    fn instances(&self) -> usize {
        self.machines.len()
    }

    fn observe(&self, at: usize) -> Observed {
        let machine = &self.machines[at];
        Observed { facts: Arc::clone(&machine.facts), lifecycle: machine.lifecycle, node: machine.node.clone() }
    }

    fn pods(&self, at: usize) -> (Vec<Pod>, u64) {
        (self.list_pods(at), self.version)
    }

    fn policies(&self) -> Vec<Policy> {
        self.policy.iter().cloned().collect()
    }

    fn groups(&self) -> Vec<Group> {
        (0..self.groups.len()).map(|group| self.describe(group)).collect()
    }

    fn is_throttled(&self, now: Timestamp) -> bool {
        now < self.troubles.throttled
    }

    fn snapshot(&self) -> (Snapshot, Vec<DisruptionBudget>) {
        (self.cluster(), self.budgets())
    }

    fn patch_node(world: &mut World, at: usize, patch: &Patch) -> Option<Arc<Node>> {
        world.patch_node(at, patch)
    }

    fn evict(world: &mut World, at: usize, uid: &str) -> Eviction {
        world.evict(at, uid)
    }

    fn write_group(world: &mut World, at: usize, write: GroupWrite) -> CallResult<bool> {
        world.write_group(at, write)
    }

    fn store_statuses(world: &mut World, policies: Vec<Policy>) -> CallResult<()> {
        if world.is_before(world.model.troubles.statuses_fail) {
            world.reach("a status could not be written");
            return Err(Failure::new(FailureKind::Unavailable, "a webhook is down"));
        }
        for policy in policies {
            if world.model.policy.as_ref().is_some_and(|stored| stored.uid == policy.uid) {
                world.store_policy(&policy.uid, &policy.status);
                world.note_stored_tokens();
            }
        }

        Ok(())
    }

    fn run_pass(world: &mut World, pass: Pass) -> Plan {
        let plan = pass.run();
        for policy in pass.policies.iter().filter(|it| plan.statuses[&it.name] != it.status) {
            world.check_status(policy, &plan.statuses[&policy.name]);
        }
        plan
    }

    fn perform_for_planner(world: &mut World, effect: PlannerEffect) {
        let PlannerEffect::Launch(launch) = effect else { return world.perform_for_planner(effect) };
        let Some(policy) = world.check_call(&launch) else { return };
        let (scope, token) = (world.process().scope.handle(), launch.token.clone());
        world.call(
            scope,
            Service::AutoScaling,
            move |world| world.launch_instances(&launch, policy),
            |world, answer| world.tell_planner(PlannerInput::Launched(token, answer.flatten())),
        );
        // No other moment tests the ledger as much.
        if !world.model.scenario.calm && !world.is_calm() && world.chance(20) {
            world.crash();
            world.reach("a crash came during a launch");
        }
    }
}
