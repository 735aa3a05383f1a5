//! A Deployment that opts in gets its replacement Ready before its pod goes.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use vacate_sandbox::{Budget, Event, Result, Sandbox, Worker, messages};

use super::{
    storage::{add_claim, mount},
    support::{assert_warned_once, backdate, calls, controller, expect_named, expect_running, wait_event, warn_late},
};

pub const OPT_IN: &str = "vacate.dev/surge";
pub const DETACHED: &str = "vacate.dev/detached";
const NOT_READY: &str = "its replacement is not Ready yet";

pub fn deployments(sandbox: &Sandbox) -> Api<Deployment> {
    Api::default_namespaced(sandbox.client.clone())
}

/// Returns once the Deployment's controller has acted on the change.
async fn patch_deployment(sandbox: &Sandbox, name: &str, patch: Value) -> Result<()> {
    let patched = deployments(sandbox).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    let observed = async || {
        let status = deployments(sandbox).get(name).await?.status;
        Ok(status.is_some_and(|status| status.observed_generation >= patched.metadata.generation))
    };
    sandbox.eventually(&format!("the change to {name} is observed"), observed).await
}

async fn opt_in(sandbox: &Sandbox, name: &str) -> Result<()> {
    patch_deployment(sandbox, name, json!({"metadata": {"annotations": {OPT_IN: "true"}}})).await
}

pub async fn pods_of(sandbox: &Sandbox, app: &str) -> Result<Vec<Pod>> {
    Ok(sandbox.pods().list(&ListParams::default().labels(&format!("app={app}"))).await?.items)
}

/// Adds a one-replica Deployment that opts in, and returns its pod's name. While there is only one Node, its
/// replacement has nowhere to go.
pub async fn add_single(sandbox: &Sandbox, name: &str) -> Result<String> {
    sandbox.add_deployment(name, 1).await?;
    opt_in(sandbox, name).await?;
    Ok(pods_of(sandbox, name).await?.first().context("the Deployment has no pod")?.name_any())
}

/// Waits until the pod's `ReplicaSet` has let go of it and made another.
pub async fn wait_detached(sandbox: &Sandbox, app: &str, pod: &str) -> Result<()> {
    sandbox
        .eventually(&format!("{pod} is detached"), async || {
            let controlled =
                sandbox.pods().get(pod).await?.owner_references().iter().any(|it| it.controller == Some(true));
            Ok(!controlled && pods_of(sandbox, app).await?.len() == 2)
        })
        .await
}

async fn expect_skipped(sandbox: &Sandbox, node: &Worker, why: &str) -> Result<()> {
    wait_event(sandbox, node, "SurgeSkipped", why).await
}

#[tokio::test]
async fn a_single_replica_goes_through_a_spot_interruption_with_one_pod_always_ready() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("web", 1).starts_in(Duration::from_secs(1)).await?;
    opt_in(&sandbox, "web").await?;
    sandbox.add_budget("web", Budget::MinAvailable(1)).await?;
    let spare = sandbox.add_node().await?;
    let generation = deployments(&sandbox).get("web").await?.metadata.generation;
    let _vacate = controller(&sandbox, &[]).start().await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.fewest_ready("web", 1), 1);
    assert_eq!((sandbox.journal.evicted().len(), sandbox.journal.deleted().len()), (1, 0));
    assert_eq!((sandbox.pods_left(&spare).await?.len(), pods_of(&sandbox, "web").await?.len()), (1, 1));
    assert_eq!(deployments(&sandbox).get("web").await?.metadata.generation, generation, "its spec never changed");
    Ok(())
}

#[tokio::test]
async fn without_a_budget_all_replicas_wait_for_their_replacements_and_other_pods_do_not() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("web", 3).annotation(OPT_IN, "true").await?;
    sandbox.add_deployment("plain", 1).await?;
    let vacate = controller(&sandbox, &[]).start().await?;

    sandbox.aws.scale_in(&node.instance);
    expect_named(&sandbox, &vacate, &node, NOT_READY).await?;
    let is_plain = |event: &Event| matches!(event, Event::PodEvicted { pod, .. } if pod.starts_with("plain-"));
    sandbox.wait_for("the other pod is evicted", is_plain).await?;
    sandbox.add_node().await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.fewest_ready("web", 3), 3);
    assert_eq!(pods_of(&sandbox, "web").await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_pod_whose_replacement_cannot_start_is_evicted_at_the_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let pod = add_single(&sandbox, "web").await?;
    let _vacate = controller(&sandbox, &["--surge-timeout=4s"]).start().await?;

    let began = sandbox.journal.now();
    sandbox.aws.send(messages::rebalance(&node.instance));

    assert!(sandbox.wait_evicted(&pod).await?.at >= began + Duration::from_secs(4));
    expect_skipped(&sandbox, &node, "Ready within 4s").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_pod_whose_replacement_cannot_start_is_evicted_in_time_for_the_deadline() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let pod = add_single(&sandbox, "web").await?;
    let _vacate = controller(&sandbox, &[]).start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    wait_detached(&sandbox, "web", &pod).await?;

    // A grace period of 30 s is due 85 s after the event.
    let earliest = warn_late(&sandbox, &node, 82) + Duration::from_secs(2);

    assert!(sandbox.wait_evicted(&pod).await?.at >= earliest);
    expect_skipped(&sandbox, &node, "the deadline is near").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_new_process_goes_on_waiting_for_replacements_and_does_not_renew_the_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let (recent, old) = (add_single(&sandbox, "recent").await?, add_single(&sandbox, "old").await?);
    let first = controller(&sandbox, &[]).start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    wait_detached(&sandbox, "recent", &recent).await?;
    wait_detached(&sandbox, "old", &old).await?;

    first.kill();
    let mut detached = serde_json::from_str(&sandbox.pods().get(&old).await?.annotations()[DETACHED])?;
    backdate(&mut detached, Duration::from_mins(5));
    let patch = Patch::Merge(json!({"metadata": {"annotations": {DETACHED: detached.to_string()}}}));
    sandbox.pods().patch(&old, &PatchParams::default(), &patch).await?;
    let _second = controller(&sandbox, &[]).start().await?;

    sandbox.wait_evicted(&old).await?;
    expect_running(&sandbox, &[&recent]).await?;
    sandbox.add_node().await?;
    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.fewest_ready("recent", 1), 1);
    assert_eq!(pods_of(&sandbox, "recent").await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn recreate_and_exclusive_volumes_are_evicted_at_once_and_shared_volumes_are_not() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    add_single(&sandbox, "recreate").await?;
    patch_deployment(&sandbox, "recreate", json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}))
        .await?;
    for (name, mode) in [("exclusive", "ReadWriteOnce"), ("shared", "ReadWriteMany")] {
        add_claim(&sandbox, name, mode).await?;
        sandbox.add_deployment(name, 1).annotation(OPT_IN, "true").spec(mount(name)).await?;
    }
    let shared = pods_of(&sandbox, "shared").await?[0].name_any();
    let vacate = controller(&sandbox, &[]).start().await?;

    sandbox.aws.send(messages::rebalance(&node.instance));

    expect_skipped(&sandbox, &node, "strategy is Recreate").await?;
    expect_skipped(&sandbox, &node, "claim exclusive can be used on one node only").await?;
    wait_detached(&sandbox, "shared", &shared).await?;
    sandbox.eventually("one pod is left", async || Ok(sandbox.pods_left(&node).await? == [shared.as_str()])).await?;
    assert_eq!(calls(&vacate, "patch pods").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_detached_pod_is_given_back_when_its_node_is_restored_even_by_a_new_process() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    // A replacement that is Ready as well would be as good a pod for the ReplicaSet to keep.
    sandbox.add_deployment("web", 1).annotation(OPT_IN, "true").unready().no_wait().await?;
    sandbox.eventually("the pod exists", async || Ok(pods_of(&sandbox, "web").await?.len() == 1)).await?;
    let before = pods_of(&sandbox, "web").await?.remove(0);
    let pod = before.name_any();
    sandbox.release(&pod).await?;
    sandbox.eventually("it is Ready", async || Ok(sandbox.ready_replicas("web").await? == 1)).await?;
    let mut vacate = controller(&sandbox, &[]).start().await?;

    for (code, restart) in [("INSTANCE_RETIREMENT_SCHEDULED", false), ("INSTANCE_REBOOT_MAINTENANCE_SCHEDULED", true)] {
        let start = jiff::Timestamp::now() + Duration::from_hours(if restart { 48 } else { 24 });
        let announced = messages::health(&[&node.instance], &format!("AWS_EC2_{code}"), start);
        let closed = messages::health_closed(&announced);
        sandbox.aws.send(announced);
        sandbox.wait_blocked(&node, NOT_READY).await?;
        wait_detached(&sandbox, "web", &pod).await?;
        if restart {
            vacate.kill();
            sandbox.aws.send(closed);
            vacate = controller(&sandbox, &[]).start().await?;
        } else {
            sandbox.aws.send(closed);
        }

        sandbox.wait_uncordoned(&node).await?;
        sandbox.eventually("the surplus pod is gone", async || Ok(pods_of(&sandbox, "web").await?.len() == 1)).await?;
        let after = sandbox.pods().get(&pod).await?;
        assert_eq!((after.labels(), after.owner_references()), (before.labels(), before.owner_references()));
        assert!(!after.annotations().contains_key(DETACHED));
        let forgotten = async || Ok(sandbox.record(&node).await?["detachedPods"].is_null());
        sandbox.eventually("the record has no detached pods", forgotten).await?;
    }
    assert_eq!(sandbox.journal.fewest_ready("web", 1), 1);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_may_not_be_detached_or_looked_into_is_evicted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let vacate = controller(&sandbox, &[]).start().await?;

    for (verb, resource) in [("patch", "pods"), ("get", "replicasets")] {
        let node = sandbox.add_node().await?;
        let pod = add_single(&sandbox, resource).await?;
        sandbox.revoke(resource, verb).await?;
        sandbox.aws.send(messages::rebalance(&node.instance));
        sandbox.wait_evicted(&pod).await?;
        sandbox.expect_vacated(&node).await?;
        assert_warned_once(&vacate, &format!("{verb} {resource}"));
    }
    Ok(())
}
