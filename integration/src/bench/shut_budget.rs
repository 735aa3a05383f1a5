//! Many pods behind a budget that allows no eviction: how often the controller asks, and how soon it sees an opening.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::wait::await_condition,
};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    rig::{LIMIT, PODS_PER_NODE, Rig, SETUP_LIMIT},
    table::{Figure, Table},
};
use crate::{Budget, Controller, Event, messages, wait};

const APP: &str = "db";
const SHUT_FOR: Duration = Duration::from_secs(10);
const SAMPLES: u32 = 9;

pub async fn run(rig: &Rig, table: &Table, nodes: usize) -> Result<()> {
    let (sandbox, pods) = (&rig.sandbox, i32::try_from(nodes * PODS_PER_NODE)?);
    let controller = rig.warm_up(&rig.controller()).await?;
    let _managers = rig.run_deployments()?;
    let workers = rig.add_nodes(nodes).await?;
    sandbox.add_deployment(APP, pods).no_wait().await?;
    wait::until("the pods are Ready", SETUP_LIMIT, || async { Ok(sandbox.ready_replicas(APP).await? == pods) }).await?;
    sandbox.add_budget(APP, Budget::MinAvailable(pods)).await?;

    let start = Instant::now();
    for worker in &workers {
        sandbox.aws.send(messages::spot(&worker.instance));
    }
    let (refusals, slowest) = measure(rig, &controller, start, 0.0).await?;
    table.at_most(&format!("Refused evictions, {pods} pods behind a shut budget"), refusals, Figure::PerSecond(5.0));
    let target = Figure::Millis(Duration::from_millis(250));
    table.at_most("From its opening to the first eviction, worst of 9", slowest, target);

    drop(controller);
    sandbox.revoke("poddisruptionbudgets", "watch").await?;
    let (start, refused) = (Instant::now(), rig.refused_evictions().await?);
    let (refusals, slowest) = measure(rig, &rig.controller().spawn()?, start, refused).await?;
    table.note("The same two, without the right to watch budgets", format!("{refusals}; {slowest}"));
    Ok(())
}

async fn measure(rig: &Rig, controller: &Controller, start: Instant, refused_before: f64) -> Result<(Figure, Figure)> {
    sleep(SHUT_FOR).await;
    let refusals = (rig.refused_evictions().await? - refused_before) / start.elapsed().as_secs_f64();
    let mut slowest = Duration::ZERO;
    for sample in 1..=SAMPLES {
        // Uneven pauses, so that the samples fall all over the cycle of a controller that polls.
        sleep(Duration::from_millis(430) * sample).await;
        slowest = slowest.max(allow_one(rig, controller).await?);
    }
    Ok((Figure::PerSecond(refusals), Figure::Millis(slowest)))
}

/// Lowers `minAvailable`, and returns the time from then until a pod is evicted. That includes the disruption
/// controller's update of the status. The replacement has no node to go to, so the budget shuts again.
async fn allow_one(rig: &Rig, controller: &Controller) -> Result<Duration> {
    let (journal, is_eviction) = (&rig.sandbox.journal, |event: &Event| matches!(event, Event::PodEvicted { .. }));
    let budgets = Api::<PodDisruptionBudget>::default_namespaced(rig.sandbox.client.clone());
    let needed = json!(budgets.get(APP).await?.spec)["minAvailable"].as_i64().context("no minAvailable")? - 1;
    let (evicted, opened) = (journal.count(is_eviction), journal.now());
    budgets.patch(APP, &PatchParams::default(), &Patch::Merge(json!({"spec": {"minAvailable": needed}}))).await?;
    rig.until(controller, LIMIT, "eviction", || journal.count(is_eviction) > evicted).await?;
    let is_shut = |budget: Option<&PodDisruptionBudget>| json!(budget)["status"]["currentHealthy"] == needed;
    timeout(LIMIT, await_condition(budgets, APP, is_shut)).await??;
    Ok(journal.filter(is_eviction)[evicted].at.saturating_sub(opened))
}
