//! What policies do to several groups.
//!
//! A seed decides the groups and policies (`scenario`) and what befalls them (`story`). The controller sees the `fleet`
//! only through stale reads and lagging watches, and the `rules` go by the fleet.

mod controller;
mod fleet;
mod rules;
mod scenario;
mod story;

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use vacate_core::{
    TimeExt,
    case::{DrainRequest, Effect, Input},
    planner::Limits,
    policy::{Directive, Policy},
};

use self::{
    fleet::Fleet,
    rules::{Evidence, Rule},
    scenario::Scenario,
};
use crate::harness::{
    Luck, Model, Process, START, Services, assert_caught, assert_repeatable, assert_rules_hold, secs,
};

/// A schedule ends once nothing has been written for this long, which outlasts every timeout in the policy.
const QUIET: Duration = secs(45);
/// Far more than any story needs.
const LONGEST: Duration = secs(1200);

type World = crate::harness::World<Policies>;

struct Policies {
    scenario: Scenario,
    fleet: Fleet,
    /// As the API server has them, by their places in the scenario.
    stored: BTreeMap<usize, Policy>,
    /// Until then, Auto Scaling's groups cannot be read.
    throttled_until: Timestamp,
    evidence: Evidence,
}

impl Model for Policies {
    type Bug = Bug;
    type Services = Services;
    const LAG: Duration = secs(2);

    fn random(rng: &mut Rng) -> (Self, Luck) {
        let ((scenario, luck), (fleet, stored, throttled_until, evidence)) =
            (Scenario::random(rng), Default::default());
        (Self { scenario, fleet, stored, throttled_until, evidence }, luck)
    }

    fn scenario(&self) -> &dyn Debug {
        &self.scenario
    }

    fn begin(world: &mut World) {
        world.build_fleet();
        world.begin_story();
        world.start_planner(Limits::default());
    }

    fn goes_on(world: &mut World) -> bool {
        world.require(Rule::ComeToRest, world.now < START.plus(LONGEST), "the schedule does not end");
        world.now <= world.model.evidence.last_write.max(START.plus(world.luck.storm)).plus(QUIET)
    }

    fn end(world: &mut World) {
        world.check_the_end();
    }

    fn intercept(world: &mut World, input: &mut Input) {
        let Input::Directive(directive) = input else { return };
        match &mut **directive {
            Directive::Proceed(spec) if world.bug == Some(Bug::SkipsTheWait) => spec.replacement_lacks = None,
            Directive::Suspend(_) if !world.process().services.sees_policies => {
                world.reach("silence suspended a retirement");
            }
            Directive::Suspend(until) if until.contains("pause") => world.reach("a pause stopped a retirement"),
            _ => {}
        }
    }

    fn perform(world: &mut World, at: usize, effect: Effect) {
        match effect {
            Effect::Drain(DrainRequest::Stop(pod, _), _) => world.stop_pod(at, pod),
            other => world.perform(at, other),
        }
    }

    fn crashed(world: &mut World, process: Process<Self>) {
        if world
            .model
            .stored
            .values()
            .any(|it| process.services.statuses.get(&it.name).is_some_and(|ours| *ours != it.status))
        {
            world.reach("a crash lost a status");
        }
        // The Lease outlasts the requests that are under way.
        world.sometime(Self::LAG.as_secs() + 1..10, |world| world.start_planner(Limits::default()));
    }
}

const MILESTONES: &[&str] = &[
    "a budget was shared by several groups",
    "a crash fell between two effects",
    "a crash lost a status",
    "a drain was forced",
    "a node was drained after its replacement",
    "a node was repaired",
    "a pause stopped a retirement",
    "a policy was edited while a node waited for its maintenance",
    "a node was removed",
    "a removal was called off",
    "a reply was lost",
    "a roll ended",
    "a spot warning came during a retirement",
    "an instance left Standby",
    "silence suspended a retirement",
    "Budget",
    "GroupsUnreadable",
    "NodeBlocked",
    "Observing",
    "ReplacementNotReady",
    "Stale",
    "TooManyUnhealthy",
    "ZoneImpaired",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    /// Shows the planner a Node that has stopped reporting as Ready.
    OverlooksDeadNodes,
    /// Terminates an instance without reading its state first.
    TerminatesBlindly,
    /// Takes the replacement for granted.
    SkipsTheWait,
    /// Finds groups by their tags alone, and so loses those that have no Node.
    ForgetsGroups,
    /// Has notices handled by the settings while a policy does not act.
    FallsBackOnSettings,
    /// Shows the planner none of the Nodes by which it tells a zone's outage.
    OverlooksZones,
    /// Shows the planner no minimum size.
    OverlooksMinimum,
    /// Shows the planner no pause.
    OverlooksPause,
}

#[test]
fn every_schedule_keeps_the_rules() {
    assert_rules_hold::<Policies>(0..800, MILESTONES, 3);
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    assert_repeatable::<Policies>(0..5);
}

#[test]
fn an_exceeded_budget_is_caught() {
    assert_caught::<Policies>(Bug::OverlooksDeadNodes, Rule::WithinBudget);
}

#[test]
fn a_second_termination_is_caught() {
    assert_caught::<Policies>(Bug::TerminatesBlindly, Rule::TerminateOnce);
}

#[test]
fn a_drain_before_its_replacement_is_caught() {
    assert_caught::<Policies>(Bug::SkipsTheWait, Rule::ReplacementFirst);
}

#[test]
fn a_bad_image_that_spreads_over_groups_is_caught() {
    assert_caught::<Policies>(Bug::ForgetsGroups, Rule::WithinBudget);
}

#[test]
fn an_early_drain_is_caught() {
    assert_caught::<Policies>(Bug::FallsBackOnSettings, Rule::NeverEarly);
}

#[test]
fn a_termination_in_an_impaired_zone_is_caught() {
    assert_caught::<Policies>(Bug::OverlooksZones, Rule::SpareImpairedZone);
}

#[test]
fn a_termination_during_a_pause_is_caught() {
    assert_caught::<Policies>(Bug::OverlooksPause, Rule::KeepPause);
}

#[test]
fn a_removal_below_the_minimum_is_caught() {
    assert_caught::<Policies>(Bug::OverlooksMinimum, Rule::KeepMinimum);
}
