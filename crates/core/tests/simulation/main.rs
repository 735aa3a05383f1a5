//! A seeded simulation of one instance's [`Case`](vacate_core::case::Case), on a virtual clock.
//!
//! A seed decides everything: the settings and the pods (`scenario`), what befalls the instance (`cloud`), and which
//! notices are lost, which calls fail and when the controller crashes (`world`). The controller (`process`, `calls`) is
//! the real case inside a model of its task. The `rules` and the rules for the drain's `stages` judge it by what is
//! true in the model `cluster`, `nodes`, `pods`, `cloud` and `queue`, never by what the case believes.
//!
//! A failure prints its seed and trace. `SIMULATION_SEEDS=17..18` runs one seed again, and a wider range looks further.

mod calls;
mod cloud;
mod cluster;
mod nodes;
mod pods;
mod process;
mod queue;
mod rules;
mod scenario;
mod stages;
mod trace;
mod world;

use std::{collections::BTreeMap, env, ops::Range, panic};

use crate::{rules::Rule, world::World};

const SEEDS: Range<u64> = 0..3000;

/// States that the schedules must keep reaching, or the rules would hold for want of a challenge.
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

/// A mistake planted in the model of the controller, to show that the rules would notice.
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

fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("SIMULATION_SEEDS").ok()?;
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    Some(range.expect("SIMULATION_SEEDS should be a range such as 0..50000"))
}

#[test]
fn every_schedule_keeps_the_rules() {
    let mut reached = BTreeMap::<_, usize>::new();
    let mut failures = Vec::new();
    for seed in chosen_seeds().unwrap_or(SEEDS) {
        let world = panic::catch_unwind(|| World::new(seed, None).run());
        match world {
            Ok(World { broken: None, milestones, .. }) => {
                for milestone in milestones {
                    *reached.entry(milestone).or_default() += 1;
                }
            }
            Ok(World { broken: Some(broken), .. }) => failures.push((seed, format!("{broken:?}"))),
            Err(_) => failures.push((seed, "panicked".to_owned())),
        }
    }
    if let Some((first, _)) = failures.first() {
        failures.iter().take(30).for_each(|(seed, what)| println!("seed {seed}: {what}"));
        World::new(*first, None).traced().run();
        panic!("{} schedules failed; the trace is that of seed {first}", failures.len());
    }
    println!("Schedules that reached each milestone: {reached:#?}");
    if chosen_seeds().is_none() {
        let rare: Vec<_> = MILESTONES.iter().filter(|name| reached.get(*name).is_none_or(|count| *count < 5)).collect();
        assert!(rare.is_empty(), "too few schedules reach {rare:#?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| World::new(seed, None).run());
        assert_eq!((first.now, first.rng, first.milestones), (second.now, second.rng, second.milestones));
    }
}

fn assert_caught(bug: Bug, rule: Rule) {
    let breaks = |seed, bug| World::new(seed, bug).run().broken.map(|(rule, _)| rule);
    let seed = SEEDS.into_iter().find(|seed| breaks(*seed, Some(bug)) == Some(rule));
    assert_eq!(breaks(seed.expect("no schedule shows the bug"), None), None, "the schedule fails without the bug too");
}

#[test]
fn a_hook_completed_before_its_drain_is_caught() {
    assert_caught(Bug::TrustsStaleCache, Rule::DrainBeforeHook);
}

#[test]
fn a_hook_completed_over_an_older_nodes_pods_is_caught() {
    assert_caught(Bug::SeesOneNode, Rule::DrainBeforeHook);
}

#[test]
fn a_hook_completed_over_a_deleted_nodes_pods_is_caught() {
    assert_caught(Bug::ForgetsDeletedNodes, Rule::DrainBeforeHook);
}

#[test]
fn harming_the_instance_that_took_over_is_caught() {
    assert_caught(Bug::TrustsProviderId, Rule::OnlyOurs);
}

#[test]
fn a_message_deleted_before_its_drain_is_caught() {
    assert_caught(Bug::DeletesOnReceipt, Rule::DrainBeforeDelete);
}

#[test]
fn an_overridden_budget_is_caught() {
    assert_caught(Bug::ForcesEvictions, Rule::RespectBudgets);
}

#[test]
fn touching_a_foreign_hook_is_caught() {
    assert_caught(Bug::ClaimsEveryGroup, Rule::OnlyOurs);
}

#[test]
fn an_unanswered_hook_is_caught() {
    assert_caught(Bug::IgnoresFailedCompletion, Rule::AnswerHooks);
}
