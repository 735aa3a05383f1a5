//! The benchmark. `docs/benchmark.md` gives its method.
//!
//! It judges a controller by the journal, by `/proc` and by the servers' own counts, so any binary that takes
//! aws-node-termination-handler's environment can be measured.

pub mod availability;
mod deployments;
mod flood;
mod history;
mod idle;
mod imds;
mod lifelike;
mod memory;
mod planning;
mod recovery;
mod rig;
mod risks;
mod shut_budget;
mod speed;
mod table;
mod week;

use std::{num::NonZeroUsize, time::Instant};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use self::{availability::Case, rig::Rig, table::Table};
use crate::tools;

/// What to measure.
#[derive(Args)]
pub struct Options {
    /// Run only these scenarios; comma-separated
    #[arg(long, value_delimiter = ',', value_name = "SCENARIOS")]
    only: Vec<Scenario>,
    /// Divide all sizes by this, to try the benchmark itself
    #[arg(long, default_value = "1", hide = true)]
    scale_down: NonZeroUsize,
    /// Run only these cases of `availability`, such as full/wait, to try the benchmark itself
    #[arg(long, value_delimiter = ',', hide = true)]
    cases: Vec<Case>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// A scale-down pass over 5,000 nodes and 150,000 pods, in this process
    Planning,
    /// The time to the first eviction, and memory in a small cluster
    Latency,
    /// 100 spot warnings at once
    Storm100,
    /// Memory beside 10,000 pods that are not drained
    Pods,
    /// 1,000 spot warnings at once
    Storm1000,
    /// The same storm with the history off and on, twice each
    History,
    /// 100 spot warnings at once, for 3,000 large pods of 200 Deployments with budgets
    Deployments,
    /// 1,000 pods behind a budget that allows no eviction
    Budget,
    /// Memory beside 5,000 Nodes
    Nodes,
    /// What every feature costs while nothing happens, at 500 and at 5,000 nodes
    Idle,
    /// `vacate risks` on 1,000 nodes and 30,000 pods
    Risks,
    /// Crashes, take-overs, outages and hangs
    Recovery,
    /// 20,000 instances come and go
    Churn,
    /// 20,000 messages about other clusters' instances
    Flood,
    /// IMDS mode: idle memory and CPU, alone and beside 5,000 Nodes, and the time to the first eviction
    Imds,
    /// What five workloads' clients see while a spot node is lost
    Availability,
    /// Cost and pod restarts in a simulated week, for each kind of scale-down, in this process
    Week,
}

/// Runs the scenarios and prints their table. A missed target is no error; a scenario that could not finish is.
pub async fn run(options: Options) -> Result<()> {
    println!("Measuring {}\n", tools::vacate()?.display());
    let table = Table::start();
    let mut unfinished = Vec::new();
    // Another handler has no such command, history or policies.
    let is_usual = |scenario: &Scenario| {
        !matches!(scenario, Scenario::Risks | Scenario::History | Scenario::Idle) || !tools::is_overridden()
    };
    let wanted =
        |scenario: &Scenario| (options.only.is_empty() && is_usual(scenario)) || options.only.contains(scenario);
    let scenarios: Vec<_> = Scenario::value_variants().iter().copied().filter(wanted).collect();
    let start = Instant::now();
    // These two share a cluster, since 10,000 pods take long to create.
    for group in scenarios.chunk_by(|a, b| (*a, *b) == (Scenario::Pods, Scenario::Storm1000)) {
        let measured = if group == [Scenario::Availability] {
            let cases =
                if options.cases.is_empty() { Case::all(!tools::is_overridden()) } else { options.cases.clone() };
            // Its own tables can follow at once, as no later scenario adds a row.
            availability::run(&table, &cases).await.map(|tables| print!("{tables}"))
        } else if group == [Scenario::Week] {
            week::run(u32::try_from(168_usize.div_ceil(options.scale_down.get()))?)
        } else {
            Box::pin(measure(group, options.scale_down, &table)).await
        };
        if let Err(error) = measured {
            let names = format!("{group:?}").to_lowercase();
            table.unfinished(&names, &error);
            unfinished.push(format!("{names}: {error:#}"));
        }
    }
    println!("\nThe run took {:.0?}.", start.elapsed());
    ensure!(unfinished.is_empty(), "not everything could be measured\n{}", unfinished.join("\n"));
    Ok(())
}

async fn measure(group: &[Scenario], scale_down: NonZeroUsize, table: &Table) -> Result<()> {
    let size = |full: usize| full.div_ceil(scale_down.get());
    if group == [Scenario::Planning] {
        return planning::run(table, size(5000));
    }
    if group == [Scenario::History] {
        return history::run(table, size(1000)).await;
    }
    if group == [Scenario::Idle] {
        return idle::run(table, size(5000)).await;
    }
    let rig = Rig::start().await?;
    let mut stocked = None;
    for scenario in group {
        match scenario {
            Scenario::Planning | Scenario::History | Scenario::Idle | Scenario::Availability | Scenario::Week => {
                unreachable!("it does not use this rig")
            }
            Scenario::Latency => speed::latency(&rig, table).await?,
            Scenario::Storm100 => speed::small_storm(&rig, table, &rig.add_stocked_nodes(size(100)).await?).await?,
            Scenario::Pods => stocked = Some(memory::idle_pods(&rig, table, size(1000)).await?),
            Scenario::Storm1000 => {
                let workers = match stocked.take() {
                    Some(workers) => workers,
                    None => rig.add_stocked_nodes(size(1000)).await?,
                };
                speed::large_storm(&rig, table, &workers).await?;
            }
            Scenario::Deployments => deployments::run(&rig, table, size(100)).await?,
            Scenario::Budget => shut_budget::run(&rig, table, size(100)).await?,
            Scenario::Nodes => memory::idle_nodes(&rig, table, size(5000)).await?,
            Scenario::Risks => risks::run(&rig, table, size(1000)).await?,
            Scenario::Recovery => recovery::run(&rig, table).await?,
            Scenario::Churn => memory::churn(&rig, table, size(500)).await?,
            Scenario::Imds => imds::run(&rig, table, size(5000)).await?,
            Scenario::Flood => flood::run(&rig, table, size(20_000)).await?,
        }
    }
    Ok(())
}
