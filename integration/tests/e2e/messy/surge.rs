//! Detached pods: who owns them, what their wait costs, and what happens when it is given up.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{from_value, json};
use vacate_sandbox::{Budget, Result, Sandbox, Verdict, messages};

use super::support::expect_rate_at_most;
use crate::stages::{
    support::{wait_deleted, warn_late},
    surge::{DETACHED, OPT_IN, add_single, deployments, pods_of, wait_detached},
};

/// Lets the namespace have no pod beyond the one that it has. No controller here computes a quota's status.
async fn fill_quota(sandbox: &Sandbox) -> Result<()> {
    let quotas = Api::<ResourceQuota>::default_namespaced(sandbox.client.clone());
    let quota = from_value(json!({"metadata": {"name": "full"}, "spec": {"hard": {"pods": "1"}}}))?;
    quotas.create(&PostParams::default(), &quota).await?;
    let status = Patch::Merge(json!({"status": {"hard": {"pods": "1"}, "used": {"pods": "1"}}}));
    quotas.patch_status("full", &PatchParams::default(), &status).await?;
    Ok(())
}

#[tokio::test]
async fn under_a_full_quota_the_pod_is_reattached_so_that_its_budget_lets_it_go() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let pod = add_single(&sandbox, "web").await?;
    sandbox.add_budget("web", Budget::MaxUnavailable(1)).await?;
    fill_quota(&sandbox).await?;
    let _vacate = sandbox.controller().args(["--surge-timeout=3s"]).start().await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), [pod]);
    assert!(sandbox.api_requests("patch", "pods")?.len() >= 2, "it was detached and reattached");
    Ok(())
}

#[tokio::test]
async fn a_reattachment_that_hangs_does_not_delay_the_last_call() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let pod = add_single(&sandbox, "web").await?;
    sandbox.add_budget("web", Budget::MinAvailable(1)).await?;
    let _vacate = sandbox.controller().args(["--stop-pods-before-deadline"]).start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    wait_detached(&sandbox, "web", &pod).await?;
    sandbox.add_webhook("pods", Verdict::Hang).only_for_controller().timeout_seconds(30).await?;

    warn_late(&sandbox, &node, 86);

    let (_, grace_seconds) = wait_deleted(&sandbox, &pod).await?;
    assert!(grace_seconds >= 10, "the pod was given {grace_seconds} s");
    Ok(())
}

#[tokio::test]
async fn a_detached_pod_belongs_to_its_deployment_without_being_controlled() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let pod = add_single(&sandbox, "web").await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.send(messages::rebalance(&node.instance));

    wait_detached(&sandbox, "web", &pod).await?;
    let pod = sandbox.pods().get(&pod).await?;
    let owners: Vec<_> = pod.owner_references().iter().map(|it| (it.kind.as_str(), Some(it.uid.clone()))).collect();
    assert_eq!(owners, [("Deployment", deployments(&sandbox).get("web").await?.uid())]);
    Ok(())
}

#[tokio::test]
async fn the_detached_pods_of_a_replica_set_share_one_poll() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let nodes = [sandbox.add_node().await?, sandbox.add_node().await?];
    sandbox.add_deployment("web", 12).annotation(OPT_IN, "true").await?;
    for node in &nodes {
        sandbox.patch_node(node, json!({"spec": {"unschedulable": true}})).await?;
    }
    let _vacate = sandbox.controller().start().await?;
    for node in &nodes {
        sandbox.aws.send(messages::rebalance(&node.instance));
    }
    let detached = async || {
        Ok(pods_of(&sandbox, "web").await?.iter().filter(|pod| pod.annotations().contains_key(DETACHED)).count() == 12)
    };
    sandbox.eventually("all are detached", detached).await?;

    let polls =
        || Ok(sandbox.api_requests("list", "pods")?.iter().filter(|it| it.uri.contains("labelSelector")).count());
    expect_rate_at_most(3, "lists of pods", polls).await?;

    sandbox.add_node().await?;
    for node in &nodes {
        sandbox.expect_vacated(node).await?;
    }
    assert_eq!(sandbox.journal.fewest_ready("web", 12), 12);
    Ok(())
}
