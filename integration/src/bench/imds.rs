//! IMDS mode: what a node's process costs while nothing happens, and how soon it acts.

use std::{fs, slice, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    rig::{LIMIT, PODS_PER_NODE, Rig},
    table::{Figure, Table},
};
use crate::{Controller, Worker, aws::Instance, metadata::Item};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_mins(1);
const SAMPLES: usize = 9;
/// In the large cluster, one Node in this many has pods.
const ONE_IN: usize = 10;

struct Cost {
    memory: Figure,
    peak_memory: Figure,
    cpu: Figure,
}

pub async fn run(rig: &Rig, table: &Table, nodes: usize) -> Result<()> {
    let (memory, cpu) = (Figure::mebibytes(15), Figure::Share(0.002));
    let worker = rig.add_stocked_nodes(1).await?.remove(0);
    let alone = idle(rig, &worker).await?;
    table.at_most("IMDS mode: memory when idle", alone.memory, memory);
    table.at_most("IMDS mode: peak memory when idle", alone.peak_memory, memory);
    table.at_most("IMDS mode: CPU when idle, over a minute", alone.cpu, cpu);

    let (mut random, mut worst) = (Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        random.push(first_eviction(rig, POLL_INTERVAL.mul_f64(fastrand::f64())).await?);
        worst.push(first_eviction(rig, Duration::ZERO).await?);
    }
    random.sort();
    table.note("IMDS mode: warning to first eviction, median of 9", Figure::Millis(random[SAMPLES / 2]));
    let target = POLL_INTERVAL + Duration::from_millis(100);
    table.within(
        "IMDS mode: the same, worst of those and 9 just after a poll",
        random.into_iter().chain(worst).max(),
        target,
    );

    let stocked = rig.add_stocked_nodes(nodes.div_ceil(ONE_IN)).await?.len();
    rig.add_lifelike_nodes((stocked..nodes).map(|_| Instance::default())).await?;
    let crowded = idle(rig, &worker).await?;
    let beside = format!("beside {nodes} Nodes and {} pods", stocked * PODS_PER_NODE);
    table.flat(&format!("IMDS mode: memory {beside}"), alone.memory, crowded.memory);
    table.flat(&format!("IMDS mode: peak memory {beside}"), alone.peak_memory, crowded.peak_memory);
    // So little time is too noisy to call flat within a tenth.
    table.at_most(&format!("IMDS mode: CPU {beside}"), crowded.cpu, cpu);
    Ok(())
}

/// Starts a process with the chart's default switches. Returns just after a poll, once its first calls are over.
async fn start(rig: &Rig, worker: &Worker) -> Result<Controller> {
    let metadata = rig.sandbox.metadata(worker);
    let second_poll = metadata.count(Item::Spot) + 2;
    let controller = rig.controller().imds(worker).env("ENABLE_ASG_LIFECYCLE_DRAINING", "true").spawn()?;
    rig.until(&controller, LIMIT, "poll", || metadata.count(Item::Spot) >= second_poll - 1).await?;
    // The usual wait looks too seldom to find the worst moment.
    let limit = Instant::now() + LIMIT;
    while metadata.count(Item::Spot) < second_poll {
        anyhow::ensure!(Instant::now() < limit, "no second poll\n{}", controller.logs());
        sleep(Duration::from_millis(1)).await;
    }
    Ok(controller)
}

async fn idle(rig: &Rig, worker: &Worker) -> Result<Cost> {
    let controller = start(rig, worker).await?;
    // Between two polls, so that the period holds only whole ones.
    sleep(POLL_INTERVAL / 2).await;
    let (since, before) = (Instant::now(), cpu_time(&controller)?);
    sleep(IDLE).await;
    let used = cpu_time(&controller)?.checked_sub(before).context("a thread ended, and took its time with it")?;
    Ok(Cost {
        cpu: Figure::Share(used.div_duration_f64(since.elapsed())),
        memory: Figure::Bytes(controller.rss()?),
        peak_memory: Figure::Bytes(controller.peak_rss()?),
    })
}

/// The time that its threads have run. The process's own total counts in ticks of 10 ms, which is too coarse.
fn cpu_time(controller: &Controller) -> Result<Duration> {
    let threads = fs::read_dir(format!("/proc/{}/task", controller.id()))?;
    let times = threads.map(|thread| {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(statistics.split(' ').next().unwrap_or_default().parse()?))
    });
    times.sum()
}

/// Warns a new node so long after a poll. Each process drains once in its life, so none is warmed up.
async fn first_eviction(rig: &Rig, after_poll: Duration) -> Result<Duration> {
    let worker = rig.sandbox.add_node().await?;
    rig.stock(slice::from_ref(&worker), PODS_PER_NODE).await?;
    let controller = start(rig, &worker).await?;
    sleep(after_poll).await;
    let warned = rig.sandbox.journal.now();
    rig.sandbox.metadata(&worker).interrupt(Timestamp::now() + LIMIT);
    rig.first_eviction(&controller, &worker, warned).await
}
