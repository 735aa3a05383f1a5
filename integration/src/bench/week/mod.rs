//! A week of daily load on a virtual clock. The planner is the real one; AWS and Kubernetes are a model.

mod cluster;
mod controller;
mod groups;
mod report;
mod tally;
#[cfg(test)]
mod tests;
mod trial;
mod view;
mod world;

use std::{panic::resume_unwind, thread};

use anyhow::{Context, Result, ensure};

use self::{
    groups::{ON_DEMAND, SPOT_FIRST, Scaler},
    report::Outcome,
    trial::SETTINGS,
    world::World,
};

const SEEDS: u64 = 5;

/// Runs every setting with every seed for so many hours, and prints a table for each outside scaler.
pub fn run(hours: u32) -> Result<()> {
    for scaler in [SPOT_FIRST, ON_DEMAND] {
        let outcomes: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (1..=SEEDS).map(|seed| scope.spawn(move || compare(seed, hours, scaler))).collect();
            threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic))).collect::<Result<_>>()
        })?;
        let is_replaced = outcomes.iter().flat_map(|it| &it.tallies).any(|tally| tally.replacements > 0);
        ensure!(is_replaced, "{}, and no node was replaced", scaler.title);
        print!("{}", report::table(scaler.title, &outcomes));
    }
    Ok(())
}

fn compare(seed: u64, hours: u32, scaler: Scaler) -> Result<Outcome> {
    let world = World::new(seed, hours);
    let bound = world.lower_bound();
    let tallies = SETTINGS.into_iter().map(|setting| {
        let tally = trial::simulate(&world, scaler, setting)?;
        trial::check(&tally, bound).with_context(|| format!("{}, seed {seed}, {}", scaler.title, setting.title))?;
        Ok(tally)
    });
    Ok(Outcome { bound, tallies: tallies.collect::<Result<_>>()? })
}
