//! One notice at a time, and storms of them.

use std::{slice, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{EvictParams, ListParams},
};
use tokio::time::sleep;

use super::{
    rig::{FLOOR_REQUESTS, LIMIT, PODS_PER_NODE, Rig},
    table::{Figure, Table},
};
use crate::Worker;

const SAMPLES: usize = 9;

pub async fn latency(rig: &Rig, table: &Table) -> Result<()> {
    const PODS: usize = 5;
    let workers = rig.add_nodes(SAMPLES).await?;
    rig.stock(&workers, PODS).await?;
    let controller = rig.warm_up(&rig.controller()).await?;
    let (mut first_evictions, mut drains) = (Vec::new(), Vec::new());
    for (sample, worker) in (1..).zip(&workers) {
        // Uneven pauses, so that the samples fall all over the cycle of a controller that polls.
        sleep(Duration::from_millis(220) * sample).await;
        let sent = rig.sandbox.journal.now();
        drains.push(rig.drain(&controller, slice::from_ref(worker), PODS, LIMIT).await?);
        first_evictions.push(rig.first_eviction(&controller, worker, sent).await?);
    }
    rig.ensure_drained(&workers).await?;

    let median = |mut times: Vec<_>| Figure::Millis(*times.select_nth_unstable(SAMPLES / 2).1);
    let target = Figure::Millis(Duration::from_millis(50));
    table.at_most("Message sent to first eviction, median of 9", median(first_evictions), target);
    table.note("Message sent to message deleted, 5 pods, median of 9", median(drains));
    table.at_most("Peak memory in a small cluster", Figure::Bytes(controller.peak_rss()?), Figure::mebibytes(25));
    Ok(())
}

pub async fn small_storm(rig: &Rig, table: &Table, workers: &[Worker]) -> Result<()> {
    let cost = storm(rig, table, workers, 1.3).await?;
    table.at_most("AWS calls in that storm", Figure::Count(cost.aws_calls), Figure::Count(60));
    table.note("Peak memory in that storm", cost.peak_memory);
    Ok(())
}

pub async fn large_storm(rig: &Rig, table: &Table, workers: &[Worker]) -> Result<()> {
    let cost = storm(rig, table, workers, 1.1).await?;
    table.note("AWS calls in that storm", cost.aws_calls);
    table.at_most("Peak memory in that storm", cost.peak_memory, Figure::mebibytes(100));
    Ok(())
}

struct Cost {
    aws_calls: usize,
    peak_memory: Figure,
}

/// Has the bare client empty the Nodes, stocks them again, and has the controller do the same.
async fn storm(rig: &Rig, table: &Table, workers: &[Worker], target: f64) -> Result<Cost> {
    let sandbox = &rig.sandbox;
    let floor = floor(rig).await?;
    rig.stock(workers, PODS_PER_NODE).await?;
    let controller = rig.warm_up(&rig.controller()).await?;

    let (requests, calls) = (rig.api_requests().await?, sandbox.aws.calls("*"));
    let time = rig.drain(&controller, workers, workers.len() * PODS_PER_NODE, LIMIT.max(floor * 2)).await?;
    let cost = Cost { aws_calls: sandbox.aws.calls("*") - calls, peak_memory: Figure::Bytes(controller.peak_rss()?) };
    let per_node = (rig.api_requests().await? - requests) / Figure::Count(workers.len()).value();
    rig.ensure_drained(workers).await?;

    let measure = format!("{} nodes × {PODS_PER_NODE} pods, all messages deleted", workers.len());
    table.against_floor(&measure, time, floor, target);
    table.note("API-server requests for each node, 10 evictions included", format!("{per_node:.1}"));
    Ok(cost)
}

/// The time for a bare client with the controller's credentials to evict every pod and see them gone.
async fn floor(rig: &Rig) -> Result<Duration> {
    let pods = Api::<Pod>::default_namespaced(rig.bare_client().await?);
    let names = async |params: ListParams| -> Result<Vec<_>> {
        Ok(pods.list_metadata(&params).await?.iter().map(ResourceExt::name_any).collect())
    };
    let evict = async |names: &[String]| {
        let params = EvictParams::default();
        let evictions = stream::iter(names).map(|name| pods.evict(name, &params)).buffer_unordered(FLOOR_REQUESTS);
        rig.floor(names.len(), evictions.map_ok(drop).err_into().try_collect()).await
    };

    let all = names(ListParams::default()).await?;
    // Like the controller, the client first drains a node of its own, which also opens its connections.
    let spare = rig.add_nodes(1).await?;
    rig.stock(&spare, FLOOR_REQUESTS).await?;
    evict(&names(ListParams::default().fields(&format!("spec.nodeName={}", spare[0].name))).await?).await?;
    sleep(Duration::from_secs(1)).await;

    let time = evict(&all).await?;
    ensure!(names(ListParams::default()).await?.is_empty(), "the floor's client left pods behind");
    Ok(time)
}
