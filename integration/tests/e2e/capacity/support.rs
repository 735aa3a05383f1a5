//! A full cluster of spot nodes, and what became of its pods.

use k8s_openapi::api::core::v1::Event as KubeEvent;
use kube::{Api, api::ListParams};
use serde_json::{Value, json};
use vacate_sandbox::{
    Controller, ControllerBuilder, Event, Health, Result, Sandbox, Worker,
    aws::{GROUP, Group, Image},
};

pub use crate::{
    policies::support::{POLICY, apply, list, put_in_standby, wait_reason, wait_status, wait_terminated},
    queue::support::{A_WHILE, wait_metric},
    stages::support::{assert_warned_once, wait_event},
};

pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
pub const SPARE: &str = "spare";
/// A node's CPUs, and so the pods that fill it.
pub const SLOTS: usize = 3;

pub fn image() -> Image {
    Image { cpus: SLOTS, csi_after: Some(std::time::Duration::ZERO), ..Image::default() }
}

/// One whose Nodes stay not Ready until the test has them [`come_up`].
pub fn slow_image() -> Image {
    Image { health: Some(Health::NotReady), ..image() }
}

/// A sandbox with a spot group, whose later instances boot from the [`slow_image`]. It never notices a dead instance,
/// so every launch is the controller's doing.
pub async fn start(size: usize, edit: impl FnOnce(&mut Group)) -> Result<(Sandbox, Vec<Worker>)> {
    let sandbox = Sandbox::start().await?;
    let edit = |group: &mut Group| {
        (group.spot, group.notices_after) = (true, std::time::Duration::from_hours(1));
        edit(group);
    };
    let workers = sandbox.add_group_of(GROUP, size, image(), edit).await?;
    sandbox.aws.add_template_version(GROUP, slow_image());
    sandbox.install_policies().await?;
    sandbox.grant_pod_cache().await?;
    Ok((sandbox, workers))
}

/// The same, filled with the pods of the Deployment `web`.
pub async fn start_full(size: usize, edit: impl FnOnce(&mut Group)) -> Result<(Sandbox, Vec<Worker>)> {
    let (sandbox, workers) = start(size, edit).await?;
    fill(&sandbox, size * SLOTS).await?;
    Ok((sandbox, workers))
}

pub async fn fill(sandbox: &Sandbox, pods: usize) -> Result<()> {
    sandbox.add_deployment("web", pods.try_into()?).cpus(1).await
}

/// Launches at the warning, and waits for room.
pub fn both() -> Value {
    json!({"capacity": {"launchOnWarning": true, "waitForRoom": "5m"}})
}

/// The same, with a fallback to [`SPARE`] at once, on these further terms.
pub fn with_fallback(mut terms: Value) -> Value {
    for (field, default) in [("groups", json!([SPARE])), ("after", json!("2s"))] {
        terms[field] = terms.get(field).cloned().unwrap_or(default);
    }
    let mut spec = both();
    spec["capacity"]["fallback"] = terms;
    spec
}

pub fn controller(sandbox: &Sandbox) -> ControllerBuilder<'_> {
    sandbox.policy_controller().env("EMIT_KUBERNETES_EVENTS", "true")
}

/// Applies the policy, and starts a controller that knows the groups and the pods.
pub async fn run(sandbox: &Sandbox, spec: Value) -> Result<Controller> {
    run_as(sandbox, spec, controller(sandbox)).await
}

pub async fn run_as(sandbox: &Sandbox, spec: Value, builder: ControllerBuilder<'_>) -> Result<Controller> {
    apply(sandbox, spec).await?;
    let vacate = builder.start().await?;
    wait_reason(sandbox, "Progressing", "NothingToDo").await?;
    Ok(vacate)
}

/// The instances of a group that are not among the `first`.
pub fn launched(sandbox: &Sandbox, group: &str, first: &[Worker]) -> Vec<Worker> {
    sandbox.workers(group).into_iter().filter(|worker| !first.contains(worker)).collect()
}

/// Waits until a group has launched so many, whose Nodes have joined, and checks that no more come.
pub async fn wait_launched(sandbox: &Sandbox, group: &str, first: &[Worker], count: usize) -> Result<Vec<Worker>> {
    let has_joined = |worker: &Worker| {
        sandbox.journal.find(|it| matches!(it, Event::NodeJoined { node, .. } if *node == worker.name)).is_some()
    };
    let joined = async || Ok(launched(sandbox, group, first).iter().filter(|it| has_joined(it)).count() >= count);
    sandbox.eventually(&format!("{group} has launched {count}"), joined).await?;
    let no_more = async || Ok(launched(sandbox, group, first).len() == count);
    sandbox.consistently(A_WHILE * 2, &format!("{group} launches no more than {count}"), no_more).await?;
    Ok(launched(sandbox, group, first))
}

pub async fn come_up(sandbox: &Sandbox, workers: &[Worker]) -> Result<()> {
    for worker in workers {
        sandbox.set_health(worker, Health::Ready).await?;
    }
    Ok(())
}

/// Waits until exactly so many pods are held on a node.
pub async fn wait_held(sandbox: &Sandbox, worker: &Worker, pods: usize) -> Result<()> {
    let held = async || Ok(sandbox.record(worker).await?["awaitingRoom"] == pods);
    sandbox.eventually(&format!("{} holds {pods} pods", worker.name), held).await
}

pub async fn wait_evictions(sandbox: &Sandbox, count: usize) -> Result<()> {
    sandbox
        .eventually(&format!("{count} pods are evicted"), async || Ok(sandbox.journal.evicted().len() == count))
        .await
}

pub async fn wait_ready(sandbox: &Sandbox, pods: usize) -> Result<()> {
    let ready = async || Ok(sandbox.journal.ready_now("web") == pods);
    sandbox.eventually(&format!("{pods} pods are Ready"), ready).await
}

/// The Events with this reason, whatever they are about.
pub async fn events(sandbox: &Sandbox, reason: &str) -> Result<Vec<KubeEvent>> {
    let all = Api::<KubeEvent>::all(sandbox.client.clone());
    Ok(all.list(&ListParams::default().fields(&format!("reason={reason}"))).await?.items)
}

/// The pods that the scheduler has found no node for at some time.
async fn ever_refused(sandbox: &Sandbox) -> Result<Vec<String>> {
    Ok(events(sandbox, "FailedScheduling").await?.into_iter().filter_map(|it| it.involved_object.name).collect())
}

/// Checks that the scheduler has refused no pod but `earlier` ones, which came before their nodes.
pub async fn expect_none_refused(sandbox: &Sandbox, earlier: &[String]) -> Result<()> {
    let mut refused = ever_refused(sandbox).await?;
    refused.retain(|pod| !earlier.contains(pod));
    anyhow::ensure!(refused.is_empty(), "{refused:?} had no place\n{}", sandbox.report());
    Ok(())
}

/// The names of all pods.
pub async fn pods(sandbox: &Sandbox) -> Result<Vec<String>> {
    Ok(sandbox.pods().list(&ListParams::default()).await?.into_iter().filter_map(|it| it.metadata.name).collect())
}

/// Waits until the group has `size` instances, all in service.
pub async fn wait_in_service(sandbox: &Sandbox, group: &str, size: usize) -> Result<()> {
    let is_so = async || {
        let members = sandbox.aws.members(group);
        Ok(members.len() == size && members.iter().all(|it| it.lifecycle_state == "InService"))
    };
    sandbox.eventually(&format!("{group} has {size} instances in service, and no other"), is_so).await
}

/// Waits until [`SPARE`] has so many instances.
pub async fn wait_spare(sandbox: &Sandbox, count: usize) -> Result<()> {
    let has = async || Ok(sandbox.workers(SPARE).len() == count);
    sandbox.within(std::time::Duration::from_secs(90), &format!("{SPARE} has {count}"), has).await
}
