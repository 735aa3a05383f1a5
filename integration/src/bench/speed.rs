//! One notice at a time, and storms of them.

use std::{slice, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{EvictParams, ListParams},
};
use tokio::time::sleep;

use super::{
    rig::{LIMIT, PODS_PER_NODE, Rig},
    table::{Figure, Table},
};
use crate::{Event, Sandbox, Worker, wait};

const SAMPLES: usize = 9;
const FLOOR_REQUESTS: usize = 16;
const FLOOR_LIMIT: Duration = Duration::from_mins(10);
const TARGET_RATIO: f64 = 1.3;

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
    let cost = storm(rig, table, workers).await?;
    table.at_most("AWS calls in that storm", Figure::Count(cost.aws_calls), Figure::Count(60));
    table.note("Peak memory in that storm", cost.peak_memory);
    Ok(())
}

pub async fn large_storm(rig: &Rig, table: &Table, workers: &[Worker]) -> Result<()> {
    let cost = storm(rig, table, workers).await?;
    table.note("AWS calls in that storm", cost.aws_calls);
    table.at_most("Peak memory in that storm", cost.peak_memory, Figure::mebibytes(100));
    Ok(())
}

struct Cost {
    aws_calls: usize,
    peak_memory: Figure,
}

/// Has the bare client empty the Nodes, stocks them again, and has the controller do the same.
async fn storm(rig: &Rig, table: &Table, workers: &[Worker]) -> Result<Cost> {
    let sandbox = &rig.sandbox;
    let floor = floor(rig).await?;
    rig.stock(workers, PODS_PER_NODE).await?;
    let controller = rig.warm_up(&rig.controller()).await?;

    let (requests, calls) = (api_requests(sandbox).await?, sandbox.aws.calls("*"));
    let time = rig.drain(&controller, workers, workers.len() * PODS_PER_NODE, LIMIT.max(floor * 2)).await?;
    let cost = Cost { aws_calls: sandbox.aws.calls("*") - calls, peak_memory: Figure::Bytes(controller.peak_rss()?) };
    let per_node = (api_requests(sandbox).await? - requests) / Figure::Count(workers.len()).value();
    rig.ensure_drained(workers).await?;

    let measure = format!("{} nodes × {PODS_PER_NODE} pods, all messages deleted", workers.len());
    table.against_floor(&measure, time, floor, TARGET_RATIO);
    table.note("API-server requests for each node, 10 evictions included", format!("{per_node:.1}"));
    Ok(cost)
}

/// The time for a bare client with the controller's credentials to evict every pod and see them gone.
async fn floor(rig: &Rig) -> Result<Duration> {
    let Sandbox { journal, plane, controller_token, .. } = &rig.sandbox;
    let client = Client::try_from(plane.api_server.config(controller_token).await?)?;
    let pods = Api::<Pod>::default_namespaced(client);
    let names = async |params: ListParams| -> Result<Vec<_>> {
        Ok(pods.list_metadata(&params).await?.iter().map(ResourceExt::name_any).collect())
    };
    let evict = async |names: &[String]| {
        let gone = || journal.count(|event| matches!(event, Event::PodGone { .. }));
        let (expected, start, params) = (gone() + names.len(), journal.now(), EvictParams::default());
        let evictions = stream::iter(names).map(|name| pods.evict(name, &params));
        evictions.buffer_unordered(FLOOR_REQUESTS).map_ok(drop).try_collect::<()>().await?;
        wait::until("the floor's pods are gone", FLOOR_LIMIT, || async { Ok(gone() >= expected) }).await?;
        let last = journal.filter(|event| matches!(event, Event::PodGone { .. })).pop().context("no pod went")?;
        anyhow::Ok(last.at.saturating_sub(start))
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

/// By the server's own count. The controller's is the only service account in use.
async fn api_requests(sandbox: &Sandbox) -> Result<f64> {
    let by_controller = [("flow_schema", "kube-system-service-accounts")];
    let requests =
        sandbox.api_server_metrics().await?.value("apiserver_flowcontrol_dispatched_requests_total", &by_controller);
    requests.context("the API server has counted no request of the controller's")
}
