//! What a policy's `capacity` does for the pods of spot instances.
//!
//! A seed decides the groups, workloads and policy (`scenario`) and what befalls them (`story`). Auto Scaling runs the
//! `groups`, kubelets the `nodes`, and a scheduler the `pods`. The `rules` go by those three.

mod controller;
mod groups;
mod nodes;
mod pods;
mod rules;
mod scenario;
mod story;

use std::{collections::BTreeMap, convert::Infallible, fmt::Debug, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::Value;
use vacate_core::{
    CallResult, InstanceId, TimeExt,
    case::{DrainInput, DrainRequest, Effect, Input},
    policy::Policy,
};

use self::{
    groups::AutoScalingGroup, nodes::Instance, pods::Replica, rules::Evidence, scenario::Scenario, story::Troubles,
};
use crate::harness::{Luck, Model, Process, START, Services, assert_repeatable, assert_rules_hold, secs};

/// A schedule ends once all has been at rest for this long.
const QUIET: Duration = secs(15);
/// From the storm's end. It outlasts a failed launch's stay in the ledger, and several returns in a row.
const LONGEST: Duration = secs(700);

type World = crate::harness::World<Capacity>;

struct Capacity {
    scenario: Scenario,
    /// By their places in the scenario.
    groups: Vec<AutoScalingGroup>,
    /// Every instance that there has been. Its place here is its name in the simulation.
    machines: Vec<Instance>,
    /// By token, the replies of `LaunchInstances`.
    replies: BTreeMap<String, CallResult<InstanceId>>,
    /// By UID.
    pods: BTreeMap<String, Replica>,
    /// The API server's resource version.
    version: u64,
    /// As the API server has it.
    policy: Option<Policy>,
    /// Its latest spec, as it was written.
    spec: Value,
    troubles: Troubles,
    evidence: Evidence,
}

impl Model for Capacity {
    type Bug = Infallible;
    type Services = Services;
    const LAG: Duration = secs(2);

    fn random(rng: &mut Rng) -> (Self, Luck) {
        let (scenario, luck) = Scenario::random(rng);
        let (groups, machines, replies, pods, version, policy, spec, troubles, evidence) = Default::default();
        (Self { scenario, groups, machines, replies, pods, version, policy, spec, troubles, evidence }, luck)
    }

    fn scenario(&self) -> &dyn Debug {
        &self.scenario
    }

    fn begin(world: &mut World) {
        world.now = START.minus(secs(3600));
        world.build_groups();
        world.deploy();
        world.now = START;
        world.begin_story();
        world.start_controller();
        world.tick();
    }

    fn goes_on(world: &mut World) -> bool {
        let calm = START.plus(world.luck.storm);
        world.now <= world.model.evidence.unsettled.max(calm).plus(QUIET).min(calm.plus(LONGEST))
    }

    fn end(world: &mut World) {
        world.check_the_end();
    }

    fn intercept(world: &mut World, input: &mut Input) {
        if let Input::Drain(DrainInput::Listed(Ok((pods, _)))) = input {
            world.pods_shown(pods);
        }
    }

    fn perform(world: &mut World, at: usize, effect: Effect) {
        match &effect {
            Effect::Drain(DrainRequest::Evict(pod, _) | DrainRequest::ReadAndEvict(pod, _), _) => {
                world.eviction_asked(&pod.uid);
            }
            Effect::EndDrain => world.drains_ended(|it| it == at),
            _ => {}
        }
        world.perform(at, effect);
    }

    fn crashed(world: &mut World, _: Process<Self>) {
        world.note_crash();
        world.drains_ended(|_| true);
        // The Lease outlasts the requests that are under way.
        world.sometime(Self::LAG.as_secs() + 1..10, World::start_controller);
    }
}

impl World {
    fn tick(&mut self) {
        self.autoscale();
        self.keep_desired_capacity();
        self.schedule();
        self.note_shortfalls();
        self.check_holds();
        self.note_unrest();
        self.after(secs(1), Self::tick);
    }

    fn is_before(&self, time: Timestamp) -> bool {
        self.now < time && !self.is_calm()
    }
}

const MILESTONES: &[&str] = &[
    "a budget refused an eviction",
    "a crash came during a hold",
    "a crash came during a launch",
    "a dead instance stayed in Standby",
    "a fallback node was kept for its pods",
    "a fallback node was launched",
    "a fallback node was removed",
    "a group got several fallback nodes",
    "a group replaced a fallback instance",
    "a hold was given up",
    "a launch failed",
    "a launch was denied",
    "a pod was held for all of waitForRoom",
    "a pod was held until it had a place",
    "a pod was held until its last call",
    "a policy was edited or deleted with launches in its ledger",
    "a spot instance was launched for a return",
    "a status could not be written",
    "a storm of warnings",
    "a token was used again",
    "a warning came twice",
    "a warning came under Capacity Rebalancing",
    "an instance entered Standby",
    "an instance that never joined was removed",
    "cluster-autoscaler cancelled capacity",
    "fallback nodes outnumbered the budget",
    "warnings outnumbered max-extra-nodes",
    "Standby was denied",
    "MaxNodes",
    "Observing",
];

#[test]
fn every_schedule_keeps_the_rules() {
    assert_rules_hold::<Capacity>(0..160, MILESTONES, 3);
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    assert_repeatable::<Capacity>(0..5);
}
