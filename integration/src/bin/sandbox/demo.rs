//! A spot warning and a scale-in, checked as they are shown.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use vacate_sandbox::{Entry, Event, Sandbox, Worker, messages};

use crate::stage::{APP, REPLICAS, Stage};

pub async fn run() -> Result<()> {
    let stage = Stage::set().await?;
    let Stage { sandbox, workers, .. } = &stage;
    let (spot, surplus) = (&workers[0], &workers[1]);

    println!("1. EC2 takes back the spot instance under {}, with two minutes' warning.\n", spot.name);
    stage.narrate(lose(sandbox, spot, || drop(sandbox.aws.send(messages::spot(&spot.instance))))).await?;

    println!("\n2. The group scales in. A lifecycle hook holds {} until vacate lets it go.\n", surplus.name);
    stage.narrate(lose(sandbox, surplus, || drop(sandbox.aws.scale_in(&surplus.instance)))).await?;

    let fewest = fewest_ready(sandbox);
    ensure!(fewest >= REPLICAS - 1, "the budget was broken: only {fewest} pods were Ready\n{}", sandbox.report());
    println!("\nBoth nodes were empty before their notices were answered.");
    println!("{APP} never had fewer than {fewest} of its {REPLICAS} pods Ready.\n");
    stage.print_nodes().await
}

/// Gives notice of a worker's end, and sees its pods through to the other nodes.
async fn lose(sandbox: &Sandbox, worker: &Worker, give_notice: impl FnOnce()) -> Result<()> {
    let pods = sandbox.pods_left(worker).await?;
    ensure!(!pods.is_empty(), "the scheduler put no pod on {}", worker.name);
    give_notice();
    sandbox.expect_vacated(worker).await?;
    let evicted = sandbox.journal.evicted();
    ensure!(pods.iter().all(|pod| evicted.contains(pod)), "a pod left without an eviction\n{}", sandbox.report());
    sandbox.eventually("the app is whole again", async || Ok(ready_counts(sandbox).last() == Some(&REPLICAS))).await
}

/// The fewest Ready pods that the app has had since it was first whole.
fn fewest_ready(sandbox: &Sandbox) -> i32 {
    ready_counts(sandbox).into_iter().skip_while(|&ready| ready < REPLICAS).min().unwrap_or_default()
}

/// The number of Ready pods after each entry of the journal.
fn ready_counts(sandbox: &Sandbox) -> Vec<i32> {
    let mut ready = HashSet::new();
    let count = |entry: Entry| {
        match entry.event {
            Event::PodReady { pod, .. } => ready.insert(pod),
            Event::PodEvicted { pod, .. } | Event::PodDeleted { pod, .. } => ready.remove(&pod),
            _ => false,
        };
        i32::try_from(ready.len()).unwrap_or(i32::MAX)
    };
    sandbox.journal.since(0).into_iter().map(count).collect()
}
