//! What AWS does to one instance.
//!
//! A seed decides the settings and the pods (`scenario`) and what befalls the instance (`cloud`). The `rules`, and those
//! for the drain's `stages`, go by the model `cluster`, `nodes`, `pods`, `cloud` and `queue`.

mod calls;
mod cloud;
mod cluster;
mod history;
mod nodes;
mod pods;
mod process;
mod queue;
mod rules;
mod scenario;
mod stages;

use std::{fmt::Debug, time::Duration};

use fastrand::Rng;
use vacate_core::{
    case::{Effect, Input},
    history::DrainReport,
};

use self::{
    cloud::Cloud,
    cluster::{Cluster, NODE},
    history::History,
    process::Services,
    queue::Queue,
    rules::{Evidence, Rule},
    scenario::Scenario,
    stages::Timeline,
};
use crate::harness::{Luck, Model, Process, assert_caught, assert_repeatable, assert_rules_hold, pick, secs};

const LAG: Duration = secs(3);
/// By now every story is over, and every reason for which no end was announced has lapsed.
const EPILOGUE: Duration = Duration::from_hours(3);

type World = crate::harness::World<Interruptions>;

struct Interruptions {
    scenario: Scenario,
    cloud: Cloud,
    cluster: Cluster,
    queue: Queue,
    evidence: Evidence,
    timeline: Timeline,
    history: History,
}

impl Model for Interruptions {
    type Bug = Bug;
    type Services = Services;
    const LAG: Duration = LAG;

    fn random(rng: &mut Rng) -> (Self, Luck) {
        let ((scenario, luck), (cloud, cluster, queue, evidence, timeline, history)) =
            (Scenario::random(rng), Default::default());
        (Self { scenario, cloud, cluster, queue, evidence, timeline, history }, luck)
    }

    fn scenario(&self) -> &dyn Debug {
        &self.scenario
    }

    fn begin(world: &mut World) {
        world.build_cluster();
        world.begin_story();
        world.start_process();
        world.after(EPILOGUE, World::epilogue);
    }

    fn goes_on(world: &mut World) -> bool {
        world.gather_evidence();
        true
    }

    fn end(world: &mut World) {
        world.check_all_is_closed();
        world.check_history();
    }

    fn intercept(world: &mut World, input: &mut Input) {
        match input {
            Input::Notice(..) => drop(world.model.timeline.told.get_or_insert(world.now)),
            _ if world.bug != Some(Bug::ForgetsDeletedNodes) => {}
            Input::NodeDeleted { .. } => *input = Input::NodeReassigned(NODE.into()),
            Input::Orphans(Ok(names)) => names.clear(),
            _ => {}
        }
    }

    fn perform(world: &mut World, _: usize, effect: Effect) {
        world.perform(effect);
    }

    fn store_report(world: &mut World, report: &DrainReport) {
        world.store_report(report);
    }

    fn crashed(world: &mut World, process: Process<Self>) {
        process.tasks.into_values().flat_map(|task| task.messages.into_values()).for_each(|id| world.release(id));
        let downtime = secs(pick(&mut world.rng, &[1, 1, 3, 10, 70]));
        world.disturb_for(downtime);
        world.after(downtime, World::start_process);
    }
}

const MILESTONES: &[&str] = &[
    "a budget refused an eviction",
    "a crash fell between two effects",
    "a hook expired",
    "a hook was completed",
    "a hook was completed after its message had expired",
    "a hook was completed by a later process",
    "a launch hook was completed",
    "a message came again",
    "a node was restored",
    "a node was restored around an operator's marks",
    "a patch met a conflict",
    "a pod landed just before the cordon",
    "a reply was lost",
    "a watch started from a stale cache",
    "an operator uncordoned a marked node",
    "the controller evicted itself",
    "the out-of-service taint was applied",
    "the sweep found a hook",
    "a budget was overridden",
    "a critical pod went after the others",
    "a critical pod could wait no longer",
    "a daemon was stopped",
    "a protected pod was waited for up to the limit",
    "a protected pod could wait no longer",
    "a pod went after its replacement was Ready",
    "a pod went without a replacement",
    "a detached pod was given back",
    "a hook waited for a volume",
    "a hook gave up on a volume",
    "a hook waited for the load balancer",
    "a hook gave up on the load balancer",
    "a hook was completed for two Nodes",
    "a hook was completed for a Node that was taken over",
    "a pod was evicted from a deleted Node",
    "a pod was evicted from a node that could not be cordoned",
    "a pod was evicted from a node that had been drained",
    "a hook gave up on a stuck pod",
    "an eviction was granted and did nothing",
    "a mark was written while another was refused",
    "another instance took over a marked Node",
    "a report has a killed pod",
    "a report was written by several processes",
    "cordoned",
    "drained",
    "dry-run",
    "foreign",
    "lost",
    "no-node",
    "over",
    "scheduled",
    "unclaimed",
    "unmanaged",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    /// Takes any view of the pods for a fresh one.
    TrustsStaleCache,
    /// Knows only the newest Node of an instance.
    SeesOneNode,
    /// Takes a deleted Node for an empty one.
    ForgetsDeletedNodes,
    /// Never learns that another instance has taken over the Node.
    TrustsProviderId,
    /// Deletes a message as soon as it has it.
    DeletesOnReceipt,
    /// Deletes a pod whose eviction is refused.
    ForcesEvictions,
    /// Takes every Auto Scaling group for this cluster's.
    ClaimsEveryGroup,
    /// Takes a failure to complete a hook for a success.
    IgnoresFailedCompletion,
}

#[test]
fn every_schedule_keeps_the_rules() {
    assert_rules_hold::<Interruptions>(0..3000, MILESTONES, 5);
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    assert_repeatable::<Interruptions>(0..20);
}

#[test]
fn a_hook_completed_before_its_drain_is_caught() {
    assert_caught::<Interruptions>(Bug::TrustsStaleCache, Rule::DrainBeforeHook);
}

#[test]
fn a_hook_completed_over_an_older_nodes_pods_is_caught() {
    assert_caught::<Interruptions>(Bug::SeesOneNode, Rule::DrainBeforeHook);
}

#[test]
fn a_hook_completed_over_a_deleted_nodes_pods_is_caught() {
    assert_caught::<Interruptions>(Bug::ForgetsDeletedNodes, Rule::DrainBeforeHook);
}

#[test]
fn harming_the_instance_that_took_over_is_caught() {
    assert_caught::<Interruptions>(Bug::TrustsProviderId, Rule::OnlyOurs);
}

#[test]
fn a_message_deleted_before_its_drain_is_caught() {
    assert_caught::<Interruptions>(Bug::DeletesOnReceipt, Rule::DrainBeforeDelete);
}

#[test]
fn an_overridden_budget_is_caught() {
    assert_caught::<Interruptions>(Bug::ForcesEvictions, Rule::RespectBudgets);
}

#[test]
fn touching_a_foreign_hook_is_caught() {
    assert_caught::<Interruptions>(Bug::ClaimsEveryGroup, Rule::OnlyOurs);
}

#[test]
fn an_unanswered_hook_is_caught() {
    assert_caught::<Interruptions>(Bug::IgnoresFailedCompletion, Rule::AnswerHooks);
}
