//! Where the controller meets the fleet, and where bugs are planted.

use std::sync::Arc;

use jiff::Timestamp;
use vacate_core::{
    CallResult, Group, Handling, InstanceId, Node, Patch, Pod, Readiness,
    case::{DrainInput, Eviction, Input},
    planner::{Check, Pass, Plan, PlannerEffect, PlannerInput},
    policy::{Mode, Policy},
};
use vacate_scheduling::{DisruptionBudget, Snapshot};

use super::{Bug, Policies, World, scenario::POLICIES};
use crate::harness::{GroupWrite, Observed, Planned, START, Service, place, secs, set_readiness};

impl Planned for Policies {
    fn instances(&self) -> usize {
        self.fleet.machines.len()
    }

    fn observe(&self, at: usize) -> Observed {
        let machine = &self.fleet.machines[at];
        Observed { facts: Arc::clone(&machine.facts), lifecycle: machine.lifecycle, node: machine.node.clone() }
    }

    fn pods(&self, at: usize) -> (Vec<Pod>, u64) {
        (self.fleet.machines[at].pods.clone(), self.fleet.version)
    }

    fn policies(&self) -> Vec<Policy> {
        self.stored.values().cloned().collect()
    }

    fn groups(&self) -> Vec<Group> {
        (0..self.scenario.sizes.len()).map(|at| self.fleet.describe(at, &self.scenario)).collect()
    }

    fn is_throttled(&self, now: Timestamp) -> bool {
        now < self.throttled_until
    }

    fn snapshot(&self) -> (Snapshot, Vec<DisruptionBudget>) {
        (self.fleet.snapshot(), Vec::new())
    }

    fn patch_node(world: &mut World, at: usize, patch: &Patch) -> Option<Arc<Node>> {
        world.patch_node(at, patch)
    }

    fn evict(world: &mut World, at: usize, uid: &str) -> Eviction {
        world.evict(at, uid)
    }

    fn write_group(world: &mut World, at: usize, write: GroupWrite) -> CallResult<bool> {
        match write {
            GroupWrite::EnterStandby => world.enter_standby(at),
            GroupWrite::ExitStandby => world.exit_standby(at),
            GroupWrite::Remove => world.remove(at),
            GroupWrite::Terminate => {
                world.check_termination(at);
                world.shut_down(at);
                Ok(true)
            }
        }
    }

    fn store_statuses(world: &mut World, policies: Vec<Policy>) -> CallResult<()> {
        world.model.evidence.last_write = world.now;
        for policy in policies {
            if let Some((&at, stored)) = world.model.stored.iter_mut().find(|(_, stored)| stored.uid == policy.uid) {
                stored.status = policy.status;
                world.policy_changed(at);
            }
        }
        world.feed_policies();
        Ok(())
    }

    /// Runs the real pass on what the planted bug, if any, makes of its input.
    fn run_pass(world: &mut World, mut pass: Pass) -> Plan {
        match world.bug {
            Some(Bug::OverlooksDeadNodes) => {
                let nodes =
                    pass.groups.iter_mut().flat_map(|group| &mut group.members).filter_map(|it| it.node.as_mut());
                let dead = nodes.filter(|node| node.readiness == Readiness::Unreachable);
                dead.for_each(|node| set_readiness(Arc::make_mut(node), Readiness::Ready, START));
            }
            Some(Bug::ForgetsGroups) => pass.policies.iter_mut().for_each(|policy| policy.status.groups.clear()),
            Some(Bug::OverlooksPause) => pass.policies.iter_mut().for_each(|policy| policy.paused_until = None),
            Some(Bug::OverlooksZones) => pass.nodes.clear(),
            Some(Bug::OverlooksMinimum) => pass.groups.iter_mut().for_each(|group| group.min = 0),
            _ => {}
        }
        let mut plan = pass.run();
        let acts = |policy: &Policy| policy.spec.as_ref().is_ok_and(|spec| spec.mode != Mode::Observe);
        if world.bug == Some(Bug::FallsBackOnSettings) && !pass.policies.iter().all(acts) {
            let settings = Handling { binding: true, ..Handling::default() };
            plan.handling.extend(world.model.fleet.machines.iter().map(|machine| (machine.id.clone(), settings)));
        }
        for policy in pass.policies.iter().filter(|it| plan.statuses[&it.name] != it.status) {
            world.check_status(
                POLICIES.iter().position(|name| *name == policy.name).unwrap(),
                &plan.statuses[&policy.name],
            );
        }
        plan
    }

    fn perform_for_planner(world: &mut World, effect: PlannerEffect) {
        match effect {
            PlannerEffect::Check(nodes) => nodes.into_iter().for_each(|(instance, ..)| world.check_pods(instance)),
            other => world.perform_for_planner(other),
        }
    }

    fn terminates_blindly(world: &World) -> bool {
        world.bug == Some(Bug::TerminatesBlindly)
    }
}

impl World {
    fn check_pods(&mut self, instance: InstanceId) {
        let (scope, at) = (self.process().scope.handle(), place(&instance));
        let is_held = move |world: &mut Self| world.now < world.model.fleet.machines[at].held_until;
        self.call(scope.clone(), Service::Kubernetes, is_held, move |world, held| {
            let (failed, obstacle) = (held.is_err(), held.unwrap_or(true).then(|| "a budget".into()));
            let check = Check { time: world.now, obstacle, failed };
            world.after_within(scope, secs(1) / 4, |world| {
                world.tell_planner(PlannerInput::Checked(vec![(instance, check)]));
            });
        });
    }

    pub fn stop_pod(&mut self, at: usize, pod: Arc<Pod>) {
        self.check_force(at);
        let (scope, uid) = (self.task(at).unwrap().drain.handle(), pod.uid.clone());
        let input =
            |answer: CallResult<_>| Input::Drain(DrainInput::Stopped(pod, answer.unwrap_or_else(Eviction::Failed)));
        self.ask(at, scope, Service::Kubernetes, move |world| world.delete_pod(at, &uid), input);
    }
}
