//! One run under one setting, and what must hold of it.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    cluster::{Cluster, HOUR, Seconds},
    controller::Controller,
    groups::Scaler,
    tally::Tally,
    world::{PERIODS_PER_HOUR, World},
};

const STEP: Seconds = 30;

/// A policy's `scaleDown`. All else is left at its default.
#[derive(Clone, Copy)]
pub struct Setting {
    pub title: &'static str,
    when: Option<&'static str>,
    replaces: bool,
}

pub const REPLACING: Setting = Setting { title: "+ `replaceWithCheaper`", when: Some("Balanced"), replaces: true };
pub const SETTINGS: [Setting; 4] = [
    Setting { title: "No scale-down", when: None, replaces: false },
    Setting { title: "`Underutilized`", when: Some("Underutilized"), replaces: false },
    Setting { title: "`Balanced`", when: Some("Balanced"), replaces: false },
    REPLACING,
];

pub fn simulate(world: &World, scaler: Scaler, setting: Setting) -> Result<Tally> {
    // The groups' node-template tags would otherwise mark them as cluster-autoscaler's.
    let terms = |when| json!({"when": when, "replaceWithCheaper": setting.replaces, "ignoreOtherScalers": true});
    let mut controller = setting.when.map(|when| Controller::new(&terms(when), &world.apps)).transpose()?;
    let (mut cluster, mut tally) = (Cluster::new(&world.apps, &world.periods[0].replicas, scaler), Tally::default());
    let steps = (HOUR / STEP).unsigned_abs() / PERIODS_PER_HOUR;
    let periods = world.periods.iter().flat_map(|period| (0..steps).map(move |_| period));
    for (step, period) in (0..).zip(periods) {
        cluster.advance(step * STEP, &period.replicas);
        if let Some(controller) = &mut controller {
            controller.step(&mut cluster, period, &mut tally)?;
            // The pods that it has evicted are replaced at once.
            cluster.advance(step * STEP, &period.replicas);
        }
        tally.elapse(STEP, &cluster, period);
    }
    let is_repeated = setting.when == Some("Balanced") && tally.repeated_restarts > 0;
    ensure!(!is_repeated, "{}: a replica was restarted twice within an hour", setting.title);
    Ok(tally)
}

pub fn check(tally: &Tally, bound: f64) -> Result<()> {
    let (age, stay) = (tally.youngest_replaced.unwrap_or(HOUR), tally.shortest_stay.unwrap_or(HOUR));
    ensure!(age >= HOUR, "a node was replaced {age} s after its launch");
    ensure!(stay >= HOUR, "a new node lost its move's pods {stay} s after it took them");
    ensure!(tally.replaced_with_evicted_pods == 0, "a node was replaced within an hour of taking evicted pods");
    ensure!(tally.cost >= bound, "the cost of {:.2} is below the bound of {bound:.2}", tally.cost);
    Ok(())
}
