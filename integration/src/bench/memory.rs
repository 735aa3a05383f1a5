//! What the controller holds on to: for Nodes, for pods that it does not drain, and for instances that are long gone.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join;
use kube::api::DeleteParams;
use tokio::time::sleep;

use super::{
    rig::{LIMIT, PODS_PER_NODE, Rig, in_parallel},
    table::{Figure, Table},
};
use crate::{Controller, Worker, aws::Instance};

const WAVES: usize = 40;
/// The waves after which the allocator has found its size.
const FIRST_WAVES: usize = 8;
/// In a wave, one Node in this many has a pod and is scaled in as well.
const ONE_IN: usize = 20;

/// Returns the Nodes, still with their pods.
pub async fn idle_pods(rig: &Rig, table: &Table, nodes: usize) -> Result<Vec<Worker>> {
    let workers = rig.add_nodes(nodes).await?;
    let without = footprint(rig).await?;
    rig.stock(&workers, PODS_PER_NODE).await?;
    let measure = format!("Peak memory beside 0 → {} pods that are not drained", nodes * PODS_PER_NODE);
    table.flat(&measure, without, footprint(rig).await?);
    Ok(workers)
}

pub async fn idle_nodes(rig: &Rig, table: &Table, nodes: usize) -> Result<()> {
    rig.add_lifelike_nodes((0..nodes).map(|_| Instance::default())).await?;
    table.at_most(&format!("Peak memory beside {nodes} Nodes"), footprint(rig).await?, Figure::mebibytes(40));
    Ok(())
}

/// The peak memory of a new controller that has drained one node.
async fn footprint(rig: &Rig) -> Result<Figure> {
    Ok(Figure::Bytes(rig.warm_up(&rig.controller()).await?.peak_rss()?))
}

pub async fn churn(rig: &Rig, table: &Table, wave_size: usize) -> Result<()> {
    let controller = rig.warm_up(&rig.controller().env("ENABLE_PROMETHEUS_SERVER", "true")).await?;
    let after = async |waves| {
        come_and_go(rig, &controller, waves, wave_size).await?;
        // The last deletions have yet to reach the controller.
        sleep(Duration::from_secs(2)).await;
        anyhow::Ok((Figure::Count(controller.metrics().await?.series()), Figure::Bytes(controller.rss()?)))
    };
    let (early_series, early_memory) = after(FIRST_WAVES).await?;
    let (series, memory) = after(WAVES - FIRST_WAVES).await?;
    let span = format!("{} → {} instances have come and gone", FIRST_WAVES * wave_size, WAVES * wave_size);
    table.flat(&format!("Memory after {span}"), early_memory, memory);
    table.flat(&format!("Metric series after {span}"), early_series, series);
    Ok(())
}

/// Each wave joins while the one before it leaves.
async fn come_and_go(rig: &Rig, controller: &Controller, waves: usize, size: usize) -> Result<()> {
    let mut wave = rig.add_nodes(size).await?;
    for _ in 1..waves {
        (wave, ()) = try_join(rig.add_nodes(size), leave(rig, controller, &wave)).await?;
    }
    leave(rig, controller, &wave).await
}

async fn leave(rig: &Rig, controller: &Controller, wave: &[Worker]) -> Result<()> {
    let (aws, nodes, params) = (&rig.sandbox.aws, rig.sandbox.nodes(), DeleteParams::default());
    let busy = &wave[..wave.len().div_ceil(ONE_IN)];
    rig.stock(busy, 1).await?;
    for worker in busy {
        aws.scale_in(&worker.instance);
    }
    rig.drain(controller, wave, busy.len(), LIMIT).await?;
    rig.ensure_drained(wave).await?;
    in_parallel(wave, |worker| nodes.delete(&worker.name, &params)).await?;
    for worker in wave {
        aws.remove_instance(&worker.instance);
    }
    Ok(())
}
