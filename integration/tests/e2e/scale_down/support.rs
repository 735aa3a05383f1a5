//! Setting scale-down up, and judging what it did.

use anyhow::ensure;
use k8s_openapi::api::core::v1::{Event as KubeEvent, PodSpec};
use kube::{Api, api::ListParams};
use serde_json::{Value, from_value, json};
use vacate_sandbox::{Event, Result, Sandbox, Worker, aws::GROUP};

pub use crate::policies::support::{
    POLICY, expect_all_untouched, expect_standstill, list, retired, wait_counts, wait_phase, wait_reason, wait_status,
    wait_terminated,
};

pub const PROTECTION: &str = "vacate.dev/do-not-disrupt";

/// A sandbox in which [`GROUP`] spans so many zones, and the controller may read all that the scheduler does.
pub async fn start(size: usize, zones: usize) -> Result<(Sandbox, Vec<Worker>)> {
    let (sandbox, workers) = crate::policies::support::start_with(size, |group| group.zones.truncate(zones)).await?;
    for (group, resource) in
        [("", "persistentvolumeclaims"), ("", "persistentvolumes"), ("", "namespaces"), ("storage.k8s.io", "csinodes")]
    {
        sandbox.grant(group, resource, &["list", "watch"]).await?;
    }
    Ok((sandbox, workers))
}

/// Applies [`POLICY`] with these terms for scale-down, and no waits or budget other than theirs.
pub async fn apply(sandbox: &Sandbox, mut terms: Value) -> Result<()> {
    for wait in ["after", "settleTime"] {
        terms[wait] = terms.get(wait).cloned().unwrap_or("0s".into());
    }
    crate::policies::support::apply(sandbox, json!({"budgets": [{"nodes": "100%"}], "scaleDown": terms})).await
}

pub fn requesting(cpus: u32) -> impl FnOnce(&mut PodSpec) {
    move |spec| spec.containers[0].resources = from_value(json!({"requests": {"cpu": cpus.to_string()}})).unwrap()
}

/// Has the scheduler choose this node, without tying the pod to it.
pub fn preferring(worker: &Worker) -> impl FnOnce(&mut PodSpec) {
    let name = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [worker.name]});
    let terms = json!([{"weight": 100, "preference": {"matchExpressions": [name]}}]);
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}});
    move |spec| spec.affinity = from_value(affinity).unwrap()
}

pub fn protect(sandbox: &Sandbox, worker: &Worker, protected: bool) {
    sandbox.aws.edit_instance(&worker.instance, |instance| instance.protected = protected);
}

pub async fn wait_tainted(sandbox: &Sandbox, worker: &Worker, tainted: bool) -> Result<()> {
    let is_so = async || {
        let taints = sandbox.node(worker).await?.spec.and_then(|spec| spec.taints).unwrap_or_default();
        Ok(taints.iter().any(|it| it.key == "vacate.dev/scale-down" && it.effect == "NoSchedule") == tainted)
    };
    sandbox.eventually(&format!("{} is tainted: {tainted}", worker.name), is_so).await
}

/// Waits until the status says that a node is kept, for a reason with these words.
pub async fn wait_kept(sandbox: &Sandbox, worker: &Worker, words: &str) -> Result<()> {
    let says = |kept: &Value| kept["node"] == worker.name && kept["reason"].as_str().unwrap().contains(words);
    let what = format!("{} is kept: {words}", worker.name);
    wait_status(sandbox, POLICY, &what, |status| list(status, "kept").iter().any(says)).await.map(drop)
}

/// Waits for an Event which says that a node's removal is called off, for a reason with these words.
pub async fn wait_called_off(sandbox: &Sandbox, worker: &Worker, words: &str) -> Result<()> {
    let events = Api::<KubeEvent>::all(sandbox.client.clone());
    let told = async || {
        let events = events.list(&ListParams::default().fields("reason=RemovalCalledOff")).await?;
        Ok(events.into_iter().filter_map(|it| it.message).any(|it| it.contains(&worker.name) && it.contains(words)))
    };
    sandbox.eventually(&format!("the removal is called off: {words}"), told).await
}

/// Checks that each termination was of an empty node, with decrement, and asked for once, and that the group, which
/// began with `size` instances, has replaced none.
pub fn expect_clean_removals(sandbox: &Sandbox, size: usize) -> Result<()> {
    for entry in sandbox.journal.since(0) {
        if let Event::TerminationRequested { instance, decrement, pods_left } = &entry.event {
            let calls = sandbox.aws.terminate_calls(instance);
            let clean = *decrement && pods_left.as_deref() == Some(&[]) && calls == 1;
            ensure!(clean, "{}, in {calls} calls\n{}", entry.event, sandbox.report());
        }
    }
    assert_eq!(sandbox.aws.capacity(GROUP).desired, size - retired(sandbox).len());
    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::InstanceLaunched { .. })), size);
    Ok(())
}
