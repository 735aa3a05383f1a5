//! What all stories share, and the checks that run them.

mod calls;
mod fleet;
mod planner;
mod process;
mod trace;
mod world;

use std::{collections::BTreeMap, env, fmt::Debug, ops::Range, panic};

pub use self::{
    fleet::{GroupWrite, Observed, Planned, details, member, new_node, set_readiness},
    planner::Services,
    process::{Process, apply, instance, place},
    world::{CommonRule, Luck, Model, START, Scope, Service, World, pick, secs},
};

fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("SIMULATION_SEEDS").ok()?;
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    Some(range.expect("SIMULATION_SEEDS should be a range such as 0..50000"))
}

/// Runs these seeds, or else those of `SIMULATION_SEEDS`. Each milestone must be reached by `at_least` so many, or the
/// rules would hold for want of a challenge.
pub fn assert_rules_hold<M: Model>(seeds: impl Iterator<Item = u64>, milestones: &[&str], at_least: usize) {
    let mut reached = BTreeMap::<_, usize>::new();
    let mut failures = Vec::new();
    for seed in chosen_seeds().map_or_else(|| seeds.collect::<Vec<_>>(), Iterator::collect) {
        let world = panic::catch_unwind(|| World::<M>::new(seed, None).run());
        match world {
            Ok(World { broken: None, milestones: some, .. }) => {
                for milestone in some {
                    *reached.entry(milestone).or_default() += 1;
                }
            }
            Ok(World { broken: Some(broken), .. }) => failures.push((seed, format!("{broken:?}"))),
            Err(_) => failures.push((seed, "panicked".to_owned())),
        }
    }
    if let Some((first, _)) = failures.first() {
        failures.iter().take(30).for_each(|(seed, what)| println!("seed {seed}: {what}"));
        World::<M>::new(*first, None).traced().run();
        panic!("{} schedules failed; the trace is that of seed {first}", failures.len());
    }
    println!("Schedules that reached each milestone: {reached:#?}");
    if chosen_seeds().is_none() {
        let rare: Vec<_> =
            milestones.iter().filter(|name| reached.get(**name).is_none_or(|count| *count < at_least)).collect();
        assert!(rare.is_empty(), "too few schedules reach {rare:#?}");
    }
}

pub fn assert_repeatable<M: Model>(seeds: Range<u64>) {
    for seed in seeds {
        let [first, second] = [(); 2].map(|()| World::<M>::new(seed, None).run());
        assert_eq!((first.now, first.rng, first.milestones), (second.now, second.rng, second.milestones));
    }
}

pub fn assert_caught<M: Model>(bug: M::Bug, rule: impl Debug) {
    let breaks = |seed, bug| World::<M>::new(seed, bug).run().broken.map(|(rule, _)| rule);
    let seed = (0..3000).find(|seed| breaks(*seed, Some(bug)) == Some(format!("{rule:?}")));
    assert_eq!(breaks(seed.expect("no schedule shows the bug"), None), None, "the schedule fails without the bug too");
}
